"""The tables that users' SQL sees, as views under their own names."""

import glob
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lifecycle_pipeline.model.dtypes import dtype_of, sql_type
from lifecycle_pipeline.model.layout import Column, Table
from lifecycle_pipeline.model.resolved import ARCHIVE, COLLECTED, Dataset, child_name
from lifecycle_pipeline.rollup.operations import shown_columns, table_schema
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import rejected_folder
from lifecycle_pipeline.store.tables.connections import literal, quoted, table_sql
from lifecycle_pipeline.store.tables.rows import between


def table_views(dataset: Dataset, created: Collection[str], live: str) -> dict[str, str]:
    views = {child.name: _select(child, created, live) for child in dataset.children}
    if ARCHIVE in views:
        # So that SQL written for a child reads an archive too.
        views[child_name(1)] = views[ARCHIVE]
    if dataset.rules and dataset.rules[-1].delete:
        before = child_name(len(dataset.rules) - 1)
        views[child_name(len(dataset.rules))] = f"FROM {before} LIMIT 0"
        if before == COLLECTED:
            views[child_name(1)] = f"SELECT *, 0::BIGINT AS _rows FROM {COLLECTED} LIMIT 0"
    for view, scopes in dataset.histories.items():
        selects = [
            f"SELECT {literal(at)} AS scope, * FROM ({_select(table, created, live)})" for at, table in scopes.items()
        ]
        views[f"history_{view}"] = " UNION ALL ".join(selects)
    return views


def _select(table: Table, created: Collection[str], live: str) -> str:
    columns = ", ".join(
        f"{stored} AS {quoted(name)}" for name, stored in shown_columns(table.layout, in_sql=True).items()
    )
    if table.name in created:
        return f"SELECT {columns} FROM {table_sql(table)} WHERE {live}"
    # Creating it would need a disk that can be written.
    typed = ", ".join(f"NULL::{sql_type(dtype)} AS {name}" for name, dtype in table_schema(table.layout).items())
    return f"SELECT {columns} FROM (SELECT {typed}) WHERE false"


def collected_view(dataset: Dataset, segments: list[Segment]) -> str:
    """One scan for each way in which segments are stored, and one for each that has lost its older rows."""
    alike: dict[tuple[str, int | None], list[Segment]] = defaultdict(list)
    for segment in segments:
        alike[segment.columns, segment.live_from if segment.live_rows < segment.rows else None].append(segment)

    def select(stored: dict[str, int | None]) -> str:
        return "SELECT " + ", ".join(f"{_value(c, stored)} AS {quoted(c.name)}" for c in dataset.columns.values())

    selects = [
        f"{select(group[0].stored_columns)} FROM {_scan([segment.folder / segment.file for segment in group])}"
        + ("" if live_from is None else f" WHERE {between(dataset.time, live_from)}")
        for (_, live_from), group in alike.items()
    ]
    return _union(selects or [f"{select({})} WHERE false"])


def _union(selects: list[str]) -> str:
    """As a balanced tree, because a long chain passes DuckDB's limit on depth."""
    half = len(selects) // 2
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})" if half else selects[0]


def _value(column: Column, stored: dict[str, int | None]) -> str:
    value = f"CAST({column.id if column.id in stored else 'NULL'} AS {sql_type(dtype_of(column))})"
    return f"{value} / {10**places}" if (places := stored.get(column.id)) else value


def as_pattern(path: Path) -> str:
    """DuckDB reads * ? and [ in a path as wildcards."""
    return glob.escape(str(path))


def _scan(paths: list[Path], options: str = "") -> str:
    # Widened fields differ in type from file to file. A folder named x=9 must not become a column.
    files = ", ".join(literal(as_pattern(path)) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false, union_by_name = true{options})"


def rejected_view(store: Store, dataset: Dataset) -> tuple[str, list[Path]]:
    """The view, and the files that it reads."""
    found = catalog.rejected_files.listed(store, dataset)
    if not found:
        typed = (
            "NULL::BIGINT AS batch, '' AS source, NULL::BIGINT AS line, '' AS reason, '' AS text, now() AS rejected_at"
        )
        return f"SELECT {typed} WHERE false", []
    paths = [rejected_folder(store, dataset) / each.file for each in found]
    receipts = ", ".join(f"({literal(each.file)}, {each.batch}, {literal(each.source)}, {each.at})" for each in found)
    return (
        "SELECT batch::BIGINT AS batch, source, line, reason, text, make_timestamptz(instant::BIGINT) AS rejected_at "
        f"FROM {_scan(paths, ', filename = true')} "
        f"JOIN (VALUES {receipts}) AS receipts (file, batch, source, instant) ON parse_filename(filename) = file"
    ), paths
