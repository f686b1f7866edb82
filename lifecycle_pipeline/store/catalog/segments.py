"""The segments of collected, and in `segment_undo` what each held before a commit that can still be taken back."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple, Self

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import segment_folder


@dataclass(frozen=True)
class SegmentFile:
    file: str
    rows: int
    bytes: int
    checksum: str
    columns: str  # JSON: each stored column's id, with its decimal places if it holds packed floats
    indexed: str  # JSON: the ids that rows are clustered by, each with its values if it is text and they are few
    earliest: int
    latest: int
    is_packed: bool | int  # as SQLite gives it: whether clean-up has left it in its smallest form

    @property
    def index(self) -> dict[str, list[str | None] | None]:
        return dict(json.loads(self.indexed))

    @property
    def stored_columns(self) -> dict[str, int | None]:
        return dict(json.loads(self.columns))


class Live(NamedTuple):
    """A segment's live rows are those from a time on."""

    live_from: int
    live_rows: int


@dataclass(frozen=True)
class Segment(SegmentFile):
    id: int
    first_batch: int
    last_batch: int
    live_from: int
    live_rows: int
    trimmed_at: int | None
    folder: Path

    def with_live(self, live: Live) -> Self:
        return replace(self, live_from=live.live_from, live_rows=live.live_rows)

    @property
    def whole(self) -> Self:
        """As if none of its rows had aged or been deleted."""
        return self.with_live(Live(self.earliest, self.rows))


_COLUMNS = ", ".join(field.name for field in fields(Segment)[:-1])
_OWN = "segment IN (SELECT id FROM segments WHERE dataset = ?)"
# One that a commit has cut stays as it is: undo finds its retired rows by its id.
_SMALL = (
    "rows < ? AND bytes < ? AND live_rows = rows AND NOT is_packed AND id NOT IN (SELECT segment FROM segment_undo)"
)


def _where(store: Store, dataset: Dataset, condition: str, *parameters: int | str) -> list[Segment]:
    query = f"SELECT {_COLUMNS} FROM segments WHERE dataset = ? AND ({condition}) ORDER BY live_from, id"
    folder = segment_folder(store, dataset)
    return [Segment(*row, folder=folder) for row in store.rows(query, dataset.id, *parameters)]  # type: ignore[misc]


def listed(store: Store, dataset: Dataset, start: int = EARLIEST, end: int = LATEST) -> list[Segment]:
    """Those whose file overlaps the range, whether its rows are live or retired."""
    return _where(store, dataset, "earliest < ? AND latest >= ?", end, start)


def live(store: Store, dataset: Dataset, start: int = EARLIEST, end: int = LATEST) -> list[Segment]:
    return _where(store, dataset, "live_rows > 0 AND live_from < ? AND latest >= ?", end, start)


def files(store: Store, dataset: Dataset) -> list[Path]:
    folder = segment_folder(store, dataset)
    return [folder / file for file in store.column("SELECT file FROM segments WHERE dataset = ?", dataset.id)]


def with_retired_rows(store: Store, dataset: Dataset) -> list[Segment]:
    return _where(store, dataset, "live_rows < rows")


def with_removed_fields(store: Store, dataset: Dataset) -> list[Segment]:
    """A higher number than the dataset's newest is that of a field which was added since it was loaded."""
    known = {column.id for column in dataset.columns.values()}
    outdated = [
        columns
        for columns in store.column("SELECT DISTINCT columns FROM segments WHERE dataset = ?", dataset.id)
        if any(name[0] == "f" and int(name[1:]) <= dataset.newest_field for name in json.loads(columns).keys() - known)
    ]
    return [segment for columns in outdated for segment in _where(store, dataset, "columns = ?", columns)]


def small_and_alike(store: Store, dataset: Dataset, rows: int, size: int, at_least: int) -> list[Segment]:
    """The smallest below these limits of which there are so many, their rows having the same number of digits."""
    if store.value("SELECT count(*) FROM segments WHERE dataset = ?", dataset.id) < at_least:
        return []
    query = (
        f"SELECT length(rows) FROM segments WHERE dataset = ? AND {_SMALL} GROUP BY 1 HAVING count(*) >= ? ORDER BY 1"
    )
    digits = store.value(query, dataset.id, rows, size, at_least)
    return _where(store, dataset, f"{_SMALL} AND length(rows) = ?", rows, size, digits or 0)


def holding(store: Store, dataset: Dataset) -> Holding:
    rows, size, earliest, latest = store.rows(
        "SELECT total(live_rows), total(1.0 * bytes * live_rows / rows), min(live_from), max(latest) "
        "FROM segments WHERE dataset = ? AND live_rows > 0",
        dataset.id,
    )[0]
    return Holding(int(rows), int(rows), int(size), earliest, latest)


def bytes_per_row(store: Store, dataset: Dataset) -> float:
    return float(store.value("SELECT total(bytes) / total(rows) FROM segments WHERE dataset = ?", dataset.id) or 0)


def add(store: Store, dataset: Dataset, file: SegmentFile, first_batch: int, last_batch: int) -> None:
    batches = {"first_batch": first_batch, "last_batch": last_batch}
    insert(store, "segments", dataset=dataset.id, live_from=file.earliest, live_rows=file.rows, **batches, **vars(file))


def update(writer: Writer, segment: Segment, **values: int | str) -> None:
    changes = ", ".join(f"{name} = ?" for name in values)
    writer.execute(f"UPDATE segments SET {changes} WHERE id = ?", *values.values(), segment.id)


def remove(writer: Writer, segments: Iterable[Segment]) -> None:
    if ids := [segment.id for segment in segments]:
        writer.execute("DELETE FROM segments WHERE id IN (SELECT value FROM json_each(?))", json.dumps(ids))


def undo_steps(store: Store, dataset: Dataset, after: int = 0) -> dict[int, dict[int, Live]]:
    """By a segment's id, and then by each later commit that cut it, oldest first: what it held before."""
    steps: dict[int, dict[int, Live]] = {}
    query = (
        f"SELECT segment, commit_id, live_from, live_rows FROM segment_undo WHERE {_OWN} AND commit_id > ? ORDER BY 2"
    )
    for segment, commit, *before in store.rows(query, dataset.id, after):
        steps.setdefault(segment, {})[commit] = Live(*before)
    return steps


def as_of(store: Store, dataset: Dataset, segments: Iterable[Segment], commit: int = 0) -> list[Segment]:
    """With the rows live that no commit up to this one had retired. By default: that no final commit had."""
    then = {segment: next(iter(steps.values())) for segment, steps in undo_steps(store, dataset, commit).items()}
    return [each.with_live(then[each.id]) if each.id in then else each for each in segments]


def save_undo_step(writer: Writer, segment: Segment, commit: int, before: Live) -> None:
    insert(writer, "segment_undo", "REPLACE", segment=segment.id, commit_id=commit, **before._asdict())


def remove_undo_steps(writer: Writer, dataset: Dataset, commits: Sequence[int] = (), through: int = 0) -> None:
    chosen = "commit_id <= ? OR commit_id IN (SELECT value FROM json_each(?))"
    writer.execute(f"DELETE FROM segment_undo WHERE {_OWN} AND ({chosen})", dataset.id, through, json.dumps(commits))
