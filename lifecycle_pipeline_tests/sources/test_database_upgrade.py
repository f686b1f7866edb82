"""Positions that release 0.1.0 wrote carry over without repeating a row."""

import json

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.sources.database_sqlite import SQLite
from lifecycle_pipeline.sources.sql_dialects import Reading
from lifecycle_pipeline.store.migrations import format_2_positions
from lifecycle_pipeline_tests.formats.write_format_1_positions import FILE, fill
from lifecycle_pipeline_tests.sources.tables import (
    EMPTY,
    FIELDS,
    SERVERS,
    goes_on,
    read_from,
    rows,
    stops,
    taken,
    upto,
    values,
)
from lifecycle_pipeline_tests.support import select

ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def upgrade(store, database, case):
    """The dataset holds none of the rows that were read, so all that it gets is new or a repeat."""
    fill(store, database, case)
    store.execute("ALTER TABLE sources_read DROP stop")
    store.execute("INSERT INTO sources_read SELECT id, 'table', 'database' FROM datasets")
    for entry in json.loads(FILE.read_text())[f"{database.scheme} {case}"].items():
        store.execute(
            "INSERT INTO positions (dataset, source, key, value) SELECT id, 'table', ?, ? FROM datasets", *entry
        )
    format_2_positions.migrate(store)


@pytest.mark.parametrize("case", ["by id", "large", "by time", "with keys", "by decimal"])
def test_new_and_late_rows_are_taken_and_no_others(store, database, case):
    upgrade(store, database, case)
    assert goes_on(store, database, "UPDATE readings SET v = 0 WHERE id = 29", rows([28, 31])) == 2
    database.run(rows([7]))
    if case == "by decimal" and database.scheme != "sqlite":
        assert taken(store) == 0
        assert "NOT collected 1 row" in lp.source_status(store)[0].last_error
    else:
        assert (taken(store), values(store)) == (1, [7, 28, 31])


@pytest.mark.parametrize("database", SERVERS, indirect=True)
@pytest.mark.parametrize("case", ["mended types", "mended types by time", "by mended text"])
def test_types_that_are_now_read_rightly_repeat_no_row(store, database, case):
    upgrade(store, database, case)
    if "time" not in case:
        # So that it looks at the rows below the window.
        database.run(f"{EMPTY} WHERE id = 3")
    assert goes_on(store, database, rows([28], host="h28"), rows([31], host="h31")) == 2
    assert (taken(store), values(store)) == (0, [28, 31])


@pytest.mark.parametrize("database", SERVERS, indirect=True)
def test_text_that_is_now_spelled_otherwise_splits_no_series(store, database):
    upgrade(store, database, "mended types")
    if database.scheme == "mysql":
        database.run("ALTER TABLE readings MODIFY host binary(2)")
    assert goes_on(store, database, rows([31])) == 1
    stops(store, database, EMPTY, rows([1, 4], v=0, minutes=1))
    lp.rebuild(store, "d", treat_as="new", yes=True)
    assert goes_on(store, database, rows([34])) == 1
    assert select(store, "SELECT DISTINCT host FROM collected") == [("h1" if database.scheme == "mysql" else "h1   ",)]


@pytest.mark.parametrize("database", SERVERS[1:], indirect=True)
def test_a_source_that_its_rows_had_blocked_goes_on(store, database):
    upgrade(store, database, "mended types")
    database.run("ALTER TABLE readings ADD note blob", rows([31], first_id=2**63), rows([32], first_id=2**63 + 1))
    database.run("UPDATE readings SET note = 'a' WHERE v = 31", "UPDATE readings SET t = 0 WHERE v = 32")
    read_from(store, database, FIELDS | {"note": {"type": "text"}}, name="table", late_rows=5)
    assert (taken(store), taken(store), values(store)) == (1, 0, [31])


@ON_SQLITE
@pytest.mark.parametrize("left", [0, 20])
def test_rows_that_are_missing_at_the_first_poll_count_once(store, database, left):
    upgrade(store, database, "by id")
    database.run(f"CREATE TABLE late AS SELECT * FROM readings WHERE id > {left}", f"{EMPTY} WHERE id > {left}")
    assert taken(store) == 0
    assert goes_on(store, database, "INSERT INTO readings SELECT * FROM late", rows([31])) == 1


@ON_SQLITE
@pytest.mark.parametrize(("case", "count"), [("by id", 10), ("large", 10), ("large", 50), ("emptied", 10)])
def test_ids_that_started_again_before_the_first_poll_stop_it(store, database, case, count):
    upgrade(store, database, case)
    stops(store, database, EMPTY, rows(upto(100 + count, 101), first_id=1))
    lp.rebuild(store, "d", treat_as="new", yes=True)
    assert values(store) == upto(100 + count, 101)


@ON_SQLITE
@pytest.mark.parametrize(("case", "column"), [("by id", "v"), ("with keys", "host"), ("emptied", "v")])
def test_rows_that_are_read_in_another_way_stop_it(store, database, case, column, monkeypatch):
    upgrade(store, database, case)
    columns = SQLite.columns
    monkeypatch.setattr(SQLite, "columns", lambda *given: columns(*given) | {column: Reading(f"{column} || '0'")})
    stops(store, database, rows([31]))
    assert [each.rows for each in lp.rebuild(store, "d", treat_as="same", yes=True)] == [1]


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_a_cursor_that_got_a_zone_before_the_first_poll_stops_it(store, database):
    upgrade(store, database, "by time")
    stops(store, database, rows([31]), "ALTER TABLE readings ALTER t TYPE timestamptz USING t AT TIME ZONE 'UTC'")
    lp.rebuild(store, "d", after="2024-01-01 00:30:00+00", yes=True)
    assert values(store) == [31]
