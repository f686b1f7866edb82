"""A dataset's fields, from the columns of a file."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lifecycle_pipeline.model.field import NUMBER_TYPES
from lifecycle_pipeline.model.layout import GRAIN, ROWS
from lifecycle_pipeline.reading.chunk import Chunk, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.limits import check_columns
from lifecycle_pipeline.reading.profiles import Profile, Role

NUMBER_OPERATIONS = ["AVG", "MIN", "MAX", "SUM"]
_MOST_KEYS_BELOW = 20
_HEAD_ROWS = 20_000
_ROWS_IN_FULL = 200_000
_NEVER_TEXT = {"\\N", "NULL", "null", "#N/A"}


@dataclass
class Head:
    """A file's first rows."""

    cells: pl.DataFrame  # as text
    unreadable: pl.DataFrame | None
    # The JSON keys below which many others come and go.
    irregular: set[str]


def head_of(reader: Reader, columns: Columns) -> Head:
    parts, unreadable, irregular = list[pl.DataFrame](), None, set[str]()
    for chunk in reader.completed(columns):
        unreadable = chunk.unreadable if unreadable is None and chunk.unreadable.height else unreadable
        irregular |= set() if reader.untyped or reader.typed else _irregular_objects(chunk.cells)
        if chunk.cells.height:
            rows = chunk.cells.head(_HEAD_ROWS)
            parts.append(pl.DataFrame([as_text(each).alias(each.name) for each in _wanted(rows, columns, irregular)]))
        if sum(map(len, parts)) >= _HEAD_ROWS or sum(part.height * part.width for part in parts) > 100 * _HEAD_ROWS:
            break
    return Head(pl.concat(parts, how="diagonal") if parts else pl.DataFrame(), unreadable, irregular)


def _irregular_objects(cells: pl.DataFrame) -> set[str]:
    rare = (values.name for values in cells.iter_columns() if values.null_count() > cells.height / 2)
    above = Counter(name.partition(".")[0] for name in rare if "." in name)
    return {name for name, count in above.items() if count > _MOST_KEYS_BELOW}


def _wanted(cells: pl.DataFrame, columns: Columns, irregular: set[str]) -> Iterator[pl.Series]:
    for each in cells.iter_columns():
        if not columns.skips(each.name) and each.name.partition(".")[0] not in irregular:
            yield each


def survey(reader: Reader, columns: Columns, time: str, irregular: set[str]) -> dict[str, Profile]:
    """Rows with only words under `time` are footers or notes, and say nothing about the other columns."""
    profiles, count = dict[str, Profile](), 0
    for chunk in reader.completed(columns):
        irregular |= set() if reader.untyped or reader.typed else _irregular_objects(chunk.cells)
        rows = _with_times(chunk, time)
        for cells in _wanted(rows, columns, irregular):
            profile = profiles.setdefault(cells.name, Profile(cells.name))
            profile.is_text |= not profile.counts["digits"] and chunk.is_text(chunk.cells[cells.name])
            profile.add(cells if count < _ROWS_IN_FULL else profile.telling(cells), columns.options.missing)
        count += rows.height
        check_columns(len(profiles))
    return {name: each for name, each in profiles.items() if name.partition(".")[0] not in irregular}


def _with_times(chunk: Chunk, time: str) -> pl.DataFrame:
    if time not in chunk.cells.columns or chunk.cells[time].dtype != pl.String:
        return chunk.cells
    return chunk.cells.filter(as_text(chunk.cells[time]).str.contains("[0-9]"))


def missing_words(profiles: Collection[Profile], *, untyped: bool) -> list[str]:
    """Those that the file uses for no value, unless a column of text shows that they are real there."""
    texts = [each for each in profiles if each.counts["value"] and not (each.mostly("number") or each.placeholders)]
    words = {word for each in profiles for word in each.placeholders}
    if untyped:
        among_numbers = {
            word for each in profiles if each.counts["value"] and each not in texts for word in each.blanks
        }
        in_text = {word for each in texts for word in each.blanks}
        words |= (among_numbers & {*in_text, *_NEVER_TEXT, "NA", "N/A"}) | (in_text & _NEVER_TEXT)
    for each in texts:
        # NA is also a country, and a region.
        is_code = each.distinct.str.contains("^[A-Z]{2}$").sum() > 1
        words -= each.blanks if each.counts["empty"] else each.blanks & {"NA"} if is_code else set()
    return sorted(words)


@dataclass
class Draft:
    """The fields so far. Those that were inferred from a column of their own have its profile and a role."""

    fields: dict[str, dict[str, Any]] = field(default_factory=dict)
    inferred: dict[str, tuple[Profile, Role]] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def add(self, column: str, definition: dict[str, Any], remark: str = "") -> str:
        wanted = "".join(filter(str.isprintable, column)).strip() or "unnamed"
        used = {name.casefold() for name in (*self.fields, ROWS, GRAIN)}
        choices = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
        name = next(name for name in choices if name.casefold() not in used)
        self.fields[name], self.remarks[name] = definition | ({"from": column} if name != column else {}), remark
        return name

    def choose_operations(self, chosen: Mapping[str, list[str]]) -> None:
        taken = {name.casefold() for name in self.fields}
        for name, definition in self.fields.items():
            if definition.get("type") in NUMBER_TYPES and "operations" not in definition:
                operations = chosen.get(name, NUMBER_OPERATIONS)
                if not {f"{name}_{operation}".casefold() for operation in operations} & taken:
                    definition["operations"] = list(operations)
