"""The files of rows that could not be read."""

from typing import NamedTuple

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store


class RejectedFile(NamedTuple):
    file: str
    rows: int
    header: str
    # Of its batch:
    batch: int
    source: str
    at: int
    earliest: int | None
    latest: int | None


def listed(store: Store, dataset: Dataset, batch: int | None = None) -> list[RejectedFile]:
    found = store.rows(
        "SELECT file, own.rows, header, batch, source, batches.at, earliest, latest "
        "FROM rejected_files AS own JOIN batches ON batches.id = batch "
        "WHERE own.dataset = ?1 AND (?2 IS NULL OR batch = ?2) ORDER BY batch, own.rowid",
        *(dataset.id, batch),
    )
    return [RejectedFile(*row) for row in found]


def is_listed(store: Store, file: str) -> bool:
    return bool(store.value("SELECT 1 FROM rejected_files WHERE file = ?", file))


def oldest(store: Store, dataset: Dataset) -> int | None:
    return next(iter(store.column("SELECT min(at) FROM rejected_files WHERE dataset = ?", dataset.id)), None)


def add(store: Store, dataset: Dataset, batch: int, file: str, rows: int, header: str = "") -> None:
    insert(
        store, "rejected_files", file=file, dataset=dataset.id, batch=batch, rows=rows, at=store.now(), header=header
    )


def replace(writer: Writer, file: str, new_file: str | None, rows: int) -> None:
    if new_file:
        writer.execute("UPDATE rejected_files SET file = ?, rows = ? WHERE file = ?", new_file, rows, file)
    else:
        writer.execute("DELETE FROM rejected_files WHERE file = ?", file)


def succeed(store: Store, file: str, batch: int) -> None:
    """The files of a batch that read this one again take its place, its batch and its age."""
    its_own = "(batch, at) = (SELECT batch, at FROM rejected_files WHERE file = ?)"
    store.execute(f"UPDATE rejected_files SET {its_own} WHERE batch = ?", file, batch)
    replace(store, file, None, 0)


def remove_before(writer: Writer, dataset: Dataset, instant: int) -> None:
    writer.execute("DELETE FROM rejected_files WHERE dataset = ? AND at < ?", dataset.id, instant)
