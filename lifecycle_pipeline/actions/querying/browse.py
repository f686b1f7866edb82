"""A key's latest records, from collected."""

from collections.abc import Iterable, Mapping

import polars as pl

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import dtype_of, instants
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import GROUPBY
from lifecycle_pipeline.model.instants import EARLIEST, parse_instant
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import reading

MOST_RECORDS = 100_000


def browse(
    store: Store, dataset: str, key: Mapping[str, object] | Iterable[str] = (), *, limit: int = 100
) -> pl.DataFrame:
    """The newest records first. `key` gives values by field, or as texts such as "host=web-1"."""
    if not 1 <= limit <= MOST_RECORDS:
        raise InputError(
            f"The limit must be from 1 to {MOST_RECORDS:,}.",
            (Action("sql", dataset=dataset), " returns any number of rows."),
        )
    pairs = key.items() if isinstance(key, Mapping) else map(_split, [key] if isinstance(key, str) else key)
    with reading(store, dataset) as snapshot:
        wanted = [_typed(snapshot.dataset, name, value) for name, value in pairs]
        columns, time, start = list(snapshot.dataset.columns.values()), snapshot.dataset.time, EARLIEST
        found = pl.DataFrame(schema={column.id: dtype_of(column) for column in columns})
        for segment in sorted(snapshot.segments, key=lambda segment: -segment.latest):
            if segment.latest < start:
                break
            if not _may_hold(segment, wanted):
                continue
            rows = read_segment(segment, time, columns, start, look_up=True)
            # Text is compared as it is stored, which spares spelling out every row's.
            keys = [(pl.col(c.id) if c.type == "text" else rows.values(c)).eq_missing(value) for c, value in wanted]
            matching = rows.frame.filter(True, *keys).select(map(rows.values, columns)).collect()
            found = pl.concat([found, matching]).sort(time.id, descending=True).head(limit)
            if found.height == limit:
                start = found.select(instants(time).min()).item() + 1
    return found.rename({column.id: column.name for column in columns})


def _split(pair: str) -> tuple[str, str]:
    name, sign, value = pair.partition("=")
    if not sign:
        raise InputError(f"'{pair}' is not a key and its value.", "Write it as host=web-1.")
    return name, value


def _typed(dataset: Dataset, name: str, value: object) -> tuple[Column, object]:
    definition = dataset.definition
    grouped = [each for each in definition.fields if GROUPBY in definition.operations_of(each)]
    keys = [each for each in dict.fromkeys((*definition.keys, *grouped)) if each != definition.time_field]
    if name not in keys:
        raise InputError(f"'{name}' is not a key of '{dataset.name}'.", suggest(name, keys))
    column, text = dataset.columns[name], str(value)
    if value is None or column.type == "text":
        return column, None if value is None else text
    if column.type == "boolean":
        typed = {"true": True, "false": False}.get(text.lower())
    elif column.type == "datetime":
        typed = pl.Series([parse_instant(text, definition.timezone)]).cast(dtype_of(column)).item()
    else:
        typed = pl.Series([text]).cast(dtype_of(column), strict=False).item()
    if typed is None:
        raise InputError(f"'{text}' is not a value of '{name}', which is of type {column.type}.")
    return column, typed


def _may_hold(segment: Segment, wanted: list[tuple[Column, object]]) -> bool:
    index = segment.index
    return all((listed := index.get(column.id)) is None or value in listed for column, value in wanted)
