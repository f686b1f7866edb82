"""Putting changed records in the place of the stored ones.

A record keeps its segment and its batch. So no count in the ledger changes, undo is not disturbed, and a load view
takes the record once, as it is at the time of the load.
"""

import polars as pl

from lifecycle_pipeline.actions.collecting.aged_records import identifying, with_all_columns
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.frames import as_json
from lifecycle_pipeline.store.files import sync_folder
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.intake import Intake, intake
from lifecycle_pipeline.store.ledger import (
    Segment,
    SegmentFile,
    live_segments,
    replace_file,
    rows_per_segment,
    segment_folder,
)
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.segments import BATCH, plain_rows, write_segment

TOO_LATE = "a record with these keys and this time has already aged out of collected, and cannot be replaced"
_REASON = "replaced by a changed record with the same keys and time"
_SENT_IN = "_sent_in"


def apply_replacements(store: Store, dataset: Dataset) -> None:
    """Under the work lock, after recovery."""
    while waiting := _oldest_waiting(store, dataset):
        with intake(store, dataset) as files:
            _apply(store, dataset, files, max(waiting), pl.concat(waiting.values()))


def _oldest_waiting(store: Store, dataset: Dataset) -> dict[int, pl.DataFrame]:
    waiting, rows, columns = {}, 0, list(dataset.columns.values())
    for number, batch in store.rows("SELECT id, batch FROM replacements WHERE dataset = ? ORDER BY id", dataset.id):
        records = pl.read_parquet(store.value("SELECT records FROM replacements WHERE id = ?", number))
        sent_in = pl.lit(batch, pl.Int64).alias(_SENT_IN)
        waiting[number] = with_all_columns(records, columns).select(*(column.id for column in columns), sent_in)
        if (rows := rows + records.height) >= rows_per_segment(dataset):
            break
    return waiting


def _apply(store: Store, dataset: Dataset, files: Intake, through: int, records: pl.DataFrame) -> None:
    identity, time = [column.id for column in identifying(dataset)], instants(dataset.time)
    newest = records.unique(identity, keep="last").drop(_SENT_IN)
    rewritten, unplaced = [], records
    earliest, latest = time_span(records, dataset.time)
    for segment in live_segments(store, dataset, earliest, latest + 1):
        within = newest.filter(time.is_between(segment.live_from, segment.latest))
        if within.height and (done := _rewrite(store, dataset, segment, within)):
            rewritten.append(replace_file(segment, done[0]))
            unplaced = unplaced.join(done[1], on=identity, how="anti", nulls_equal=True)
    if rewritten:
        sync_folder(segment_folder(store, dataset))
    rejected = {batch: files.reject(_as_rejected(dataset, rows)) for (batch,), rows in unplaced.group_by(_SENT_IN)}
    files.sync()
    replaced = records.height - unplaced.height
    with store.transaction():
        for statement in rewritten:
            store.execute(*statement)
        for batch, sent in records[_SENT_IN].value_counts().rows():
            late = sum(rejected.get(batch, {}).values())
            store.execute(
                "UPDATE batches SET rows = rows + ?, rejected = rejected + ? WHERE id = ?", sent - late, late, batch
            )
            for name in rejected.get(batch, ()):
                listing = "INSERT INTO rejected_files (file, dataset, batch, rows, at) VALUES (?, ?, ?, ?, ?)"
                store.execute(listing, name, dataset.id, batch, late, store.now())
                log(store, dataset.id, f"Batch {batch}: {late:,} rejected: {TOO_LATE}.", "WARNING")
        if replaced:
            store.execute("UPDATE datasets SET accepted = accepted + ? WHERE id = ?", replaced, dataset.id)
            deletion = "INSERT INTO deletions (dataset, commit_id, reason, rows) VALUES (?, 0, ?, ?)"
            store.execute(deletion, dataset.id, _REASON, replaced)
        store.execute("DELETE FROM replacements WHERE dataset = ? AND id <= ?", dataset.id, through)
        files.unlisted.clear()


def _rewrite(
    store: Store, dataset: Dataset, segment: Segment, records: pl.DataFrame
) -> tuple[SegmentFile, pl.DataFrame] | None:
    """The segment's new file and the identities that it replaced, if it holds any of these records."""
    folder, identity = segment_folder(store, dataset), [column.id for column in identifying(dataset)]
    rows = plain_rows(folder, dataset, segment)
    places = rows.select(*identity, *([BATCH] if BATCH in rows.columns else []))
    if (placed := places.join(records, on=identity, nulls_equal=True)).is_empty():
        return None
    kept = rows.join(records, on=identity, how="anti", nulls_equal=True, maintain_order="left")
    assert kept.height + placed.height == segment.rows
    return write_segment(folder, dataset, pl.concat([kept, placed[rows.columns]], rechunk=True)), placed[identity]


def _as_rejected(dataset: Dataset, rows: pl.DataFrame) -> pl.DataFrame:
    named = rows.drop(_SENT_IN).rename({column.id: name for name, column in dataset.columns.items()})
    return pl.DataFrame({"text": as_json(named)}).with_columns(line=None, reason=pl.lit(TOO_LATE))
