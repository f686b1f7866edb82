"""Putting changed records in the place of the stored ones.

A record keeps its segment and its batch. So no count in the ledger changes, undo is not disturbed, and a load view
takes the record once, as it is at the time of the load.
"""

import polars as pl

from lifecycle_pipeline.model.batch_ranges import BatchTimeRange, intersect
from lifecycle_pipeline.model.dtypes import instants, time_span, with_all_columns
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.frames import as_json
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.rejected import write_rejected
from lifecycle_pipeline.store.segments.files import BATCH
from lifecycle_pipeline.store.segments.rewrite import rewrite

TOO_LATE = "a record with these keys and this time has already aged out of collected, and cannot be replaced"
_REASON = "replaced by a changed record with the same keys and time"
_SENT_IN = "_sent_in"


def apply_corrections(store: Store, dataset: Dataset) -> None:
    """In a changing session. Those that arrive meanwhile wait for the next, so that a stream of them cannot hold it."""
    waiting: dict[int, pl.DataFrame] = {}
    for number, batch, records in catalog.corrections.waiting(store, dataset):
        waiting[number] = pl.read_parquet(records).with_columns(pl.lit(batch, pl.Int64).alias(_SENT_IN))
        if sum(map(len, waiting.values())) >= dataset.rows_per_segment:
            _apply(store, dataset.name, waiting)
            waiting = {}
    if waiting:
        _apply(store, dataset.name, waiting)


def _apply(store: Store, name: str, waiting: dict[int, pl.DataFrame]) -> None:
    # Loaded after the records were read, so it has every field that they have.
    dataset = catalog.definitions.load_dataset(store, name)
    columns, time = list(dataset.columns.values()), instants(dataset.time)
    records = pl.concat(
        with_all_columns(each, columns).select(*(c.id for c in columns), _SENT_IN) for each in waiting.values()
    )
    identity, placed = [column.id for column in (*dataset.identity, dataset.time)], list[pl.DataFrame]()
    newest = records.unique(identity, keep="last").drop(_SENT_IN)

    keys, regrouped = [key.id for key in dataset.layout("all").keys], list[BatchTimeRange]()

    def within(segment: Segment) -> pl.DataFrame:
        return newest.filter(time.is_between(segment.live_from, segment.latest))

    def corrected(rows: pl.DataFrame, segment: Segment) -> pl.DataFrame | None:
        if (found := rows.select(*identity, BATCH).join(within(segment), on=identity, nulls_equal=True)).is_empty():
            return None
        placed.append(found[identity])
        if found.join(rows, on=[*{*identity, *keys}], how="anti", nulls_equal=True).height:
            regrouped.append(BatchTimeRange(last_batch=segment.last_batch, end=time_span(found, dataset.time)[1] + 1))
        kept = rows.join(found, on=identity, how="anti", nulls_equal=True, maintain_order="left")
        return pl.concat([kept, found], how="diagonal")

    earliest, latest = time_span(records, dataset.time)
    segments = [[each] for each in catalog.segments.live(store, dataset, earliest, latest + 1) if within(each).height]
    rewritten = list(rewrite(store, name, segments, corrected))
    unplaced = records.join(pl.concat([records[identity].clear(), *placed]), on=identity, how="anti", nulls_equal=True)
    rejected = {batch: _reject(store, dataset, rows) for (batch,), rows in unplaced.group_by(_SENT_IN)}
    with store.transaction():
        for each in rewritten:
            each.save(store)
        for batch, sent in records[_SENT_IN].value_counts().rows():
            file, late = rejected.get(batch, ("", 0))
            catalog.batches.count(store, batch, sent - late, late)
            if late:
                catalog.rejected_files.add(store, dataset, batch, file, late)
                catalog.log.add(store, dataset.id, f"Batch {batch}: {late:,} rejected: {TOO_LATE}.", "WARNING")
        if replaced := records.height - unplaced.height:
            catalog.datasets.count_accepted(store, dataset, replaced)
            catalog.deletions.add(store, dataset, 0, replaced, _REASON)
            _doubt_histories(store, dataset, regrouped)
        catalog.corrections.remove(store, dataset, max(waiting))


def _doubt_histories(store: Store, dataset: Dataset, regrouped: list[BatchTimeRange]) -> None:
    """For records that were loaded under one value of a key, and have another now."""
    for table, state in catalog.histories.states(store, dataset).items() if regrouped else ():
        loaded = [part for ranges, _ in state.loaded() for part in intersect(ranges, *regrouped)]
        catalog.histories.save(store, dataset, table, state.doubting(*loaded))


def _reject(store: Store, dataset: Dataset, rows: pl.DataFrame) -> tuple[str, int]:
    """Only format 1 let a record age while its correction waited."""
    named = rows.drop(_SENT_IN).rename({column.id: name for name, column in dataset.columns.items()})
    late = pl.DataFrame({"text": as_json(named)}).with_columns(line=None, kind=None, reason=pl.lit(TOO_LATE))
    sync_folder((path := write_rejected(store, dataset, late)).parent)
    return path.name, rows.height
