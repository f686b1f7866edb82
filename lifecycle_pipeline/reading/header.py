"""Where a table starts, below whatever title or comments stand above it."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from statistics import mode

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.columns import Columns, column_names, folded
from lifecycle_pipeline.reading.limits import LINES_ABOVE, check_columns
from lifecycle_pipeline.reading.names import names_a_time
from lifecycle_pipeline.reading.records import Dialect
from lifecycle_pipeline.reading.settling import AmbiguousError
from lifecycle_pipeline.reading.text import Text
from lifecycle_pipeline.reading.time_patterns import has_time_cell

DELIMITERS = "\t;|,"
W3C_HEADER = "#Fields:"
# The lines in which InfluxDB, Zeek and sysstat say something else, though they may be as wide as rows.
ANNOTATION = '^("?#(group|datatype|default)"?[,;\t]|#types\t|[^;]*;-1;[^;]*;(LINUX-RESTART|COM ))'
_DEFAULTS = r'(^|[,;\t] *)"?#default"?([,;\t]|\s*$)'
ROWS_COMPARED = 10
_COMMENT_SIGN = re.compile(r"\ufeff?(?:(?:#+|%+ |//) *(?:(?i:fields|columns|header)(?::\s*|\t)|(?=[^\s,;|]))(?!of ))?")
_BEFORE_DIGITS = "[-+ ($€£¥₹]*"
_NUMBER = re.compile(rf"{_BEFORE_DIGITS}[0-9][0-9., ]*(?:[eE][-+]?[0-9]+)?")
Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    cells: list[str]
    dialect: Dialect
    text: str  # empty if the file has none
    above: str = ""  # InfluxDB's line of values for empty cells

    @cached_property
    def names(self) -> list[str]:
        return column_names(self.cells)

    @cached_property
    def defaults(self) -> dict[int, str]:
        cells = [cell.strip() for cell in self.dialect.cells_of(self.above)]
        return {at: cell for at, cell in enumerate(cells[: len(self.cells)]) if cell and cell != "#default"}

    def below(self, lines: Sequence[str]) -> "Header":
        found = (line.removesuffix("\r") for line in lines if re.search(_DEFAULTS, line))
        return replace(self, above=next(found, ""))


def header_cells(line: str, dialect: Dialect) -> list[str]:
    """Without the sign of a comment."""
    check_columns(line.count(dialect.delimiter))
    if re.match(ANNOTATION, line):
        return [""]
    bare = _COMMENT_SIGN.sub("", line, count=1)
    return bare.split() if line.startswith(W3C_HEADER) else dialect.cells_of(bare)


def is_comment(line: str) -> bool:
    return line.startswith(("#", "% ", "//"))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def is_unit_row(cells: Iterable[str | None]) -> bool:
    return not any(re.match(rf"{_BEFORE_DIGITS}[0-9]", cell) or has_time_cell([cell]) for cell in cells if cell)


def find_header(text: Text, columns: Columns) -> tuple[Header, int, int] | None:
    """With the offset and the number of the line below it. None if the file is blank."""
    if not (block := next((each for each in text.blocks(whole=True) if not each.content.isspace()), None)):
        return None
    content = block.content.lstrip(b"\r\n")
    blank = block.content.count(b"\n", 0, len(block.content) - len(content))
    *raw, rest = content.split(b"\n", LINES_ABOVE + ROWS_COMPARED)
    top = b"\n".join([b"", *raw, b""]).decode(errors="replace").replace("\r\n", "\n")
    lines, options = top.split("\n")[1:-1], columns.options
    signs = options.delimiter or [sign for sign in DELIMITERS if sign in top] or ","
    if not options.delimiter and f"\n{W3C_HEADER}" in top:
        signs = "\t" if "\t" in signs else " "
    dialects = [Dialect(sign, options.quote) for sign in signs]
    if not (dialect := next((each for each in dialects if _starts_plainly(lines, each, columns)), None)):
        dialect, rows = max(((each, _rows(lines, each)) for each in dialects), key=lambda each: _fit(each[1], columns))
        if rest:
            check_title_is_short(rows, map(dialect.cells_of, io.StringIO(rest.decode(errors="replace"))))
        if (at := header_row(rows, columns, block.first_line + blank)) is None:
            # What stands above the first full row may be a broken row, so it is read and not passed over.
            return Header(list(options.columns), dialect, ""), 0, 1
        cells = rows[at]
    else:
        at, cells = 0, header_cells(lines[0], dialect)
    end = at + 1
    if dialect.ends_in_open_quote(lines[at]):
        cells, length = dialect.cells_at(names := "\n".join(lines[at : at + ROWS_COMPARED]))
        end += names.count("\n", 0, length)
    header = Header(list(options.columns or cells), dialect, "\n".join(lines[at:end])).below(lines[max(0, at - 3) : at])
    start = block.start + len(block.content) - len(content)
    return header, start + sum(map(len, raw[:end])) + end, block.first_line + blank + end


def _starts_plainly(lines: list[str], dialect: Dialect, columns: Columns) -> bool:
    """The usual case, which needs no look at the values."""
    if not columns.definition or columns.options.columns or is_comment(lines[0]):
        return False
    cells = header_cells(lines[0], dialect)
    return _fields_named(cells, columns) > 1 and all(len(dialect.cells_of(line)) == len(cells) for line in lines[1:2])


def _rows(lines: list[str], dialect: Dialect) -> list[list[str]]:
    rows = [
        header_cells(line, dialect) if is_comment(line) or re.match(ANNOTATION, line) else dialect.cells_of(line)
        for line in lines
    ]
    check_columns(max(map(len, rows)))
    width = max(map(len, rows[-3:]))
    for at, line in enumerate(lines):
        if is_comment(line):
            rows[at] = relisted(rows[at], width)
    return rows


def relisted(comment: list[str], width: int) -> list[str]:
    """Names in a comment are often listed in another way than the cells below."""
    if len(comment) != 1 or width < 2:
        return comment
    listed = (re.split(rf"\s*[{sign}]\s*", comment[0].strip()) for sign in (*DELIMITERS, " "))
    return next((each for each in listed if len(each) == width and any(map(names_a_time, each))), comment)


def _fit(rows: list[list[str]], columns: Columns) -> tuple[int, ...]:
    """How much the lines look like a table, if they are split so."""
    last, given = _last_rows(rows), len(columns.options.columns)
    width = mode(map(len, last)) if last else len(rows[0])
    return (
        any(len(row) == given for row in rows),
        min(2, max(_fields_named(row, columns) for row in rows)),
        width > 1 and any(map(has_time_cell, last)),
        width > 1 and any(len(row) == width and is_unit_row(row) for row in rows),
        sum(len(row) == width > 1 for row in last),
        width,
    )


def _last_rows(rows: Sequence[Row]) -> list[Row]:
    """The end of a file's first lines is the least likely to be its title."""
    last = [row for row in rows if re.search("[0-9]", "".join(row))][-ROWS_COMPARED:][::-1]
    return [row for row in last if has_time_cell(row)] if any(map(has_time_cell, last[:3])) else last


def _fields_named(row: Row, columns: Columns) -> int:
    """None count without the time field."""
    declared = sum(map(columns.declares, row)) if columns.definition else 0
    return declared if declared and columns.has_time(column_names(row)) else 0


def _form(row: Row) -> tuple[int, int | None]:
    """Its width, and where its time is, or else its first digit."""
    timed = (at for at, cell in enumerate(row) if has_time_cell([cell]))
    return len(row), next(timed, next((at for at, cell in enumerate(row) if re.search("[0-9]", cell)), None))


def _is_row(row: Row) -> bool:
    return has_time_cell(row) and any(is_number(cell) and not has_time_cell([cell]) for cell in row)


def header_row(rows: Sequence[Row], columns: Columns, first_line: int = 1) -> int | None:
    """That of the first table. None if the rows go by `input.columns` alone."""
    if given := columns.options.columns:
        return _row_replaced(rows, given)
    named = [min(2, _fields_named(row, columns)) for row in rows]
    at = named.index(max(named)) if any(named) else _row_above_values(rows)
    if at is None:
        if columns.definition:
            return 0
        first = _first_row_of_values(rows) or 0
        raise _no_header(first_line + first, rows[first])
    # All above a header is passed over, so it must be neither another table nor rows of this one.
    names = set(map(folded, rows[at])) - {""}
    for above, row in enumerate(rows[:at]):
        below = [each for each in rows[above + 1 : min(at, above + 3)] if len(each) == len(row) and _is_row(each)]
        is_header = any(row) and not has_time_cell(row) and not all(is_number(cell) for cell in row if cell)
        if is_header and rows[above + 1] in below and (len(below) > 1 or names & set(map(folded, row))):
            return above
        if _is_row(row) and any(_form(row) == _form(each) for each in rows[at + 1 : at + ROWS_COMPARED]):
            raise _no_header(first_line + above, row)
    if at > LINES_ABOVE:
        raise _title_too_long()
    return at


def _first_row_of_values(rows: Sequence[Row]) -> int | None:
    if not (last := _last_rows(rows)):
        return None
    form, is_timed = mode(map(_form, last)), has_time_cell(last[0])
    like = [at for at, row in enumerate(rows) if len(row) == form[0] and _form(row) == form]
    like = [at for at in like if has_time_cell(rows[at]) == is_timed] or like
    # A title may have a date where the rows have theirs, but then it stands alone and has no numbers.
    return next((at for at in like if at + 1 in like or _is_row(rows[at])), like[-1])


def _row_above_values(rows: Sequence[Row]) -> int | None:
    """With no names to go by: the most header-like of the lines above the first row."""
    if (first := _first_row_of_values(rows)) is None:
        return max(range(len(rows)), key=lambda at: sum(map(bool, rows[at])))
    # Where the times have no known form, the names of a header may hold digits too.
    first += not first and not has_time_cell(rows[0]) and not any(map(is_number, rows[0]))
    width, time = _form(rows[min(first, len(rows) - 1)])

    def merit(at: int) -> tuple[bool, ...] | tuple[int, ...]:
        row, filled = rows[at], {cell for cell in rows[at] if cell.strip()}
        fits = len(row) == width or (abs(len(row) - width) == 1 and not max(row, rows[first], key=len)[-1].strip())
        names_time = len(row) > max(time or 0, 1 - (width == 1)) and names_a_time(row[time or 0])
        words = sum(not re.match(r"\s*[\[(°%]", cell) for cell in filled)
        return names_time + fits, fits, not any(map(is_number, filled)), words, -at if names_time else at

    above = [at for at in range(first) if any(rows[at]) and not has_time_cell(rows[at])]
    best = max(above, key=merit, default=None)
    return (
        best if best is not None and (merit(best)[0] or abs(len(rows[best]) - width) == 1 < len(rows[best])) else None
    )


def _row_replaced(rows: Sequence[Row], given: Sequence[str]) -> int | None:
    """The file's own header, if it has one after all."""
    full = [at for at, row in enumerate(rows) if len(row) == len(given)]
    if not full:
        width = len(rows[_first_row_of_values(rows) or 0])
        raise InputError(
            f"input.columns has {len(given)} names, and the rows have {width} cells.",
            "Name every column; input.skip passes over those that you do not need.",
        )
    first, names = rows[full[0]], set(map(folded, given))
    if set(map(folded, first)) == names and list(map(folded, first)) != list(map(folded, given)):
        raise InputError(
            f"Its header has the names of input.columns in another order: {', '.join(first)[:200]}.",
            "Leave input.columns out.",
        )
    is_header = is_unit_row(first) and all(first) and any(names_a_time(cell) or folded(cell) in names for cell in first)
    return full[0] if is_header or list(map(folded, first)) == list(map(folded, given)) else None


def _no_header(line: int, row: Row) -> AmbiguousError:
    names = ", ".join(f"name{number + 1}" for number in range(min(len(row), 30)))
    problem = f"The file does not start with a header: line {line:,} is a row already."
    return AmbiguousError(problem, f"it has {len(row)} columns", [f"input.columns=[{names}]"])


def check_title_is_short(first_rows: Sequence[Row], later_rows: Iterable[Row]) -> None:
    if sum(map(has_time_cell, first_rows)) < ROWS_COMPARED and not any(map(_is_row, first_rows)):
        pairs = pairwise(chain(first_rows[-1:], islice(later_rows, 5000)))
        if any(len(row) == len(below) > 1 and has_time_cell(below) and is_unit_row(row) for row, below in pairs):
            raise _title_too_long()


def _title_too_long() -> InputError:
    return InputError(f"It has more than the limit of {LINES_ABOVE} lines above its header.", "Remove some of them.")
