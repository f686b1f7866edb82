"""data.duckdb: opening it, and reading the children and history tables.

Rows are never overwritten. `_born` and `_died` hold the commits between which a row counts, so a reader can keep to
one moment without a lock, and a commit can be taken back until it is final.

Each commit also stores the statements that bring the catalog up to date. They run right after it or, if the process
dies in between, when the file is next opened. So a move is the one DuckDB transaction.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import duckdb
import polars as pl

from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, SPAN_END, Layout, Table
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.rollup.operations import state_schema, states_of
from lifecycle_pipeline.rollup.states import Count
from lifecycle_pipeline.rollup.summaries import with_results
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import drawing_on_reserve, if_writable
from lifecycle_pipeline.store.files import make_folder, sync_folder
from lifecycle_pipeline.store.home import FORMAT_VERSION, Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.paths import database_path
from lifecycle_pipeline.store.tables.connections import borrowed, connect, literal, registered, table_sql, to_frame
from lifecycle_pipeline.store.tables.encoding import NARROW_DIGITS, encoding_of
from lifecycle_pipeline.store.tables.rows import Rows, live_at

READ_ONLY = "(READ_ONLY)"
NO_COMMIT_YET = f"CREATE TABLE data.last_commit AS SELECT 0 AS id, '[]' AS statements, {FORMAT_VERSION} AS format"
# With DuckDB's usual 256 kB, a small dataset would take more room aged than raw.
BLOCK_BYTES = (16_384, 32_768, 65_536)
_FEW_CELLS = 200_000
_MANY_RESULTS = 150


def row_group_rows(dataset: Dataset, *, is_packed: bool = False) -> int:
    """Smaller than usual: a commit rewrites less, and a large one spreads over the cores and bypasses the log."""
    is_wide = any(len(table.layout.results) >= _MANY_RESULTS for table in dataset.tables)
    return (4096 if is_wide else 30720) * (4 if is_packed else 1)


def first_block_bytes(store: Store, dataset: Dataset) -> int:
    """Clean-up chooses again."""
    is_small = catalog.datasets.state(store, dataset).accepted * len(dataset.columns) < _FEW_CELLS
    return BLOCK_BYTES[0 if is_small else -1]


@dataclass
class Database:
    store: Store
    dataset: Dataset
    connection: duckdb.DuckDBPyConnection
    as_of: int | None = None  # the commit whose rows count as live, if it is not the last

    def frame(self, sql: str) -> pl.DataFrame:
        return to_frame(self.connection.sql(sql))

    def row(self, sql: str) -> tuple[Any, ...]:
        return self.connection.execute(sql).fetchall()[0]

    def read(self, table: Table, rows: Rows, columns: Iterable[str] = (), *, distinct: bool = False) -> pl.DataFrame:
        """By default, the keys and states."""
        chosen = "DISTINCT " * distinct + encoding_of(table.layout).select(list(columns or state_schema(table.layout)))
        with rows.in_table(self, table) as condition:
            return self.frame(f"SELECT {chosen} FROM {table_sql(table)} WHERE {condition}")

    def create(self, table: Table) -> None:
        columns = ", ".join(f"{name} {each.sql_type}" for name, each in encoding_of(table.layout).stored.items())
        self.connection.execute(f"CREATE TABLE {table_sql(table)} ({columns}, _born INTEGER, _died INTEGER)")

    def insert(self, table: Table, states: pl.DataFrame, commit: int | None = None) -> None:
        """Without a commit, the states have the columns `_born` and `_died`."""
        born = "" if commit is None else f", {commit} AS _born"
        states, encoding = with_results(states, table.layout), encoding_of(table.layout)
        self._widen_for(table, states)
        encoded = [name if each.encoded is None else each.encoded.alias(name) for name, each in encoding.stored.items()]
        with registered(self.connection, "incoming", states.select(*encoded, *["_born", "_died"] * (commit is None))):
            self.connection.execute(f"INSERT INTO {table_sql(table)} BY NAME SELECT *{born} FROM incoming")

    def _widen_for(self, table: Table, states: pl.DataFrame) -> None:
        for name, scale in encoding_of(table.layout).decimals.items():
            digits = states[name].to_physical()
            if max(abs(cast(int, end or 0)) for end in (digits.min(), digits.max())) >= 10**NARROW_DIGITS:
                [kind] = self.row(f"SELECT column_type FROM (DESCRIBE {table_sql(table)}) WHERE column_name = '{name}'")
                if kind != (wide := f"DECIMAL(38,{scale})"):
                    self.connection.execute(f"ALTER TABLE {table_sql(table)} ALTER {name} TYPE {wide}")

    def count(self, table: Table, rows: Rows) -> Holding:
        with rows.in_table(self, table) as condition:
            return self.count_where(table, condition)

    def count_where(self, table: Table, condition: str) -> Holding:
        time = encoding_of(table.layout).instant
        rows, raw_rows, earliest, latest = self.row(
            f"SELECT count(*), coalesce(sum({ROWS}), 0), min({time}), max({time}) "
            f"FROM {table_sql(table)} WHERE {condition}"
        )
        return Holding(rows, raw_rows, 0, earliest, latest)

    def newest_row(self, table: Table, rows: Rows) -> int:
        """The latest raw time that these summaries stand for."""
        encoding = encoding_of(table.layout)
        newest = f"coalesce(max({encoding.instant} + {encoding.decoded[SPAN_END]}), {EARLIEST})"
        with rows.in_table(self, table) as condition:
            return int(self.row(f"SELECT {newest} FROM {table_sql(table)} WHERE {condition}")[0])

    def slices(self, table: Table, rows: Rows, cells: int = 8_000_000) -> list[Rows]:
        """The rows by ranges of time, oldest first, that each hold about so many cells."""
        described = self.connection.execute(f"DESCRIBE {table_sql(table)}").fetchall()
        sketches = [f" + coalesce(sum(len({name})), 0)" for name, kind, *_ in described if kind.endswith("[]")]
        size = f"count(*) * {len(described)}{''.join(sketches)}"
        with rows.in_table(self, table) as condition:
            buckets = f"SELECT {encoding_of(table.layout).instant} AS bucket, {size} AS size FROM {table_sql(table)}"
            buckets += f" WHERE {condition} GROUP BY ALL"
            numbered = f"SELECT bucket, sum(size) OVER (ORDER BY bucket) // {cells} AS slice FROM ({buckets})"
            bounds = f"SELECT min(bucket), max(bucket) + 1 FROM ({numbered}) GROUP BY slice ORDER BY 1"
            return [rows.between(start, end) for start, end in self.connection.execute(bounds).fetchall()]

    def buckets(self, table: Table) -> pl.DataFrame:
        """Each with its `rows`, and a `version` that rises whenever one of them is written."""
        time = encoding_of(table.layout).select([table.layout.time.id])
        figures = f"sum({ROWS})::BIGINT AS rows, max(_born) AS version"
        return self.frame(f"SELECT {time}, {figures} FROM {table_sql(table)} WHERE {live_at(self.as_of)} GROUP BY ALL")

    def lacking_states(self, table: Table, wanted: Layout) -> Holding:
        """The rows that aged while the table dropped a field that it keeps now."""
        states = states_of(replace(wanted, has_span=False))
        lost = [f"({each.name} IS NULL AND {Count(each.column).name} IS DISTINCT FROM 0)" for each in states]
        return self.count_where(table, f"{live_at(self.as_of)} AND ({' OR '.join(lost) or 'false'})")

    def was_changed_after(self, table: Table, commit: int) -> bool:
        return bool(self.count_where(table, f"_born > {commit} OR _died > {commit}").rows)

    def replay_last_commit(self) -> None:
        """Runs its statements, unless the catalog has seen them."""
        store, dataset = self.store, self.dataset
        commit, statements = last_commit_in(self.connection)
        with store.transaction():
            if commit > self.check_in_step(commit, ahead=1):
                for statement in json.loads(statements):
                    store.execute(*statement)
            catalog.datasets.update(store, dataset.id, last_commit=commit, commit_pending=False)

    def check_in_step(self, commit: int, ahead: int = 0) -> int:
        known = catalog.datasets.state(self.store, self.dataset).last_commit
        if known < 0 or not known <= commit <= known + ahead:
            raise DamageError(
                f"{database_path(self.store, self.dataset.name)} is at commit {commit}, but the catalog is at {known}.",
                "They come from different times: restore the whole store from one backup.",
            )
        return known


def last_commit_in(connection: duckdb.DuckDBPyConnection) -> tuple[int, str]:
    return connection.execute("SELECT id, statements FROM data.last_commit").fetchall()[0]


def attach(connection: duckdb.DuckDBPyConnection, path: Path, options: str, name: str = "data") -> None:
    try:
        connection.execute(f"ATTACH {literal(path)} AS {name} {options}")
    except duckdb.IOException as error:
        advice = "Close any other program that has it open, and check the disk; or restore it from a backup."
        raise DamageError(f"{path} cannot be opened: {error}", advice) from None


def _open(store: Store, dataset: Dataset, connection: duckdb.DuckDBPyConnection, options: str) -> Database:
    path = database_path(store, dataset.name)
    if path.exists():
        attach(connection, (options == READ_ONLY and store.migrated_copies.get(dataset.id)) or path, options)
    elif catalog.datasets.state(store, dataset).last_commit:
        raise DamageError(f"{path} is missing.", "Restore the store from a backup.")
    elif options == READ_ONLY:
        connection.execute(f"ATTACH ':memory:' AS data; {NO_COMMIT_YET}")
    else:
        make_folder(path.parent)
        # DuckDB cannot open a file whose creation was cut short, so it gets its name only when it is whole.
        attach(connection, unfinished := unfinished_beside(path), f"(BLOCK_SIZE {first_block_bytes(store, dataset)})")
        connection.execute(f"{NO_COMMIT_YET}; CHECKPOINT data; DETACH data")
        unfinished.rename(path)
        sync_folder(path.parent)
        attach(connection, path, options)
    return Database(store, dataset, connection)


def unfinished_beside(path: Path) -> Path:
    for leftover in path.parent.glob("unfinished.duckdb*"):
        leftover.unlink()
    return path.with_name("unfinished.duckdb")


def _migrate_file(store: Store, dataset: Dataset, *, only_to_read: bool) -> None:
    if catalog.datasets.state(store, dataset).tables_format < FORMAT_VERSION:
        from lifecycle_pipeline.store.migrations.format_2_tables import migrate_file

        migrate_file(store, dataset, only_to_read=only_to_read)


@contextmanager
def open_for_writing(store: Store, dataset: Dataset) -> Iterator[Database]:
    _migrate_file(store, dataset, only_to_read=False)
    spill = Path(f"{database_path(store, dataset.name)}.tmp")
    with Lock(store, dataset.name, "database").exclusive("a commit"), borrowed(spill) as connection:
        database = _open(store, dataset, connection, f"(ROW_GROUP_SIZE {row_group_rows(dataset)})")
        if catalog.datasets.state(store, dataset).commit_pending:
            database.replay_last_commit()
        database.check_in_step(database.row("SELECT id FROM data.last_commit")[0])
        yield database
    # The file has its size only once it is closed.
    catalog.statistics.update_levels(store, dataset)


@contextmanager
def open_for_reading(store: Store, dataset: Dataset, *, own_settings: bool = False) -> Iterator[Database]:
    """While it is open no commit happens, so the catalog agrees with it."""
    _migrate_file(store, dataset, only_to_read=True)
    with Lock(store, dataset.name, "database").shared(), connect() if own_settings else borrowed() as connection:
        database = _open(store, dataset, connection, READ_ONLY)
        [commit], state = database.row("SELECT id FROM data.last_commit"), catalog.datasets.state(store, dataset)
        if state.commit_pending:
            # A full disk is a likely reason why it was interrupted. If it never happened, reading needs no write.
            if commit == state.last_commit:
                with if_writable():
                    database.replay_last_commit()
            else:
                drawing_on_reserve(store.home, database.replay_last_commit)
        database.check_in_step(commit)
        yield database
