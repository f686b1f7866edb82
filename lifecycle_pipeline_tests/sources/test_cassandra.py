from datetime import date
from decimal import Decimal
from unittest.mock import Mock

import pytest
from cassandra import ReadTimeout
from cassandra.cluster import Session

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.feeds import FIELDS, row, scanned
from lifecycle_pipeline_tests.sources.scanned_tables import CassandraTable, milliseconds
from lifecycle_pipeline_tests.support import at, define, select

pytestmark = java_servers.MARKS
UUID = "c3a1f000-a838-11ee-8080-808080808080"
# By Cassandra's type: a value in CQL, the field's type, and what is stored.
TYPES = {
    "tinyint": ("-128", "integer", -128),
    "smallint": ("32767", "integer", 32767),
    "int": ("-2147483648", "integer", -(2**31)),
    "bigint": ("9223372036854775807", "integer", 2**63 - 1),
    "varint": ("123456789012345678901", "text", "123456789012345678901"),
    "decimal": ("12345678901234.0001", "decimal", Decimal("12345678901234.0001")),
    "float": ("0.1", "float", 0.1),
    "double": ("0.30000000000000004", "float", 0.30000000000000004),
    "boolean": ("true", "boolean", True),
    "ascii": ("'null'", "text", "null"),
    "text": ("' \"é''\n'", "text", " \"é'\n"),
    "blob": ("0xff00", "text", "ff00"),
    "inet": ("'::1'", "text", "0:0:0:0:0:0:0:1"),
    "uuid": (UUID, "text", UUID),
    "timeuuid": (UUID, "text", UUID),
    "timestamp": ("'1969-12-31 23:59:59.999+0000'", "datetime", at("1969-12-31 23:59:59.999")),
    "date": ("'1969-12-31'", "date", date(1969, 12, 31)),
    "time": ("'08:12:54.123456789'", "text", "08:12:54.123456789"),
    "duration": ("1mo2d3h", "text", "1mo2d3h"),
    "list<int>": ("[1, 2]", "text", "[1, 2]"),
    "set<text>": ("{'a'}", "text", '["a"]'),
    "map<text, int>": ("{'a': 1}", "text", '{"a": 1}'),
    "tuple<int, text>": ("(1, 'a')", "text", '[1, "a"]'),
    "vector<float, 2>": ("[0.5, 1]", "text", "[0.5, 1.0]"),
    "place": ("{x: 1}", "text", '{"x": 1}'),
}


def test_every_type_is_read_exactly_or_missing(store, monkeypatch):
    java_servers.once(java_servers.cassandra).session.execute("CREATE TYPE IF NOT EXISTS place (x int)")
    names = {kind: f"c{number}" for number, kind in enumerate(TYPES)}
    columns = ", ".join(f"{name} {kind}" for kind, name in names.items())
    table = CassandraTable(monkeypatch, f'"Odd ""key" text, t timestamp, {columns}, PRIMARY KEY ("Odd ""key", t)')
    insert = 'INSERT INTO {table} ("Odd ""key", t'
    values = ", ".join(value for value, _, _ in TYPES.values())
    table.run(f"{insert}, {', '.join(names.values())}) VALUES ('it''s 100%s', '2024-01-01', {values})")
    table.run(f"{insert}) VALUES ('a', '2024-01-02')")
    table.run(f"{insert}) VALUES ('a', {2**62})")
    fields = {names[kind]: {"type": field, "operations": []} for kind, (_, field, _) in TYPES.items()}
    define(store, (), fields, sources=[table.source])
    lp.collect(store, "d")
    assert select(store, "SELECT reason FROM rejected") == [("t is not in 1100 to 2999",)]
    full, empty = select(store, f"SELECT {', '.join(fields)} FROM collected ORDER BY t")
    assert dict(zip(TYPES, full, strict=True)) == {kind: stored for kind, (_, _, stored) in TYPES.items()}
    assert set(empty) == {None}


@pytest.mark.parametrize(
    ("kind", "spell", "time", "lateness"),
    [
        ("timeuuid", lambda day: f"maxTimeuuid('2024-01-0{day} 00:00+0000')", {}, "1 day"),
        ("date", lambda day: f"'2024-01-0{day}'", {"type": "date"}, "1 hour"),
        ("bigint", lambda day: milliseconds(f"2024-01-0{day}"), {"format": "epoch_ms"}, "1 day"),
        ("int", lambda day: 20240100 + day, {"format": "%Y%m%d"}, 1),
    ],
)
def test_each_type_of_cursor_reads_back_by_the_lateness(store, monkeypatch, kind, spell, time, lateness):
    columns = f"host text, t {kind}, n blob, v int, note text STATIC, PRIMARY KEY (host, t, n)"
    table = CassandraTable(monkeypatch, columns, lateness=lateness)
    table.run("INSERT INTO {table} (host, note) VALUES ('no rows', 'a')")
    fields = {"t": {"type": "datetime"} | time} | FIELDS
    define(store, (), fields, sources=[table.source], input={"skip": ["note"]})
    for days in ([1, 5], [4, 5, 6], []):
        for day in days:
            table.run(f"INSERT INTO {{table}} (host, t, n, v) VALUES ('a', {spell(day)}, 0xf{len(days)}, {day})")
        lp.collect(store, "d")
    assert select(store, "SELECT day(t::DATE), v FROM collected ORDER BY v") == [(n, n) for n in (1, 4, 5, 5, 6)]


@pytest.mark.parametrize(("choice", "expected"), [("new", [1, 1, 2]), ("same", [1, 2])])
def test_a_table_that_is_made_anew_stops_it(store, monkeypatch, choice, expected):
    (table := CassandraTable(monkeypatch)).add(row(1))
    define(store, fields=FIELDS, sources=[table.source])
    lp.collect(store, "d")
    table.run("DROP TABLE {table}")
    table.run("CREATE TABLE {table} (t timestamp, host text, v text, PRIMARY KEY (host, t))")
    table.add(row(1), row(2))
    assert "made anew" in lp.source_status(store, check=True)[0].last_error
    lp.rebuild(store, "d", treat_as=choice, yes=True)
    assert [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")] == expected


def test_a_range_that_times_out_is_halved_in_mid_partition(store, monkeypatch):
    for name, size in scanned.Cassandra.sizes.items():
        monkeypatch.setattr(name, size)
    (table := CassandraTable(monkeypatch)).add(*(row(2 * n) | {"host": f"h{n % 5}"} for n in range(30)))
    define(store, fields=FIELDS, sources=[table.source])
    ask, failures = Session.execute_async, [ReadTimeout("slow") for _ in range(3)]

    def slow(session, query, *given, **named):
        future = ask(session, query, *given, **named)
        if failures and named.get("paging_state") and query.fetch_size > 1:
            future.result()
            future.result = Mock(side_effect=failures.pop())
        return future

    monkeypatch.setattr(Session, "execute_async", slow)
    lp.collect(store, "d")
    assert (select(store, "SELECT v FROM collected ORDER BY v"), failures) == ([(2 * n,) for n in range(30)], [])


def test_late_rows_of_several_partitions_are_told_by_when_they_were_written(store, monkeypatch):
    (table := CassandraTable(monkeypatch)).add(*map(row, range(0, 30, 2)), row(30) | {"t": "2024-02-01"})
    define(store, fields=FIELDS, sources=[table.source])
    lp.collect(store, "d")
    table.add(*map(row, range(1, 30, 2)))
    lp.collect(store, "d")
    assert select(store, "SELECT v FROM collected ORDER BY v") == [(n,) for n in range(31)]


def test_mistakes_are_named(store, monkeypatch):
    table = CassandraTable(monkeypatch, "t bigint, host text, v int, other int, PRIMARY KEY (host, t)")
    for keys, said in (({"table": "readings"}, "keyspace"), ({"options": {"datacentre": "a"}}, "datacenter")):
        with pytest.raises(DefinitionError, match=said):
            define(store, fields=FIELDS, sources=[table.source | keys])
    for keys, skip, said in (
        ({"cursor": "v"}, [], r"first clustering column .* 't'"),
        ({}, [], "does not declare the column 'other'"),
        ({}, ["other"], "epoch_ms"),
    ):
        define(store, fields=FIELDS, sources=[table.source | keys], input={"skip": skip})
        with pytest.raises(InputError, match=said):
            lp.collect(store, "d")
