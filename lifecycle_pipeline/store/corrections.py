"""Putting changed rows in the place of the stored ones.

A row keeps its segment and its batch. So no tier's count changes, and undo is not disturbed. A history that has loaded
the row is marked as stale there, and its next run computes those buckets again.
"""

import threading
from collections.abc import Iterator

import polars as pl

from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, intersect
from lifecycle_pipeline.model.dtypes import instants, time_span, with_all_columns
from lifecycle_pipeline.model.history_state import Stale
from lifecycle_pipeline.model.layout import NANOSECONDS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.frames import as_json
from lifecycle_pipeline.rollup.pairing import pairs, row_hashes
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.rejected import write_rejected
from lifecycle_pipeline.store.segments.files import BATCH
from lifecycle_pipeline.store.segments.rewrite import rewrite
from lifecycle_pipeline.store.summary_places import summarised_until

TOO_LATE = "a record with these keys and this time has already aged out of collected, and cannot be replaced"
_REASON = "replaced by a changed record with the same keys and time"
# A correction of a keyed record is only its new values. Any other also has the whole stored row that it replaces.
WAS = "_was"
# The stored row was the start of this line. The two count as one row.
IS_COMPLETION = "_is_completion"
_SENT_IN = "_sent_in"


def corrected(dataset: Dataset, rows: pl.DataFrame, records: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    """The rows, of every stored column and `_batch`, with the records in place. And the places of those in both."""
    columns = dataset.stored_columns
    if WAS in records:
        was = records[WAS].struct.unnest()
        known = [column for column in columns if column.id in was]
        sought, names = with_all_columns(was, known), [*(column.id for column in known), BATCH]
    else:
        sought, names = (
            with_all_columns(records, columns),
            [each.id for each in (*dataset.identity, dataset.time, NANOSECONDS)],
        )
    in_records, in_rows = map(pl.Series, pairs(row_hashes(sought, names), row_hashes(rows, names)))
    if in_rows.is_empty():
        return rows, in_rows, in_records
    new = with_all_columns(records[in_records], columns).select(column.id for column in columns)
    order = pl.int_range(rows.height, eager=True).scatter(in_rows, pl.int_range(new.height, eager=True) + rows.height)
    return pl.concat([rows, new.with_columns(rows[BATCH].gather(in_rows))])[order], in_rows, in_records


def apply_corrections(store: Store, dataset: Dataset) -> None:
    """In a changing session. Those that arrive meanwhile wait for the next, so that a stream of them cannot hold it."""
    for waiting in _in_groups(store, dataset):
        _apply(store, dataset.name, waiting)


def _in_groups(store: Store, dataset: Dataset) -> Iterator[dict[int, pl.DataFrame]]:
    """A row that names the stored one may name the outcome of an earlier batch's correction, so it waits for that."""
    group: dict[int, pl.DataFrame] = {}
    kind: object = None
    for number, batch, content in catalog.corrections.waiting(store, dataset):
        records = pl.read_parquet(content).with_columns(pl.lit(batch, pl.Int64).alias(_SENT_IN))
        own = (batch, records.schema) if WAS in records else None
        if group and (own != kind or sum(map(len, group.values())) >= dataset.rows_per_segment):
            yield group
            group = {}
        group[number], kind = records, own
    if group:
        yield group


def _apply(store: Store, name: str, waiting: dict[int, pl.DataFrame]) -> None:
    # Loaded after the records were read, so it has every field that they have.
    dataset = catalog.definitions.load_dataset(store, name)
    records = pl.concat((with_all_columns(each, dataset.stored_columns) for each in waiting.values()), how="diagonal")
    identity = [column.id for column in (*dataset.identity, dataset.time, NANOSECONDS)]
    left = records if WAS in records else records.unique(identity, keep="last")
    stored_times = (left[WAS].struct.unnest() if WAS in left else left).select(instants(dataset.time)).to_series()
    changed: list[BatchTimeRange] = []
    one_at_a_time = threading.Lock()

    def edit(rows: pl.DataFrame, segment: Segment) -> pl.DataFrame | None:
        nonlocal left
        is_live = instants(dataset.time) >= segment.live_from
        live = rows.filter(is_live)
        with one_at_a_time:
            edited, in_rows, in_records = corrected(dataset, live, left)
            left = left.filter(pl.repeat(True, left.height, eager=True).scatter(in_records, False))
        if in_rows.is_empty():
            return None
        both = pl.concat([live[in_rows], edited[in_rows]])
        first, last = both.select(first=pl.min(BATCH), last=pl.max(BATCH)).row(0)
        changed.append(BatchTimeRange(first, last, (span := time_span(both, dataset.time))[0], span[1] + 1))
        return pl.concat([rows.filter(~is_live), edited])

    live = catalog.segments.live(store, dataset)
    segments = [[each] for each in live if stored_times.is_between(each.live_from, each.latest).any()]
    rewritten = list(rewrite(store, name, segments, edit))
    unplaced = left if WAS in records else records.join(left, on=identity, how="semi", nulls_equal=True)
    rejected = {batch: _reject(store, dataset, rows) for (batch,), rows in unplaced.group_by(_SENT_IN)}
    with store.transaction():
        for each in rewritten:
            each.save(store)
        if IS_COMPLETION not in records:
            _count(store, dataset, records, rejected)
        _mark_histories(store, dataset, changed)
        catalog.corrections.remove(store, dataset, max(waiting))


def _count(store: Store, dataset: Dataset, records: pl.DataFrame, rejected: dict[int, tuple[str, int]]) -> None:
    for batch, sent in records[_SENT_IN].value_counts().rows():
        file, late = rejected.get(batch, ("", 0))
        catalog.batches.count(store, batch, sent - late, late)
        catalog.datasets.count_accepted(store, dataset, sent - late)
        catalog.deletions.add(store, dataset, 0, sent - late, _REASON)
        if late:
            catalog.rejected_files.add(store, dataset, batch, file, late)
            catalog.log.add(store, dataset.id, f"Batch {batch}: {late:,} rejected: {TOO_LATE}.", "WARNING")


def _mark_histories(store: Store, dataset: Dataset, changed: list[BatchTimeRange]) -> None:
    for table, state in catalog.histories.states(store, dataset).items():
        if loaded := [part for ranges, _ in state.loaded() for part in intersect(changed, *ranges)]:
            start, end = min(each.start for each in loaded), max(each.end for each in loaded)
            stale = Stale(start, end, summarised_until(store, dataset))
            catalog.histories.save(store, dataset, table, state.with_stale(stale))


def _reject(store: Store, dataset: Dataset, rows: pl.DataFrame) -> tuple[str, int]:
    """Only format 1 let a record age while its correction waited."""
    named = pl.DataFrame({name: rows[column.id] for name, column in dataset.columns.items()})
    late = pl.DataFrame({"text": as_json(named)}).with_columns(line=None, kind=None, reason=pl.lit(TOO_LATE))
    sync_folder((path := write_rejected(store, dataset, late)).parent)
    return path.name, rows.height
