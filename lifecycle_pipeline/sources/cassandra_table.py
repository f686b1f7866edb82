"""A Cassandra table, scanned by ranges of its partitions' tokens."""

import ssl
from collections.abc import Iterator
from operator import itemgetter
from typing import Any
from urllib.parse import urlsplit

import polars as pl
from cassandra import ConsistencyLevel, OperationTimedOut, ReadTimeout
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
from cassandra.policies import DCAwareRoundRobinPolicy
from cassandra.query import SimpleStatement, tuple_factory

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.field import TIME_TYPES
from lifecycle_pipeline.model.input import EPOCHS
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.cassandra import CassandraSource, Connection
from lifecycle_pipeline.sources.cassandra_columns import Selected, literal, quoted, write_times
from lifecycle_pipeline.sources.http import microseconds_of
from lifecycle_pipeline.sources.scanning import Page, ScannedTable, check_columns_fit, identities_of
from lifecycle_pipeline.sources.secrets import expanded, expanded_options

CELLS_PER_REQUEST = 100_000
CELLS_PER_PAGE = 1_500_000
_FIRST_TOKEN, _LAST_TOKEN = -(2**63), 2**63 - 1
# A range is halved whenever the server runs out of time for it.
_WIDEST_RANGE, _NARROWEST_RANGE = 2**61, 2**49
_SAMPLED_PARTITIONS = 64
_MICROSECONDS = {"timestamp": 1000, "timeuuid": 1000, "date": DAY}
_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "date": 32}


def _cluster(source: CassandraSource) -> Any:
    options = Connection.model_validate(expanded_options(source.options))
    addresses = [urlsplit(f"//{host.strip()}") for host in expanded(",".join(source.hosts)).split(",")]
    context = None
    if options.tls or options.ca_file or options.cert_file:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file)
    profile = ExecutionProfile(
        DCAwareRoundRobinPolicy(options.datacenter),
        consistency_level=ConsistencyLevel.name_to_value[options.consistency],
        request_timeout=options.timeout_seconds,
        row_factory=tuple_factory,
    )
    return Cluster(
        [(each.hostname, each.port or options.port) for each in addresses],
        addresses[0].port or options.port,
        auth_provider=options.username and PlainTextAuthProvider(options.username, options.password),
        ssl_context=context,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        connect_timeout=options.timeout_seconds,
        control_connection_timeout=options.timeout_seconds,
        schema_metadata_enabled=False,
        token_metadata_enabled=False,
    )


class CassandraTable(ScannedTable):
    def __init__(self, source: CassandraSource, definition: DatasetDefinition, now: int) -> None:
        self._cluster = _cluster(source)
        try:
            self._session = self._cluster.connect()
            self._describe(source)
            self._choose_columns(definition)
            self._choose_unit(source, definition, now)
        except NoHostAvailable as error:
            self.close()
            reasons = "; ".join(f"{host}: {reason}" for host, reason in error.errors.items())
            raise SourceError(f"No node of Cassandra can be used. {reasons}") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._cluster.shutdown()

    def _rows(self, query: str) -> list[Any]:
        return list(self._session.execute(query))

    def _describe(self, source: CassandraSource) -> None:
        keyspace, _, name = expanded(source.table).partition(".")
        self._table, place = f"{quoted(keyspace)}.{quoted(name)}", f"WHERE keyspace_name = {literal(keyspace)}"
        ids = dict(self._rows(f"SELECT table_name, id FROM system_schema.tables {place}"))
        if name not in ids:
            hint = suggest(name, ids) if ids else "Its keyspace has none, or does not exist."
            raise SourceError(f"There is no table '{source.table}'. {hint}", "Correct it.")
        if not self._rows("SELECT partitioner FROM system.local")[0][0].endswith("Murmur3Partitioner"):
            raise SourceError("Only a cluster with Cassandra's default partitioner, Murmur3, can be read.")
        described = "SELECT position, kind, column_name, type FROM system_schema.columns"
        columns = sorted(self._rows(f"{described} {place} AND table_name = {literal(name)}"))
        self._types: dict[str, str] = {column: kind for *_, column, kind in columns}
        self._write_times = write_times({column: kind for _, role, column, kind in columns if role == "regular"})
        self._partition_key = [column for _, role, column, _ in columns if role == "partition_key"]
        self._clustering = [column for _, role, column, _ in columns if role == "clustering"]
        if not self._clustering or self._clustering[0].casefold() != source.cursor.casefold():
            actual = f"which is '{self._clustering[0]}'" if self._clustering else "and it has none"
            raise SourceError(f"The cursor must be the first clustering column of '{source.table}', {actual}.")
        self._cursor = Selected(self._clustering[0], self._types[self._clustering[0]], as_time=True)
        self._token = f"token({', '.join(map(quoted, self._partition_key))})"
        keys = [[self._types[column] for column in key] for key in (self._partition_key, self._clustering)]
        self.basis = {"id": str(ids[name]), "keys": str(keys)}

    def _choose_columns(self, definition: DatasetDefinition) -> None:
        columns, keys = Columns(definition.input, definition), {*self._partition_key, *self._clustering}
        names = [name for name in self._types if (columns.declares if name in keys else columns.wants)(name)]
        match = columns.match(names)
        check_columns_fit(pl.DataFrame(schema=names), columns)
        self._fields = {name: definition.fields[field] for field, each in match.fields.items() for name in each}
        times = {name for name, field in self._fields.items() if field.type in TIME_TYPES}
        self._delivered = [Selected(name, self._types[name], name in times) for name in names]
        self._identifying = [Selected(name, self._types[name]) for name in (*self._partition_key, *self._clustering)]
        selected = (self._cursor, *self._identifying, *self._delivered)
        self._selected = {each.expression: each for each in selected}

    def _choose_unit(self, source: CassandraSource, definition: DatasetDefinition, now: int) -> None:
        name, kind = self._cursor.name, self._cursor.type
        if kind not in (*_MICROSECONDS, *_BITS, "bigint"):
            raise SourceError(f"The cursor '{name}' has the type {kind}, and must be a time or a whole number.")
        field = self._fields.get(name)
        epoch = EPOCHS.get(str(field.format)) if field else None
        unit = _MICROSECONDS.get(kind, epoch)
        self.now = int(now // unit) if unit else 2**63 - 1
        self.basis = {**self.basis, "unit": str(_MICROSECONDS.get(kind, "whole numbers"))}
        if isinstance(source.lateness, int) and kind not in _MICROSECONDS:
            self.lateness = source.lateness
        elif not isinstance(source.lateness, int) and unit:
            self.lateness = -int(-microseconds_of(source.lateness) // unit)
        elif unit:
            raise SourceError(f"The cursor '{name}' is a time, so lateness needs a unit.", "Write '1 hour' or such.")
        else:
            raise SourceError(
                f"The cursor '{name}' is a whole number, and nothing says how much of it is {source.lateness}.",
                "If it is a time, give its field a format such as epoch_ms. If not, give lateness as a number.",
            )

    def _cursor_is(self, comparison: str, value: int) -> str:
        kind, limit = self._cursor.type, 2 ** (_BITS.get(self._cursor.type, 64) - 1)
        value = max(-limit, min(limit - 1, value))
        # A date is written as days, with 1970 in the middle of their range.
        written = str(value + limit) if kind == "date" else str(value)
        if kind == "timeuuid":
            written = f"{'min' if comparison == '>=' else 'max'}Timeuuid((timestamp) {value})"
        return f"{quoted(self._cursor.name)} {comparison} {written}"

    def _cursors(self, times: pl.Series) -> pl.Series:
        return times.to_physical().cast(pl.Int64)

    def spelled(self, cursor: int) -> str:
        unit = _MICROSECONDS.get(self._cursor.type)
        return to_text(cursor * unit) if unit and abs(cursor * unit) < 2**55 else str(cursor)

    def has_rows(self) -> bool:
        found = self._rows(f"SELECT {self._cursor.expression} FROM {self._table} PER PARTITION LIMIT 1 LIMIT 100")
        return any(cursor is not None for (cursor,) in found)

    def newest(self, known: int | None) -> int | None:
        """Of a sample, as partitions come in the order of their hashes."""
        names = list(map(quoted, self._partition_key))
        as_json = ", ".join(f"toJson({name})" for name in names)
        last = f"AND {self._cursor_is('<=', self.now)} ORDER BY {quoted(self._cursor.name)} DESC LIMIT 1"
        asked = []
        for key in self._rows(f"SELECT DISTINCT {as_json} FROM {self._table} LIMIT {_SAMPLED_PARTITIONS}"):
            partition = " AND ".join(f"{n} = fromJson({literal(v)})" for n, v in zip(names, key, strict=True))
            query = f"SELECT {self._cursor.expression} FROM {self._table} WHERE {partition} {last}"
            asked.append(self._session.execute_async(query))
        found: Any = self._cursors(self._cursor.series([row[0] for each in asked for row in each.result()])).max()
        return None if found is None else int(found)

    def pages(self, floor: int | None, resume: Any, *, is_recount: bool = False) -> Iterator[Page]:
        parts: list[pl.DataFrame] = []
        selected = self._selected | (self._write_times if is_recount else {})
        for rows, resume_at in self._answers(list(selected), floor, resume):
            columns = enumerate(selected.items())
            parts.append(
                pl.DataFrame({name: each.series([*map(itemgetter(at), rows)]) for at, (name, each) in columns})
            )
            if sum(each.height * each.width for each in parts) >= CELLS_PER_PAGE:
                yield from self._page(parts, resume_at)
                parts = []
        if parts:
            yield from self._page(parts, resume_at)

    def _page(self, parts: list[pl.DataFrame], resume: Any) -> Iterator[Page]:
        read = pl.concat(parts, rechunk=True)
        # A partition with nothing but static columns has no row.
        if (read := read.filter(read[self._cursor.expression].is_not_null())).height:
            identities = identities_of([read[each.expression] for each in self._identifying])
            rows = pl.DataFrame({each.name: read[each.expression] for each in self._delivered})
            times = [read[name] for name in self._write_times if name in read]
            written = pl.DataFrame(times).max_horizontal() if times else None
            yield Page(rows, identities, self._cursors(read[self._cursor.expression]), resume, written=written)

    def _answers(self, selected: list[str], floor: int | None, resume: Any) -> Iterator[tuple[list[Any], Any]]:
        """Rows, and where to go on after them: a range of tokens, and the server's own mark of a place in it."""
        recent = "" if floor is None else f" AND {self._cursor_is('>=', floor)} ALLOW FILTERING"
        size, width = max(1, CELLS_PER_REQUEST // len(selected)), _WIDEST_RANGE
        low, high, mark = resume or (_FIRST_TOKEN, _FIRST_TOKEN + width - 1, None)

        def ask(columns: str = ", ".join(selected), where: str = recent, rows: int = size) -> Any:
            tokens = f"{self._token} >= {low} AND {self._token} <= {min(high, _LAST_TOKEN)}"
            statement = SimpleStatement(f"SELECT {columns} FROM {self._table} WHERE {tokens}{where}", fetch_size=rows)
            return self._session.execute_async(statement, paging_state=mark and bytes.fromhex(mark))

        coming = ask() if low <= _LAST_TOKEN else None
        while coming:
            try:
                answer = coming.result()
            except (ReadTimeout, OperationTimedOut):
                if (width := width // 2) < _NARROWEST_RANGE:
                    raise
                # The range must still hold the mark, so it is counted from the next row.
                following = ask(self._token, "", 1).result().current_rows if mark else [(low,)]
                high = min(high, following[0][0] + width - 1) if following else high
                coming = ask()
                continue
            if not (mark := answer.paging_state.hex() if answer.paging_state else None):
                low, high = high + 1, high + width
            # The server works on the next rows while these are written.
            coming = ask() if low <= _LAST_TOKEN else None
            if answer.current_rows:
                yield answer.current_rows, [low, high, mark]
