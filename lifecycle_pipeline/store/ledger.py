"""What the catalog knows of stored rows. Nothing here opens a segment or data.duckdb."""

import json
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Column, Layout, Table
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.store.home import Store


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

    @property
    def index(self) -> dict[str, list[str | None] | None]:
        index: dict[str, list[str | None] | None] = json.loads(self.indexed)
        return index

    @property
    def stored_columns(self) -> dict[str, int | None]:
        stored: dict[str, int | None] = json.loads(self.columns)
        return stored


@dataclass(frozen=True)
class Segment(SegmentFile):
    id: int
    first_batch: int
    last_batch: int
    live_from: int
    live_rows: int
    trimmed_at: int | None


_CELLS_PER_SEGMENT = 7_000_000
_FILE_COLUMNS = [field.name for field in fields(SegmentFile)]
_SEGMENT_COLUMNS = ", ".join(field.name for field in fields(Segment))


def rows_per_segment(dataset: Dataset) -> int:
    keys = dataset.layout("all").keys
    # Free text takes the room of several numbers.
    width = sum(8 if column.type == "text" and column not in keys else 1 for column in dataset.columns.values())
    return max(10_000, min(600_000, _CELLS_PER_SEGMENT // width))


def segment_folder(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "collected"


def database_path(store: Store, dataset: Dataset) -> Path:
    return store.folder_of(dataset.name) / "data.duckdb"


def segments_where(store: Store, dataset: Dataset, condition: str = "true", *parameters: int) -> list[Segment]:
    query = f"SELECT {_SEGMENT_COLUMNS} FROM segments WHERE dataset = ? AND ({condition}) ORDER BY live_from, id"
    return [Segment(*row) for row in store.rows(query, dataset.id, *parameters)]


def live_segments(store: Store, dataset: Dataset, start: int = EARLIEST, end: int = LATEST) -> list[Segment]:
    return segments_where(store, dataset, "live_rows > 0 AND live_from < ? AND latest >= ?", end, start)


def restorable_segments(store: Store, dataset: Dataset, condition: str = "true") -> list[Segment]:
    """Every segment, live as it was at the last final commit: what taking back all later ones would give."""
    columns = _SEGMENT_COLUMNS
    for name in ("live_from", "live_rows"):
        oldest = f"SELECT {name} FROM cuts WHERE segment = segments.id ORDER BY commit_id LIMIT 1"
        columns = columns.replace(name, f"coalesce(({oldest}), {name})")
    query = f"SELECT {columns} FROM segments WHERE dataset = ? AND ({condition})"
    return [Segment(*row) for row in store.rows(query, dataset.id)]


def add_segment(store: Store, dataset: Dataset, file: SegmentFile, first_batch: int, last_batch: int) -> int:
    values = [dataset.id, *(getattr(file, name) for name in _FILE_COLUMNS), first_batch, last_batch]
    return store.execute(
        f"INSERT INTO segments (dataset, {', '.join(_FILE_COLUMNS)}, first_batch, last_batch, live_from, live_rows) "
        f"VALUES ({'?, ' * len(values)}?, ?)",
        *values,
        *(file.earliest, file.rows),
    )


def replace_file(segment: Segment, file: SegmentFile) -> tuple[str, *tuple[str | int, ...]]:
    """The statement that gives a segment another file, for `Store.execute` or `Commit.record`."""
    assignments = ", ".join(f"{name} = ?" for name in _FILE_COLUMNS)
    values: list[str | int] = [*(getattr(file, name) for name in _FILE_COLUMNS), segment.id]
    return (f"UPDATE segments SET {assignments} WHERE id = ?", *values)


def inventory(store: Store, dataset: Dataset) -> dict[str, Holding]:
    """Collected, then each table that exists. A table's bytes are its share of data.duckdb, by cells."""
    with store.transaction(read_only=True):
        rows, size, earliest, latest = store.rows(
            "SELECT total(live_rows), total(1.0 * bytes * live_rows / rows), min(live_from), max(latest) "
            "FROM segments WHERE dataset = ? AND live_rows > 0",
            dataset.id,
        )[0]
        tables = store.rows(
            "SELECT name, rows, raw_rows, cells, earliest, latest FROM tables WHERE dataset = ?", dataset.id
        )
    holdings = {COLLECTED: Holding(int(rows), int(rows), int(size), earliest, latest)}
    path, all_cells = database_path(store, dataset), sum(table["cells"] for table in tables)
    file_size = path.stat().st_size if all_cells and path.exists() else 0
    for name, rows, raw_rows, cells, earliest, latest in tables:
        holdings[name] = Holding(rows, raw_rows, file_size * cells // all_cells if rows else 0, earliest, latest)
    return holdings


def accepted_rows(store: Store, dataset: Dataset) -> int:
    return int(store.value("SELECT accepted FROM datasets WHERE id = ?", dataset.id))


def deleted_rows(store: Store, dataset: Dataset) -> int:
    return int(store.value("SELECT coalesce(sum(rows), 0) FROM deletions WHERE dataset = ?", dataset.id))


@cache
def _layouts() -> TypeAdapter[Layout]:
    return TypeAdapter(Layout)


def layout_text(layout: Layout) -> str:
    return _layouts().dump_json(layout).decode()


@lru_cache(maxsize=256)
def _layout_from(text: str) -> Layout:
    return _layouts().validate_json(text)


def stored_tables(store: Store, dataset: Dataset) -> dict[str, Table]:
    """The tables as they were last written, which a changed definition may have left behind."""
    found = store.rows("SELECT name, layout FROM tables WHERE dataset = ? ORDER BY name", dataset.id)
    return {name: Table(name, _layout_from(layout)) for name, layout in found}


def last_commit(store: Store, dataset: Dataset) -> int:
    """The newest that the catalog knows of, or 0."""
    commit: int = store.value("SELECT last_commit FROM datasets WHERE id = ?", dataset.id)
    return commit


def lost_until(store: Store, dataset: Dataset, key: Column) -> int | None:
    """Summaries before this time may have been made without the key. None if all have it."""
    query = "SELECT max(until) FROM lost_keys WHERE dataset = ? AND field = ?"
    until: int | None = store.value(query, dataset.id, key.id)
    return until
