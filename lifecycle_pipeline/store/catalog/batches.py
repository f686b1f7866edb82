"""Each batch's receipt, with those of its posts in `requests`, and in `text_files` how far its file was read."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from lifecycle_pipeline.model.advice import Interface
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange
from lifecycle_pipeline.model.instants import EARLIEST, to_datetime
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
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


class BatchTotals(NamedTuple):
    batches: int
    rows: int
    rejected: int
    who: str


def _where(store: Store, dataset: Dataset, condition: str, *parameters: int | str) -> list[BatchRecord]:
    query = (
        f"SELECT id, source, rows, rejected, earliest, latest, at, who FROM batches WHERE dataset = ? AND {condition}"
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


def with_content(store: Store, dataset: Dataset, content_hash: str) -> BatchRecord | None:
    return next(iter(_where(store, dataset, "content_hash = ?", content_hash)), None)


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


def remove(writer: Writer, batch: int) -> None:
    """With its rejected rows, its marks, and the position that it was read at."""
    writer.execute("DELETE FROM batches WHERE id = ?", batch)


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


def of_same_file(store: Store, batch: int | None) -> frozenset[int]:
    """The batch, and those that took the start of its file."""
    chain = "SELECT ? UNION SELECT continues FROM text_files JOIN chain ON batch = id"
    query = f"WITH RECURSIVE chain (id) AS ({chain}) SELECT id FROM chain WHERE id NOT NULL"
    return frozenset(store.column(query, batch) if batch else ())


def continuing(store: Store, batch: int) -> int:
    """The latest that took the rest of its file, or 0."""
    return int(store.value("SELECT coalesce(max(batch), 0) FROM text_files WHERE continues = ?", batch))


def was_file(store: Store, batch: int) -> bool:
    query = "SELECT 1 FROM row_marks WHERE batch = ?1 UNION SELECT 1 FROM text_files WHERE batch = ?1"
    return bool(store.value(query, batch))
