"""JSON objects, one to a line. A column is a path of keys, joined by points."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from lifecycle_pipeline.reading.chunk import (
    DECODER_FAILURES,
    NONE_REJECTED,
    Chunk,
    Reader,
    RejectKind,
    numbered,
    rejects,
)
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.limits import NESTING, TOO_DEEP, check_columns
from lifecycle_pipeline.reading.numbers import may_be_rounded
from lifecycle_pipeline.reading.text import NOT_UTF8, Text, count, split_lines

Path = tuple[str, ...]
STRING = r'"(?:[^"\\]|\\.)*"'
# Polars keeps whole numbers of 38 digits. Others go through a float, which holds 15 and exponents up to 308.
_LONG_FRACTION = "|".join(rf"[0-9]{{{whole}}}\.[0-9]{{{16 - whole}}}" for whole in range(1, 16))
_SURROGATE = r"\\u[dD]"
_INEXACT = rf"-?(?:{_LONG_FRACTION}|[0-9]{{16,}}[.eE]|[0-9]{{38}}|[0-9.]+[eE][-+]?[0-9]{{3}})"


@dataclass
class JsonLinesReader(Reader):
    source: Text

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        for block in self.source.blocks(whole=whole):
            yield read_objects(block.content, numbered(block.first_line, block.lines), columns)


@dataclass
class MessageReader(Reader):
    """One JSON object in each message. `numbers`, such as offsets, stand in for lines in `rejected`."""

    messages: Sequence[bytes]
    numbers: Sequence[int] | None = None

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        content = b"\n".join(self.messages) + b"\n"
        if count(content, "\n") != len(self.messages):
            content = b"".join(message.replace(b"\n", b" ") + b"\n" for message in self.messages)
        if self.messages:
            lines = numbered(1, len(self.messages)) if self.numbers is None else pl.Series(self.numbers, dtype=pl.Int64)
            chunk = read_objects(content, lines, columns)
            yield chunk if len(chunk.lines) == len(lines) else replace(chunk, unreadable=self._unread(chunk, lines))

    def _unread(self, chunk: Chunk, lines: pl.Series) -> pl.DataFrame:
        """Each exactly as it came, also those that as lines would be blank."""
        at = (~lines.is_in(chunk.lines.implode())).arg_true()
        texts, are_text = zip(*(_kept_whole(self.messages[each]) for each in at), strict=True)
        complaints = chunk.unreadable["cause"].str.strip_prefix("the line ")
        causes = lines[at].replace_strict(chunk.unreadable["line"], complaints, default="is empty")
        causes = "the message " + causes.cast(pl.String).set(~pl.Series(are_text), "is binary, and is kept in hex")
        return rejects(lines[at], pl.Series(texts), causes, kind=RejectKind.NO_OBJECT)


def _kept_whole(message: bytes) -> tuple[str, bool]:
    """And whether it is text."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in message:
            return message.decode(), True
    return message.hex(), False


def read_objects(content: bytes, lines: pl.Series, columns: Columns) -> Chunk:
    """`content` has one line for each of `lines`."""
    cells = _read_uniform(content, len(lines), columns)
    if cells is not None:
        return _chunk(cells, lines, lambda rows: split_lines(content)[0].gather(rows), NONE_REJECTED)
    texts, invalid = split_lines(content)
    table = pl.DataFrame({"line": lines, "text": texts, "invalid": invalid})
    table = table.filter(pl.col("text").str.contains(r"[^\s\x00\x1a]"))
    objects, causes, kinds = _checked(
        table["text"].str.strip_prefix("\ufeff").str.strip_chars(), table["invalid"], columns
    )
    bad, good = table.filter(causes.is_not_null()), table.filter(causes.is_null())
    unreadable = rejects(
        bad["line"], bad["text"], "the line " + causes.drop_nulls(), kind=kinds.filter(causes.is_not_null())
    )
    cells = _read_varied(objects.filter(causes.is_null()), columns)
    return _chunk(cells, good["line"], good["text"].gather, unreadable)


def _chunk(cells: pl.DataFrame, lines: pl.Series, text: Callable[[pl.Series], pl.Series], bad: pl.DataFrame) -> Chunk:
    return Chunk(cells, lines, text, bad, partial(_is_quoted, text))


def _is_quoted(text: Callable[[pl.Series], pl.Series], values: pl.Series) -> bool:
    """Whether the column has quotes around what could be a number or a truth value."""

    def has_quotes(node: Any, name: str) -> bool:
        below = ((name[len(key) + 1 :], inner) for key, inner in node.items() if name.startswith(f"{key}."))
        return isinstance(node.get(name), str) or any(isinstance(n, dict) and has_quotes(n, k) for k, n in below)

    rows = values.alias("cell").cast(pl.String).str.contains("^[-+]?[0-9]|(?i)^(true|false|yes|no)$").arg_true()
    lines = text(rows.gather_every(len(rows) // 3 + 1)).str.strip_prefix("\ufeff").str.strip_chars(", \t")
    return any(has_quotes(json.loads(line, strict=False, parse_int=float), values.name) for line in lines)


def _read_uniform(content: bytes, rows: int, columns: Columns) -> pl.DataFrame | None:
    """The usual case: every line is valid, and has no key and no nesting that the first one lacks."""
    first = content[: content.find(b"\n")]
    opened = count(first, "{")
    if opened > NESTING or b"[" in content or count(content, "{") != rows * opened or not content.startswith(b"{"):
        return None
    if opened > 1 and split_lines(content)[0].str.count_matches("{", literal=True).max() != opened:
        return None
    if b"\\" in content and re.search(_SURROGATE.encode(), content):
        return None
    if count(content, "}") != rows * opened or _count_pairs(content, "\n{") != rows - 1:
        return None
    try:
        paths = _paths([json.loads(first)], columns, every=True)
        numbers = columns.plain_numbers(paths)
        cells = _decode(content, paths, numbers)
    except (ValueError, *DECODER_FAILURES):
        return None
    if any(map(may_be_rounded, cells.iter_columns())):
        return None
    # Every key has to be one that was read. A key is a colon after a quote.
    values = sum(rows - values.null_count() for values in cells.iter_columns()) + rows * (opened - 1)
    nulls = 0 if values == rows * (cells.width + opened - 1) else content.count(b'":null') + content.count(b'": null')
    spaced = b" " in content and b'" :' in content
    if cells.height != rows or spaced or _count_pairs(content, '":') != values + nulls:
        return None
    texts = (values for values in cells.iter_columns() if values.dtype == pl.String)
    # A number that was read as text went through a float.
    has_numbers = any(values.cast(pl.Float64, strict=False).null_count() < rows for values in texts)
    if has_numbers:
        lines = split_lines(content)[0]
        if _would_be_rounded(lines, columns).any() or not _with_text_in_quotes(lines, columns).equals(lines):
            return None
    return cells


def _count_pairs(content: bytes, pair: str) -> int:
    codes = np.frombuffer(content, np.uint8)
    return int(np.count_nonzero((codes[:-1] == ord(pair[0])) & (codes[1:] == ord(pair[1]))))


def _checked(texts: pl.Series, invalid: pl.Series, columns: Columns) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The lines as Polars can read them, and the cause and kind of those that it cannot read."""
    kinds = pl.repeat(None, len(texts), dtype=pl.String, eager=True).set(invalid, RejectKind.ENCODING)
    for at in (texts.str.count_matches(r"[\[{]") > NESTING).arg_true():
        if _depth(texts.slice(at, 1)) > NESTING:
            kinds[at] = RejectKind.TOO_DEEP
    causes = kinds.replace({RejectKind.ENCODING.value: NOT_UTF8, RejectKind.TOO_DEEP.value: TOO_DEEP})
    texts = _with_text_in_quotes(texts.set(causes.is_not_null(), None).str.strip_suffix(","), columns)
    causes = causes.set(causes.is_null() & ~texts.str.starts_with("{").fill_null(True), "is not a JSON object")
    doubtful = (
        texts.str.json_path_match("$").is_null() | _would_be_rounded(texts, columns) | texts.str.contains(_SURROGATE)
    )
    at = (doubtful & causes.is_null()).arg_true()
    mended = pl.Series(list(map(_with_numbers_as_text, texts.gather(at))), dtype=pl.String)
    return texts.scatter(at, mended), causes.scatter(at.filter(mended.is_null()), "is not valid JSON"), kinds


def _with_text_in_quotes(lines: pl.Series, columns: Columns) -> pl.Series:
    """In a text field, 1.10 is not 1.1."""
    if not (keys := "|".join(columns.text_keys)):
        return lines
    return lines.str.replace_all(rf'([{{,]\s*"(?i:{keys})"\s*:\s*)(-?[0-9]+[.eE][-+0-9eE]+)', '$1"$2"')


def _would_be_rounded(lines: pl.Series, columns: Columns) -> pl.Series:
    if floats := "|".join(map(pl.escape_regex, columns.float_keys)):
        lines = lines.str.replace_all(rf'"(?:{floats})":\s*-?[0-9]+\.[0-9]+[,}}]', "")
    return lines.str.contains(rf"[:,\[]\s*{_INEXACT}")


def _depth(line: pl.Series) -> int:
    codes = np.frombuffer(line.str.replace_all(STRING, "").item().encode(), np.uint8) | 0x20
    return int(np.cumsum((codes == ord("{")).astype(np.int32) - (codes == ord("}"))).max(initial=0))


def _with_numbers_as_text(line: str) -> str | None:
    """For what Polars would round or refuse: long numbers, and the NaN and Infinity that Python writes."""
    try:
        exact = json.loads(line, parse_float=_number, parse_int=_number, parse_constant=_constant, strict=False)
        return json.dumps(exact, ensure_ascii=False).encode().decode()
    except (ValueError, RecursionError):
        return None


def _number(text: str) -> str | float:
    return text if re.match(_INEXACT, text) else int(text) if text.lstrip("-").isdigit() else float(text)


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name


def _read_varied(objects: pl.Series, columns: Columns) -> pl.DataFrame:
    if objects.is_empty():
        return pl.DataFrame()
    # One object of each shape shows all keys.
    shapes = objects.str.replace_all(rf'":\s*(?:{STRING}|[-\w.+]+)', '":')
    paths = _paths(map(json.loads, objects.filter(shapes.is_first_distinct())), columns)
    content = objects.str.join("\n").item().encode()
    # A key may hold a value in one object and an object in the next, and one schema cannot say both.
    depths = sorted({len(path) for spellings in paths.values() for path in spellings})
    levels = [{name: fit for name, each in paths.items() if (fit := [p for p in each if len(p) == d])} for d in depths]
    cells: dict[str, pl.Series] = {}
    for level in levels:
        for name, values in _decode(content, level, {}, lenient=True).to_dict().items():
            cells[name] = cells[name].fill_null(values.alias("cell")) if name in cells else values.alias("cell")
    if b"\\" in content:
        cells = {name: _properly_escaped(values, objects, paths[name][0]) for name, values in cells.items()}
    filled = [cells[name].alias(name) for name in paths if cells[name].count() or columns.declares(name)]
    return pl.DataFrame(filled or [pl.Series("column_1", [None] * len(objects))])


def _properly_escaped(values: pl.Series, objects: pl.Series, path: Path) -> pl.Series:
    """Where Polars reads an object or an array as text, it drops the escape of a backslash."""
    at = (values.str.contains(r"^[\[{]") & objects.str.contains("\\", literal=True)).arg_true()
    if at.is_empty() or not all(re.fullmatch(r"[^'\\]+", key) for key in path):
        return values
    exact = objects.gather(at).str.json_path_match("$" + "".join(f"['{key}']" for key in path))
    return values.scatter(at, exact.fill_null(values.gather(at)))


def _paths(objects: Iterable[Any], columns: Columns, *, every: bool = False) -> dict[str, list[Path]]:
    """By column name. A name has two paths if it is written both as "a.b" and as "a": {"b"}."""
    found: dict[Path, bool] = {}

    def visit(node: dict[str, Any], above: Path) -> None:
        for key, value in node.items():
            name = ".".join(path := (*above, key))
            if isinstance(value, dict) and not columns.takes_whole(name):
                visit(value, path)
            elif every or columns.wants(name):
                found[path] = found.get(path, False) or value is not None
        check_columns(len(found))

    for each in objects:
        visit(each, ())
    paths: dict[str, list[Path]] = {}
    parents = {path[:depth] for path in found for depth in range(1, len(path))}
    for path in (path for path, has_value in found.items() if has_value or path not in parents):
        paths.setdefault(".".join(path) or "(empty key)", []).append(path)
    return paths


def _decode(
    content: bytes, paths: dict[str, list[Path]], numbers: dict[str, pl.DataType], *, lenient: bool = False
) -> pl.DataFrame:
    tree: dict[str, Any] = {}
    for name, spellings in paths.items():
        for *above, key in spellings:
            node = tree
            for step in above:
                node = node.setdefault(step, {})
            node[key] = numbers.get(name, pl.String())

    def schema(node: dict[str, Any]) -> dict[str, Any]:
        return {key: pl.Struct(schema(inner)) if isinstance(inner, dict) else inner for key, inner in node.items()}

    frame = pl.read_ndjson(content, schema=schema(tree), ignore_errors=lenient)

    def column(path: Path) -> pl.Series:
        values = frame.get_column(path[0]).alias("cell")
        for key in path[1:]:
            values = values.struct.unnest().get_column(key).alias("cell")
        return values

    merged = {name: [column(path) for path in spellings] for name, spellings in paths.items()}
    return pl.DataFrame([(each[0].fill_null(each[1]) if each[1:] else each[0]).alias(n) for n, each in merged.items()])
