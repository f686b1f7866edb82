"""Every type that each database has arrives exactly, or its row is rejected."""

from datetime import date
from decimal import Decimal

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.sources.tables import FIELDS, SERVERS, read_from, rows, taken, values
from lifecycle_pipeline_tests.support import at, select

ON_POSTGRESQL, ON_MARIADB = (pytest.mark.parametrize("database", [each], indirect=True) for each in SERVERS)
MOMENT, UUID = at("02-29 01:02:03.000004"), "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
FIELD_OF = {int: "integer", float: "float", Decimal: "decimal", str: "text", bool: "boolean", date: "date"}


def as_written(**texts):
    return [(kind, f"'{text}'", text) for kind, text in texts.items()]


# Each is a type, a value in SQL, and what its field must get. Both servers are set to Japan's time.
POSTGRESQL = [
    ("int2", "-32768", -32768),
    ("int4", "2147483647", 2147483647),
    ("int8", "9007199254740993", 9007199254740993),
    ("oid", "4000000000", 4_000_000_000),
    ("float4", "1000001.1", 1000001.1),
    ("float8", "0.30000000000000004", 0.30000000000000004),
    ("numeric", "1234567890123456789.123456789", Decimal("1234567890123456789.123456789")),
    ("money", "-1234.56", Decimal("-1234.56")),
    ("price", "12.34", Decimal("12.34")),
    ("bool", "false", False),
    ("char(5)", "'ab'", "ab"),
    ("varchar", "'é '", "é "),
    ("date", "'2024-02-29'", date(2024, 2, 29)),
    ("timestamp", "'2024-02-29 01:02:03.000004'", MOMENT),
    ("timestamptz", "'2024-02-29 10:02:03.000004'", MOMENT),
    ("interval", "'1 day 00:00:01.5'", 86401.5),
    ("interval", "'-90 seconds'", -90),
    ("inet", "'10.0.0.1/8'", "10.0.0.1/8"),
    ("bit(3)", "'101'", "101"),
    ("int[]", "'{1,NULL}'", "{1,NULL}"),
    ("interval[]", "'{1 day}'", '{"1 day"}'),
    ('"char"', "'x'", "x"),
    *as_written(text=" 😀 ", name="n", bytea="\\x00ff", uuid=UUID, xml="<a/>", json='{"a":  1.10}', jsonb="[1.10]"),
    *as_written(jsonpath='$."a"', interval="1 year 2 mons 3 days", time="24:00:00", timetz="01:02:03+05:30"),
    *as_written(cidr="10.0.0.0/8", macaddr="08:00:2b:01:02:03", macaddr8="08:00:2b:01:02:03:04:05", varbit="01"),
    *as_written(point="(1,0.1)", line="{1,2,3}", lseg="[(0,0),(1,1)]", box="(1,1),(0,0)", circle="<(0,0),1>"),
    *as_written(path="[(0,0),(1,1)]", polygon="((0,0),(1,1),(1,0))", tsvector="", tsquery="", pg_lsn="16/B374D848"),
    *as_written(int4range="[1,3)", int8range="[1,3)", numrange="[1.5,3)", daterange="[2024-01-01,)", tsrange="empty"),
    *as_written(tstzrange="empty", int4multirange="{[1,3)}", int8multirange="{}", nummultirange="{}"),
    *as_written(datemultirange="{}", tsmultirange="{}", tstzmultirange="{}", mood="calm", pair="(1,a)"),
    *as_written(tid="(0,1)", xid="7", xid8="7", cid="7", pg_snapshot="1:2:", txid_snapshot="1:2:", refcursor="c"),
    *as_written(regclass="pg_class", regtype="integer", aclitem="reader=r/reader", oidvector="1 2", int2vector="1 2"),
]
SHAPES = {
    "point": "POINT(1 2)",
    "geometry": "POINT(1 2)",
    "linestring": "LINESTRING(0 0,1 1)",
    "polygon": "POLYGON((0 0,1 1,1 0,0 0))",
    "multipoint": "MULTIPOINT(1 2)",
    "multilinestring": "MULTILINESTRING((0 0,1 1))",
    "multipolygon": "MULTIPOLYGON(((0 0,1 1,1 0,0 0)))",
    "geometrycollection": "GEOMETRYCOLLECTION(POINT(1 2))",
}
BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
MARIADB = [
    *((kind, -(2 ** (bits - 1)), -(2 ** (bits - 1))) for kind, bits in BITS.items()),
    *((f"{kind} unsigned", 2**bits - 1, Decimal(2**bits - 1)) for kind, bits in BITS.items()),
    ("bigint unsigned", 2**63 - 1, 2**63 - 1),
    ("int(5) zerofill", "7", 7),
    ("tinyint(1)", "5", 5),
    ("boolean", "true", True),
    ("bit(1)", "1", True),
    ("bit(64)", 2**64 - 1, Decimal(2**64 - 1)),
    ("decimal(28, 9)", "1234567890123456789.123456789", Decimal("1234567890123456789.123456789")),
    ("float", "1000001", 1000001.0),
    ("float", "0.1", 0.1),
    ("float(7, 2)", "12.34", 12.34),
    ("double", "0.30000000000000004", 0.30000000000000004),
    ("year", "2155", 2155),
    ("date", "'2024-02-29'", date(2024, 2, 29)),
    ("date", "'2024-00-00'", "2024-00-00"),
    ("datetime(6)", "'2024-02-29 01:02:03.000004'", MOMENT),
    ("timestamp(6) null", "'2024-02-29 10:02:03.000004'", MOMENT),
    ("time(1)", "'-838:59:59.5'", "-838:59:59.5"),
    ("char(5)", "'ab'", "ab"),
    ("varchar(5) charset latin1", "'é'", "é"),
    ("varchar(5) charset utf8mb4 collate utf8mb4_bin", "'😀'", "😀"),
    ("binary(16)", f"x'{UUID.replace('-', '')}'", UUID.replace("-", "")),
    ("binary(2)", "'ab'", "6162"),
    *((kind, "x'00ff'", "00ff") for kind in ("varbinary(5)", "tinyblob", "mediumblob", "longblob")),
    ("blob", "'words'", "words"),
    ("enum('a', 'b')", "'b'", "b"),
    ("set('a', 'b')", "'a,b'", "a,b"),
    *as_written(tinytext="a", text="é", mediumtext="a", longtext="a", json='{"a": 1.10}'),
    *as_written(uuid=UUID, inet4="10.0.0.1", inet6="::1"),
    *((kind, f"ST_GeomFromText('{text}')", text) for kind, text in SHAPES.items()),
]
SQLITE = [
    ("integer", -(2**63), -(2**63)),
    ("real", "0.30000000000000004", 0.30000000000000004),
    ("numeric", "12.34", Decimal("12.34")),
    ("text", "'007'", "007"),
    ("text", "CAST(x'ff41' AS text)", "ff41"),
    ("blob", "x'00ff'", "00ff"),
    ("boolean", "true", True),
    ("date", "'2024-02-29'", date(2024, 2, 29)),
    ("datetime", "'2024-02-29 01:02:03.000004'", MOMENT),
]
OWN_TYPES = {
    "price": "DOMAIN price AS money",
    "mood": "TYPE mood AS ENUM ('calm')",
    "pair": "TYPE pair AS (a int, b text)",
}


def field_for(value):
    scale = {"scale": -value.as_tuple().exponent} if isinstance(value, Decimal) else {}
    return {"type": FIELD_OF.get(type(value), "datetime"), "operations": []} | scale


def remake(database, columns, *inserted):
    database.run("DROP TABLE readings", f"CREATE TABLE readings ({columns})")
    database.run(*(f"INSERT INTO readings VALUES {each}" for each in inserted))


def test_every_type_arrives_exactly(store, database):
    cases = {"postgresql": POSTGRESQL, "mysql": MARIADB, "sqlite": SQLITE}[database.scheme]
    if cases is POSTGRESQL:
        database.run(*(f"DROP TYPE IF EXISTS {name} CASCADE; CREATE {made}" for name, made in OWN_TYPES.items()))
    names = [f"c{number}" for number in range(len(cases))]
    remake(
        database,
        "id int, t date, " + ", ".join(f"{name} {kind}" for name, (kind, _, _) in zip(names, cases, strict=True)),
        f"(1, '2024-01-01', {', '.join(str(written) for _, written, _ in cases)})",
        f"(2, '2024-01-02'{', NULL' * len(cases)})",
    )
    read_from(store, database, {name: field_for(case[2]) for name, case in zip(names, cases, strict=True)})
    assert (taken(store), taken(store), select(store, "SELECT reason FROM rejected")) == (2, 0, [])
    full, empty = select(store, f"SELECT {', '.join(names)} FROM collected ORDER BY t")
    assert [(case, got) for case, got in zip(cases, full, strict=True) if got != case[2]] == []
    assert set(empty) == {None}
    if cases is POSTGRESQL:
        # The rest hold the server's own statistics, or name its objects as regclass does.
        untested = """SELECT typname FROM pg_type WHERE typtype IN ('b', 'r', 'm') AND typname !~ '^(_|reg|gts)'
            AND typcategory != 'Z'
            AND oid NOT IN (SELECT atttypid FROM pg_attribute WHERE attrelid = 'readings'::regclass)"""
        with database.connect() as connection:
            assert connection.execute(untested).fetchall() == []


@ON_POSTGRESQL
def test_a_skipped_column_of_any_type_is_left_alone(store, database):
    remake(database, "id int, t date, v int, took interval", "(1, '2024-01-01', 1, '1 month')")
    read_from(store, database, dataset={"input": {"skip": ["took"]}})
    assert taken(store) == 1


UNFIT = {
    "postgresql": {
        "date": ["infinity", "-infinity", "0044-03-15 BC", "5874897-01-01"],
        "timestamp": ["infinity", "-infinity", "294276-01-01 00:00:00"],
        "timestamptz": ["-infinity"],
    },
    "mysql": {
        "date": ["0000-00-00", "2024-00-01"],
        "datetime": ["0000-00-00 00:00:00", "2024-01-00 00:00:00"],
        "timestamp null": ["0000-00-00 00:00:00"],
    },
}


@pytest.mark.parametrize("database", SERVERS, indirect=True)
@pytest.mark.parametrize(("number", "cursor"), [(0, "id"), (1, "t"), (2, "id")])
def test_a_time_outside_the_calendar_is_rejected_with_its_rows_key(store, database, number, cursor):
    kind, unfit = list(UNFIT[database.scheme].items())[number]
    bad = [f"({10 + n}, '{text}', 'a', 0)" for n, text in enumerate(unfit)]
    remake(database, f"id int, t {kind}, host text, v int", "(1, '2024-01-01', 'a', 1)", *bad)
    read_from(store, database, cursor=cursor, keys=["id"], partition_key="id", partitions=2)
    assert taken(store) == 1
    database.run("INSERT INTO readings VALUES (20, '2024-01-02', 'a', 2)")
    assert (taken(store), taken(store), lp.source_status(store, check=True)[0].state) == (1, 0, "current")
    rejected = select(store, "SELECT reason, text FROM rejected")
    assert len(rejected) == len(unfit)
    for n, text in enumerate(unfit):
        assert any(f'"id":"{10 + n}"' in reason and f'"{text}"' in row for reason, row in rejected), text


@ON_POSTGRESQL
def test_numbers_that_a_field_cannot_hold_are_rejected(store, database):
    written = ["'NaN', '1 day'", "'Infinity', '1 day'", "1e30, '1 day'", "1, '1 month'", "1, '1 year -12 months'"]
    inserted = (f"({n}, '2024-01-01', {each})" for n, each in enumerate(written))
    remake(database, "id int, t date, v numeric, took interval", *inserted)
    read_from(store, database, FIELDS | {"took": {"type": "float"}})
    taken(store)
    assert select(store, "SELECT v, took FROM collected ORDER BY v") == [(1, 0), (None, 86400)]
    assert select(store, "SELECT line FROM rejected ORDER BY 1") == [(2,), (3,), (4,)]


CURSORS = [
    ("postgresql", "money", "{}.25"),
    ("postgresql", "oid", "400000000{}"),
    ("postgresql", "real", "100000{}.1"),
    ("postgresql", "char(5)", "'a{}'"),
    ("postgresql", "interval", "'{} days'"),
    ("mariadb", "float", "100000{}.1"),
    ("mariadb", "bigint unsigned", "922337203685477580{}"),
    ("mariadb", "binary(2)", "x'ff0{}'"),
    ("mariadb", "varbinary(2)", "x'ff0{}'"),
    ("mariadb", "bit(8)", "{}"),
]


@pytest.mark.server
@pytest.mark.integration
@pytest.mark.parametrize(("database", "kind", "pattern"), CURSORS, indirect=["database"])
def test_any_ordered_type_serves_as_a_cursor(store, database, kind, pattern):
    def add(*numbers):
        database.run(*(f"INSERT INTO readings VALUES ({pattern.format(n)}, '2024-01-0{n}', {n})" for n in numbers))

    remake(database, f"id {kind}, t date, v int")
    read_from(store, database, late_rows=2)
    add(1, 3, 4, 5, 6, 7)
    assert taken(store) == 6
    add(2, 8, 9)
    assert (taken(store), values(store)) == (3, list(range(1, 10)))


@ON_MARIADB
def test_a_url_may_hold_the_options_of_other_clients(store, database):
    database.run(rows([1], host="é"))
    url = database.url("${DB_PASSWORD}").replace("mysql:", "mysql+pymysql:") + "?charset=utf8mb4&connect_timeout=5"
    read_from(store, database, url=url)
    taken(store)
    assert select(store, "SELECT host FROM collected") == [("é",)]


def test_sqlite_may_mix_bytes_with_other_values(store, sqlite):
    rows = "(1, '2024-01-01', x'00ff', 1), (2, '2024-01-01', 'a', 2), (3, '2024-01-01', 7, x'ff')"
    sqlite.run("CREATE TABLE readings (id, t, host, v)", f"INSERT INTO readings VALUES {rows}")
    read_from(store, sqlite)
    taken(store)
    assert select(store, "SELECT host FROM collected ORDER BY v") == [("00ff",), ("a",)]
