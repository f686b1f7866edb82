"""Each batch's receipt, with those of its posts in `requests`, and in `text_files` how far its file was read."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from lifecycle_pipeline.model.advice import Interface
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange
from lifecycle_pipeline.model.instants import EARLIEST, to_datetime
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import positions
from lifecycle_pipeline.store.catalog.writer import Writer, insert, store_of
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class BatchRecord:
    dataset: str
    batch: int
    source: str
    rows: int
    rejected: int
    earliest: datetime | None
    latest: datetime | None
    collected_at: datetime
    who: str


class Receipt(NamedTuple):
    """The schema explains each."""

    id: int
    source: str
    earliest: int | None
    latest: int | None
    was_judged: bool
    modified: int | None
    is_erased_from: bool
    was_overruled: bool


class BatchTotals(NamedTuple):
    batches: int
    rows: int
    rejected: int
    who: str


def _where(store: Store, dataset: Dataset, condition: str, *parameters: int | str) -> list[BatchRecord]:
    query = (
        f"SELECT id, source, rows, rejected, earliest, latest, at, who FROM batches "
        f"WHERE dataset = ? AND NOT is_retracted AND {condition}"
    )
    records = []
    for batch, source, rows, rejected, *ends, at, who in store.rows(query, dataset.id, *parameters):
        earliest, latest = (None if end is None else to_datetime(end) for end in ends)
        records.append(BatchRecord(dataset.name, batch, source, rows, rejected, earliest, latest, to_datetime(at), who))
    return records


def newest(store: Store, dataset: Dataset, count: int | None) -> list[BatchRecord]:
    return _where(store, dataset, "true ORDER BY id DESC LIMIT ?", -1 if count is None else count)


def numbered(store: Store, dataset: Dataset, batch: int) -> BatchRecord | None:
    return next(iter(_where(store, dataset, "id = ?", batch)), None) if 0 < batch < 2**63 else None


def _receipts(store: Store, condition: str, *parameters: int | str) -> list[Receipt]:
    return [
        Receipt(*row)
        for row in store.rows(f"SELECT {', '.join(Receipt._fields)} FROM batches WHERE {condition}", *parameters)
    ]


def receipt(store: Store, batch: int) -> Receipt:
    return _receipts(store, "id = ?", batch)[0]


def with_content(store: Store, dataset: Dataset, content_hash: str) -> Receipt | None:
    return next(iter(_receipts(store, "dataset = ? AND content_hash = ?", dataset.id, content_hash)), None)


def of_same_file(store: Store, batch: int) -> list[Receipt]:
    """The batch, and those that took the start of its file."""
    chain = "SELECT ? UNION SELECT continues FROM text_files JOIN chain ON batch = id"
    return _receipts(store, f"id IN (WITH RECURSIVE chain (id) AS ({chain}) SELECT id FROM chain)", batch)


def field_sets(store: Store, dataset: Dataset, first: int, last: int) -> dict[int, int]:
    """By each batch in the range."""
    query = "SELECT id, field_set FROM batches WHERE id BETWEEN ? AND ? AND +dataset = ? AND field_set NOT NULL"
    return store.mapping(query, first, last, dataset.id)


def retracted(store: Store, dataset: Dataset, earliest: int, latest: int) -> list[int]:
    query = "SELECT id FROM batches WHERE dataset = ? AND latest >= ? AND earliest <= ? AND is_retracted"
    return store.column(query, dataset.id, earliest, latest)


def one_ends_at(store: Store, dataset: Dataset, instant: int) -> bool:
    return bool(store.value("SELECT 1 FROM batches WHERE dataset = ? AND latest = ? LIMIT 1", dataset.id, instant))


def since(store: Store, dataset: Dataset, batch: int, *, but: int) -> tuple[int, bool]:
    """The store's last batch, and whether the dataset has one after `batch`, other than `but`."""
    others = "SELECT 1 FROM batches WHERE id > ? AND id != ? AND +dataset = ?"
    [(last, has_others)] = store.rows(f"SELECT max(id), EXISTS ({others}) FROM batches", batch, but, dataset.id)
    return last or 0, bool(has_others)


def has_later_from(store: Store, dataset: Dataset, earlier: Receipt) -> bool:
    """Whether another has come under the same name since."""
    query = "SELECT 1 FROM batches WHERE id > ? AND +dataset = ? AND source = ? LIMIT 1"
    return bool(store.value(query, earlier.id, dataset.id, earlier.source))


def other_spans(store: Store, dataset: Dataset, batch: int, earliest: int, latest: int) -> list[tuple[int, int]]:
    """Of the other batches that have rows in the range."""
    query = (
        "SELECT DISTINCT earliest, latest FROM batches WHERE dataset = ? AND latest >= ? AND earliest <= ? AND id != ?"
    )
    return [(first, last) for first, last in store.rows(query, dataset.id, earliest, latest, batch)]


def content_hashes(store: Store, dataset: Dataset, prefix: str) -> list[str]:
    query = "SELECT content_hash FROM batches WHERE dataset = ?1 AND content_hash BETWEEN ?2 AND ?2 || x'7f'"
    return store.column(query, dataset.id, prefix)


def last_id(store: Store, dataset: Dataset | None = None) -> int:
    """Of one dataset or of all. 0 without any."""
    own = f"WHERE dataset = {dataset.id}" if dataset else ""
    return int(store.value(f"SELECT coalesce(max(id), 0) FROM batches {own}"))


def latest_row(store: Store, dataset: Dataset) -> int:
    return int(store.value("SELECT coalesce(max(latest), ?) FROM batches WHERE dataset = ?", EARLIEST, dataset.id))


def last_arrival(store: Store, dataset: Dataset) -> int | None:
    query = "SELECT at FROM batches WHERE dataset = ? AND rows > 0 ORDER BY at DESC LIMIT 1"
    return next(iter(store.column(query, dataset.id)), None)


def may_have_rows(store: Store, dataset: Dataset, rows: BatchTimeRange) -> bool:
    query = "SELECT 1 FROM batches WHERE id BETWEEN ? AND ? AND latest >= ? AND earliest < ? AND +dataset = ? LIMIT 1"
    return bool(store.value(query, *rows, dataset.id))


def totals_after(store: Store, dataset: Dataset, batch: int, *, but: Interface) -> BatchTotals:
    # `+dataset` makes SQLite go by the few new ids, not by the dataset's whole history.
    totals = "count(*), sum(rows), sum(rejected), group_concat(DISTINCT who)"
    query = f"SELECT {totals} FROM batches WHERE +dataset = ? AND id > ? AND interface != ?"
    return BatchTotals(*store.rows(query, dataset.id, batch, but)[0])


def add(store: Store, dataset: Dataset, **receipt: str | int | None) -> int:
    arrival = {"at": store.now(), "who": store.who, "interface": store.interface}
    return insert(store, "batches", dataset=dataset.id, **arrival, **receipt)


def count(store: Store, batch: int, rows: int, rejected: int) -> None:
    store.execute("UPDATE batches SET rows = rows + ?, rejected = rejected + ? WHERE id = ?", rows, rejected, batch)


def set_span(store: Store, batch: int, earliest: int, latest: int) -> None:
    store.execute("UPDATE batches SET earliest = ?, latest = ? WHERE id = ?", earliest, latest, batch)


def lapse(store: Store, batch: int) -> None:
    """Its content has been accepted anew."""
    store.execute("UPDATE batches SET content_hash = 'lapsed ' || id WHERE id = ?", batch)


def mark_overruled(store: Store, batch: int) -> None:
    store.execute("UPDATE batches SET was_overruled = true WHERE id = ?", batch)


def has_overruled_after(store: Store, dataset: Dataset, batch: int) -> bool:
    query = "SELECT 1 FROM batches WHERE id > ? AND +dataset = ? AND was_overruled LIMIT 1"
    return bool(store.value(query, batch, dataset.id))


def mark_erased_from(writer: Writer, dataset: Dataset, start: int, end: int) -> None:
    chosen = "dataset = ? AND (latest IS NULL OR latest >= ? AND earliest < ?)"
    writer.execute(f"UPDATE batches SET is_erased_from = true WHERE {chosen}", dataset.id, start, end)


def retract(writer: Writer, batch: int, *, has_rows_left: bool) -> None:
    """With its rejected rows, and the position that it was read at."""
    columns = "id, dataset, source, earliest, latest, at, who, field_set"
    [row] = store_of(writer).rows(f"SELECT {columns} FROM batches WHERE id = ?", batch)
    # The statistics follow this change, and not a deletion.
    writer.execute("UPDATE batches SET rows = 0, rejected = 0 WHERE id = ?", batch)
    writer.execute("DELETE FROM batches WHERE id = ?", batch)
    if has_rows_left:
        insert(writer, "batches", **dict(row), content_hash=f"lapsed {batch}", rows=0, rejected=0, is_retracted=True)


def prunable(store: Store, dataset: Dataset, deleted_until: int, arrived_before: int, empty_before: int) -> list[int]:
    """Those whose rows have all been deleted and left the disk, and that nothing refers to. The newest always stays."""
    return store.column(
        "SELECT id FROM (SELECT id FROM batches WHERE dataset = ?1 AND latest < ?2 AND at < ?3 "
        "UNION ALL SELECT id FROM batches WHERE dataset = ?1 AND latest IS NULL AND +at < ?4) AS own "
        "WHERE id < (SELECT id FROM batches WHERE dataset = ?1 ORDER BY at DESC, id DESC LIMIT 1) "
        "AND NOT EXISTS (SELECT 1 FROM positions WHERE batch = own.id) "
        "AND NOT EXISTS (SELECT 1 FROM rejected_files WHERE batch = own.id) "
        "AND NOT EXISTS (SELECT 1 FROM corrections WHERE batch = own.id) "
        "AND NOT EXISTS (SELECT 1 FROM segments WHERE dataset = ?1 AND earliest < ?2 "
        "AND own.id BETWEEN first_batch AND last_batch)",
        *(dataset.id, deleted_until, arrived_before, empty_before),
    )


def remove(store: Store, batches: Sequence[int]) -> None:
    positions.outlast(store, batches)
    store.execute("DELETE FROM batches WHERE id IN (SELECT value FROM json_each(?))", json.dumps(batches))


def add_posts(store: Store, dataset: Dataset, batch: int, content_hashes: Iterable[str]) -> None:
    receipts = [(dataset.id, each, batch) for each in content_hashes]
    store.catalog.executemany("INSERT INTO requests (dataset, content_hash, batch) VALUES (?, ?, ?)", receipts)


def of_post(store: Store, dataset: Dataset, content_hash: str) -> int | None:
    where = "WHERE dataset = ?1 AND content_hash = ?2"
    query = f"SELECT batch FROM requests {where} UNION ALL SELECT id FROM batches {where}"
    return next(iter(store.column(query, dataset.id, content_hash)), None)


def add_text_file(store: Store, batch: int, head: str, size: int, continues: int | None) -> None:
    insert(store, "text_files", batch=batch, head=head, size=size, continues=continues)


def text_file_sizes(store: Store, head: str) -> list[int]:
    return store.column("SELECT DISTINCT size FROM text_files WHERE head = ?", head)


def continuing(store: Store, batch: int) -> int:
    """The latest that took the rest of its file, or 0."""
    return int(store.value("SELECT coalesce(max(batch), 0) FROM text_files WHERE batch > ?1 AND continues = ?1", batch))
