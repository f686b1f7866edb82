"""Which field takes each of an agent's tags and fields. The protocol gives their types, so nothing is guessed."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from lifecycle_pipeline.actions.collecting.new_fields import with_fields
from lifecycle_pipeline.model.dataset import MAX_FIELDS, DatasetDefinition
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.field import GROUPBY, NUMBER_TYPES
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.agents.samples import NANOSECONDS_COLUMN, TIME_COLUMN, Samples
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.reading.chunk import Chunk, Reader, RejectKind, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.frames import as_json, as_text
from lifecycle_pipeline.reading.numbers import REAL_NUMBER
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.session import Collecting

# Text and booleans would be keys by default. The first kind that a name comes as decides.
_NEW_FIELDS: dict[str, dict[str, Any]] = {
    "tag": {"type": "text"},
    "float": {"type": "float"},
    "integer": {"type": "integer"},
    "unsigned": {"type": "integer"},
    "boolean": {"type": "boolean", "operations": ["LAST"]},
    "text": {"type": "text", "operations": ["LAST"]},
    NANOSECONDS_COLUMN: {"type": "integer", "operations": [], "description": "The digits after the microseconds"},
}


@dataclass(frozen=True)
class _Sent:
    column: str
    kind: str
    name: str
    field: str | None
    # Text with the name of a key, for which it may have been meant.
    is_beside_key: bool


def _sent(dataset: Dataset, columns: Collection[str]) -> Iterator[_Sent]:
    """Those that are not skipped. A field is found by its `from` or its name, in any letter case."""
    definition = dataset.definition
    reading = Columns(definition.input, definition)
    known = {name.casefold(): name for name, sources in reading.sources.items() if sources}
    known |= {sources[0].casefold(): name for name, sources in reading.sources.items() if len(sources) == 1}
    for column in (each for each in columns if each != TIME_COLUMN):
        kind, _, name = column.partition(":")
        name = name or f"{definition.time_field}_{NANOSECONDS_COLUMN}"
        suffix = _suffix_for_other_role(definition, field, kind) if (field := known.get(name.casefold())) else ""
        name += suffix
        if (field := known.get(name.casefold())) or not reading.skips(name):
            yield _Sent(column, kind, name, field, is_beside_key=kind == "text" and bool(suffix))


def _suffix_for_other_role(definition: DatasetDefinition, field: str, kind: str) -> str:
    """One measurement's tag may have the name of another's value. Neither must age as the other does."""
    is_text, operations = definition.fields[field].type == "text", definition.operations_of(field)
    if GROUPBY in operations:
        return "_value" if is_text and kind not in ("tag", NANOSECONDS_COLUMN) else ""
    is_value = operations == ("LAST",) if is_text else bool(operations)
    return "_tag" if is_value and kind == "tag" else ""


def add_fields(session: Collecting, columns: Collection[str]) -> None:
    """Unless the definition says otherwise. A name that no field can have is left unknown."""
    store = session.store
    if session.dataset.definition.input.unknown_fields not in (None, "add"):
        return
    if all(each.field for each in _sent(session.dataset, columns)):
        return
    with store.transaction():
        before = dataset = catalog.definitions.load_dataset(store, session.name)
        # Kind by kind, as a new tag decides where a value of its name goes.
        for kind, field in _NEW_FIELDS.items():
            unknown = (each.name for each in _sent(dataset, columns) if each.kind == kind and not each.field)
            names = {name.casefold(): name for name in unknown}.values()
            new = [(name, field) for name in names][: MAX_FIELDS - len(dataset.columns)]
            dataset = _with_those_possible(dataset, new)
        if dataset is not before:
            catalog.definitions.save_dataset(store, dataset)
            added = (f"{name} ({each.type})" for name, each in dataset.columns.items() if name not in before.columns)
            catalog.log.add(store, dataset.id, f"An agent added fields: {', '.join(added)}.")
    session.refresh()


def _with_those_possible(dataset: Dataset, fields: list[tuple[str, dict[str, Any]]]) -> Dataset:
    if fields:
        with suppress(InputError):
            return with_fields(dataset, dict(fields))
    if (half := len(fields) // 2) == 0:
        return dataset
    return _with_those_possible(_with_those_possible(dataset, fields[:half]), fields[half:])


class SamplesReader(Reader):
    """One chunk. Its rejected rows are JSON, which `collect --rejected` reads once the definition is put right."""

    typed = True

    def __init__(self, samples: Samples, dataset: Dataset) -> None:
        self._samples, self._dataset = samples, dataset
        self._sent = list(_sent(dataset, samples.cells.columns))

    @property
    def naming_fields(self) -> set[str]:
        """The ids of the fields that say which sample a row is, whether or not they are keys."""
        naming = (each.field for each in self._sent if each.kind in ("tag", NANOSECONDS_COLUMN))
        finer = f"{self._dataset.time.name}_{NANOSECONDS_COLUMN}"
        return {column.id for name in (*naming, finer) if (column := self._dataset.columns.get(name or ""))}

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        cells, lines, unreadable = self._samples.cells, self._samples.lines, [self._samples.unreadable]
        time_field = self._dataset.time.name
        by_field, unknown = {time_field: [TIME_COLUMN]}, dict[str, list[str]]()
        for each in self._sent:
            if each.field:
                by_field.setdefault(each.field, []).append(each.column)
            elif each.is_beside_key or (columns.options.unknown_fields != "ignore" and each.kind != NANOSECONDS_COLUMN):
                unknown.setdefault(each.name, []).append(each.column)
        by_name = {_name_read(columns, field): own for field, own in by_field.items()}

        for name, own in by_name.items():
            if own[1:] and (twice := cells[own].select(pl.all().is_not_null()).sum_horizontal() > 1).any():
                texts, cause = as_json(cells.filter(twice)), f"the line has {shown(name)} twice"
                unreadable.append(rejects(lines.filter(twice), texts, cause, kind=RejectKind.MALFORMED))
                cells, lines = cells.filter(~twice), lines.filter(~twice)
        numbers = {_name_read(columns, each) for each in by_field if self._dataset.columns[each].type in NUMBER_TYPES}
        cells = pl.DataFrame(
            {name: _as_one([cells[c] for c in own], name in numbers) for name, own in (by_name | unknown).items()}
        )
        if unknown:
            causes = pl.repeat(None, cells.height, dtype=pl.String, eager=True)
            for name in unknown:
                causes = causes.set(cells[name].is_not_null(), f"{shown(name)} is not a field")
            bad = causes.is_not_null()
            texts = _once_as_json(cells.filter(bad))
            unreadable.append(rejects(lines.filter(bad), texts, causes.filter(bad)).drop_nulls("text"))
            cells, lines = cells[list(by_name)].filter(~bad), lines.filter(~bad)
        rejected = pl.concat(unreadable) if unreadable[1:] else unreadable[0]
        yield Chunk(cells, lines, lambda positions: _once_as_json(cells[positions]), rejected)


def _once_as_json(cells: pl.DataFrame) -> pl.Series:
    """A repeat has no text, and so is left out of `rejected`. From there both would be collected."""
    texts = as_json(cells)
    return texts.set(~texts.is_first_distinct(), None)


def _name_read(columns: Columns, field: str) -> str:
    return sources[0] if len(sources := columns.sources[field]) == 1 else field


def _as_one(parts: list[pl.Series], is_number: bool) -> pl.Series:
    """A name may come with another type in each line. Text holds all exactly, and reading judges each by the field."""
    if len(parts := [each for each in parts if each.count()] or parts[:1]) == 1:
        return parts[0]
    texts = list(map(as_text, parts))
    if is_number and any(each.dtype == pl.String for each in parts):
        # A float's point says nothing of the decimal mark in another line's quoted text, nor the other way round.
        texts = [
            text.str.replace(r"\.[0-9]+$", "${0}" + REAL_NUMBER) if part.dtype.is_float() else text
            for part, text in zip(parts, texts, strict=True)
        ]
    return pl.select(pl.coalesce(texts)).to_series()
