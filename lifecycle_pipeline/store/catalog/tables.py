"""The tables of data.duckdb: their layouts and counts. Nothing here opens that file."""

from functools import cache, lru_cache

from pydantic import TypeAdapter

from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import Layout, Table
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset
from lifecycle_pipeline.store.catalog import segments
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import database_path


@cache
def _layouts() -> TypeAdapter[Layout]:
    return TypeAdapter(Layout)


@lru_cache(maxsize=256)
def _layout_from(text: str) -> Layout:
    return _layouts().validate_json(text)


def stored(store: Store, dataset: Dataset) -> dict[str, Table]:
    """As they were last written, which a changed definition may have left behind."""
    found = store.rows("SELECT name, layout FROM tables WHERE dataset = ? ORDER BY name", dataset.id)
    return {name: Table(name, _layout_from(layout)) for name, layout in found}


def are_in_shape(store: Store, dataset: Dataset) -> bool:
    """Whether all stored tables are as the definition has them. Others may not exist yet."""
    return set(stored(store, dataset).values()) <= set(dataset.tables)


def inventory(store: Store, dataset: Dataset) -> dict[str, Holding]:
    """Collected, then each table that exists. A table's bytes are its share of data.duckdb, by cells."""
    with store.transaction(read_only=True):
        holdings = {COLLECTED: segments.holding(store, dataset)}
        query = "SELECT name, rows, raw_rows, cells, earliest, latest FROM tables WHERE dataset = ?"
        tables = store.rows(query, dataset.id)
    path, all_cells = database_path(store, dataset.name), sum(table["cells"] for table in tables)
    file_size = path.stat().st_size if all_cells and path.exists() else 0
    for name, rows, raw_rows, cells, earliest, latest in tables:
        holdings[name] = Holding(rows, raw_rows, file_size * cells // all_cells if rows else 0, earliest, latest)
    return holdings


def newest_buckets(store: Store, dataset: Dataset) -> dict[str, int]:
    return store.mapping("SELECT name, latest FROM tables WHERE dataset = ? AND latest NOT NULL", dataset.id)


def cells(store: Store, dataset: Dataset) -> float:
    return float(store.value("SELECT total(cells) FROM tables WHERE dataset = ?", dataset.id))


def add(writer: Writer, dataset: Dataset, table: Table, held: Holding) -> None:
    layout, counts = table.layout, {name: getattr(held, name) for name in ("rows", "raw_rows", "earliest", "latest")}
    text, width = _layouts().dump_json(layout).decode(), len(layout.group_ids) + len(layout.results)
    insert(writer, "tables", dataset=dataset.id, name=table.name, layout=text, cells=held.rows * width, **counts)


def remove(writer: Writer, dataset: Dataset, name: str) -> None:
    writer.execute("DELETE FROM tables WHERE dataset = ? AND name = ?", dataset.id, name)
