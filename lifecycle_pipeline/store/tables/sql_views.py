"""The tables that users' SQL sees, as views under their own names."""

import glob
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from lifecycle_pipeline.model.dtypes import dtype_of, sql_type
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import ARCHIVE, COLLECTED, Dataset, child_name
from lifecycle_pipeline.rollup.operations import shown_columns, table_schema
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.paths import rejected_folder
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.tables.connections import literal, quoted, table_sql
from lifecycle_pipeline.store.tables.encoding import encoding_of
from lifecycle_pipeline.store.tables.streams import Stream

# A schema of their own keeps the streams out of SHOW TABLES.
STREAMS = "lifecycle_streams"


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
    encoding, schema = encoding_of(table.layout), table_schema(table.layout)
    rows = f"SELECT {encoding.select(list(schema))} FROM {table_sql(table)} WHERE {live}"
    if table.name not in created:
        # Creating it would need a disk that can be written.
        rows = f"SELECT {', '.join(f'NULL::{sql_type(dtype)} AS {name}' for name, dtype in schema.items())} WHERE false"
    if table.layout.has_steps:
        ids = table.layout.group_ids
        same = " AND ".join(f"own.{name} IS NOT DISTINCT FROM steps.{name}" for name in ids)
        steps = f"{stream_sql(steps_view(table))} AS steps"
        rows = f"SELECT own.*, steps.* EXCLUDE ({', '.join(ids)}) FROM ({rows}) AS own LEFT JOIN {steps} ON {same}"
    return f"SELECT {columns} FROM ({rows})"


def stream_name(view: str) -> str:
    return f"rows of {view}"


def stream_sql(view: str) -> str:
    return f"{STREAMS}.{quoted(stream_name(view))}"


def steps_view(table: Table) -> str:
    """It has the table's results that need other rows than their own."""
    return f"steps of {table.name}"


def collected_rows(dataset: Dataset, segments: list[Segment]) -> tuple[Stream, dict[str, str]]:
    """Under the fields' ids, and with the name of each."""
    columns = {column.id: column for column in (dataset.time, *dataset.columns.values())}

    def frames(names: list[str]) -> Iterator[pl.DataFrame]:
        wanted = [columns[name] for name in names]
        return in_parallel(lambda each: read_segment(each, dataset.time, wanted).plain(wanted).collect(), segments)

    names = {column.id: name for name, column in dataset.columns.items()}
    return Stream({name: dtype_of(column) for name, column in columns.items()}, frames), names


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
