"""Raw text, cut into cells by a regular expression, by position or by a plug-in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.input import is_plug_in
from lifecycle_pipeline.reading.chunk import Chunk, Reader, RejectKind, numbered, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.text import NOT_UTF8, Text, split_lines

PLUG_INS = "lifecycle_pipeline.parsers"
# Gives one row for each line, with every cell missing where it cannot read the line.
Parser = Callable[[pl.Series], pl.DataFrame]


@dataclass
class ParsedReader(Reader):
    source: Text
    untyped = only_text = True

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        assert columns.options.parser
        parse = _parser(columns.options.parser)
        for block in self.source.blocks(whole=whole):
            texts, invalid = split_lines(block.content)
            table = pl.DataFrame({"line": numbered(block.first_line, block.lines), "text": texts, "invalid": invalid})
            table = table.filter(pl.col("text").str.contains(r"[^\s\x00\x1a]"))
            if table.is_empty():
                continue
            cells = parse(table["text"])
            unread = cells.select(pl.all_horizontal(pl.all().is_null())).to_series() | table["invalid"]
            bad = table.filter(unread)
            causes = bad["invalid"].replace_strict({True: NOT_UTF8, False: "does not match input.parser"})
            kinds = bad["invalid"].replace_strict(
                {True: RejectKind.ENCODING.value}, default=None, return_dtype=pl.String
            )
            unreadable = rejects(bad["line"], bad["text"], "the line " + causes.cast(pl.String), kind=kinds)
            is_row = ~unread & ~_are_headers(cells)
            good = table.filter(is_row)
            yield Chunk(cells.filter(is_row), good["line"], good["text"].gather, unreadable)


def _are_headers(cells: pl.DataFrame) -> pl.Series:
    found = pl.repeat(True, cells.height, eager=True)
    for values in cells.iter_columns():
        if found.any():
            found &= as_text(values).str.strip_chars().str.to_lowercase().eq_missing(values.name.lower())
    return found


def _parser(written: str | dict[str, str]) -> Parser:
    if isinstance(written, dict):
        return partial(_by_position, written)
    return partial(_by_plug_in, written) if is_plug_in(written) else partial(_by_groups, written)


def _by_groups(pattern: str, lines: pl.Series) -> pl.DataFrame:
    groups = lines.str.extract_groups(pattern).struct.unnest()
    return groups[[name for name in groups.columns if not name.isdigit()]]


def _by_position(positions: dict[str, str], lines: pl.Series) -> pl.DataFrame:
    cells = {}
    for name, span in positions.items():
        first, dash, last = span.partition("-")
        cells[name] = lines.str.slice(int(first) - 1, int(last) - int(first) + 1 if last else None if dash else 1)
    return pl.DataFrame(cells)


def _by_plug_in(name: str, lines: pl.Series) -> pl.DataFrame:
    from importlib.metadata import entry_points

    installed = entry_points(group=PLUG_INS)
    if name not in installed.names:
        raise InputError(
            f"There is no parser plug-in '{name}'. {suggest(name, installed.names)}",
            f"Install the package that has it in the entry point group {PLUG_INS}.",
        )
    advice = "A plug-in takes a Series of lines, and returns a DataFrame with one row for each."
    try:
        cells = installed[name].load()(lines)
    except Exception as error:
        raise InputError(
            f"The parser plug-in '{name}' failed with {type(error).__name__}.\n  {error}", advice
        ) from None
    if not isinstance(cells, pl.DataFrame) or cells.height != len(lines):
        raise InputError(f"The parser plug-in '{name}' did not return one row for each line.", advice)
    return cells
