"""A table that is emptied, loaded again, restored or retyped: the source goes on exactly, or stops for a choice.

Each row's `v` is its own, so the values that were collected show any row that was lost or doubled.
"""

import json
import random
from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError, RefusedError, UnconfirmedError
from lifecycle_pipeline.sources import database_stretches, database_table, database_window
from lifecycle_pipeline.sources.database_sqlite import SQLite
from lifecycle_pipeline.sources.sql_dialects import Reading
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline_tests.soak import LONG, SEED, covering
from lifecycle_pipeline_tests.sources.tables import (
    EMPTY,
    FIELDS,
    SERVERS,
    goes_on,
    read_from,
    rows,
    start,
    state,
    stops,
    taken,
    upto,
    values,
)
from lifecycle_pipeline_tests.support import command

# The table fits in the window, or is far larger.
LATE_ROWS = [50_000, 10]
WINDOWS = pytest.mark.parametrize("late_rows", LATE_ROWS)
ON_SQLITE = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@WINDOWS
@pytest.mark.parametrize("count", [60, 100, 150])
def test_ids_that_start_again_with_later_rows_are_taken(store, database, late_rows, count):
    start(store, database, late_rows=late_rows)
    assert goes_on(store, database, EMPTY, rows(upto(100 + count, 101), first_id=1)) == count
    goes_on(store, database, rows(upto(300, 101 + count), first_id=count + 1))
    assert values(store) == upto(300)


@ON_SQLITE
@pytest.mark.soak
@pytest.mark.parametrize(
    ("late_rows", "source"), covering(LATE_ROWS, [{"partition_key": "id"}, {"keys": ["id", "host"]}])
)
def test_so_they_are_after_a_poll_of_the_empty_table_whatever_their_values(store, database, late_rows, source):
    start(store, database, rows(upto(100), v=1, host="a"), late_rows=late_rows, **source)
    assert goes_on(store, database, EMPTY) == 0
    assert goes_on(store, database, rows(upto(160, 101), first_id=1, v=1, host="a")) == 60


@ON_SQLITE
@pytest.mark.soak
@pytest.mark.parametrize(("late_rows", "new"), covering(LATE_ROWS, [(60, -1000), (60, -10_000), (150, -10_000)]))
def test_ids_that_start_again_with_earlier_or_equal_times_stop_it(store, database, late_rows, new):
    count, minutes = new
    start(store, database, late_rows=late_rows)
    again = upto(1000 + count, 1001)
    stops(store, database, EMPTY, rows(again, first_id=1, minutes=minutes))
    with pytest.raises(UnconfirmedError, match=f"{count} rows to take") as plan:
        lp.rebuild(store, "d", treat_as="new")
    lp.rebuild(store, "d", treat_as="new", yes=plan.value.code)
    assert goes_on(store, database, rows([2000], first_id=count + 1)) == 1
    assert values(store) == [*upto(100), *again, 2000]


@ON_SQLITE
@WINDOWS
def test_times_that_were_all_corrected_stop_it_and_are_not_taken_again(store, database, late_rows):
    start(store, database, late_rows=late_rows)
    stops(store, database, EMPTY, rows(upto(105), minutes=600))
    lp.rebuild(store, "d", treat_as="same", yes=True)
    goes_on(store, database, rows([106], minutes=600))
    assert values(store) == upto(106)


@ON_SQLITE
def test_a_stop_lasts_until_the_command_chooses(store, database, clock, monkeypatch):
    start(store, database)
    with pytest.raises(RefusedError, match="No such source has stopped"):
        lp.rebuild(store, "d", treat_as="new", yes=True)
    stops(store, database, EMPTY, rows(upto(1060, 1001), first_id=1, minutes=-5000))
    # The evidence is gone.
    database.run(EMPTY, rows(upto(120, 101)))
    clock.now += timedelta(days=1)
    lp.resume(store, "d")
    assert state(store) == "failing"
    refused, shown = command(store, "collect", "d"), command(store, "sources", "--check", "--format", "json")
    assert (refused.returncode, shown.returncode) == (1, 1)
    for text in (refused.stderr, shown.stdout):
        assert all(each in text for each in ("rebuild", "--treat-as new", "--treat-as same", "--after CURSOR"))
    for wrong, said in (({}, "needs a choice"), ({"after": "1 OR true"}, "No row has"), ({"after": 999}, "No row")):
        with pytest.raises(lp.LifecycleError, match=said):
            lp.rebuild(store, "d", yes=True, **wrong)
    assert "10 rows were added" in command(store, "rebuild", "d", "--after", "110", "--yes").stderr
    assert (state(store), values(store)) == ("current", [*upto(100), *upto(120, 111)])


@WINDOWS
@pytest.mark.parametrize("cursor", ["id", "t"])
def test_rows_that_vanish_and_come_back_count_once(store, database, late_rows, cursor):
    start(
        store,
        database,
        late_rows=late_rows,
        query=f"SELECT {'id, ' * (cursor == 'id')}t, host, v FROM readings",
        cursor=cursor,
    )
    # A standby that is behind for some polls, and catches up in steps.
    assert (goes_on(store, database, "DELETE FROM readings WHERE id > 60"), taken(store)) == (0, 0)
    assert goes_on(store, database, rows(upto(95, 61))) == 0
    assert goes_on(store, database, rows(upto(103, 96))) == 3
    assert (goes_on(store, database, EMPTY), goes_on(store, database, rows(upto(105)))) == (0, 2)
    assert values(store) == upto(105)
    assert lp.source_status(store)[0].last_error is None


@ON_SQLITE
@pytest.mark.parametrize(("first_id", "polled"), [(1, False), (101, True)])
def test_samples_that_are_loaded_again_under_other_ids_count_once(store, database, first_id, polled):
    start(store, database)
    database.run(EMPTY)
    if polled:
        taken(store)
    assert goes_on(store, database, rows(upto(110, 21), first_id=first_id)) == 10
    assert values(store) == upto(110)


@ON_SQLITE
@pytest.mark.soak
@pytest.mark.parametrize(
    ("source", "first_id"), covering([{"late_rows": 10}, {"dataset": {"input": {"rows": "events"}}}], [1, 5001])
)
def test_a_large_table_or_events_loaded_again_stop_it(store, database, source, first_id):
    start(store, database, rows(upto(100), first_id=1001), **source)
    assert "loaded again" in stops(store, database, EMPTY, rows(upto(110), first_id=first_id))
    lp.rebuild(store, "d", treat_as="same", yes=True)
    assert (values(store), state(store)) == (upto(110), "current")


@ON_SQLITE
def test_so_it_does_where_the_known_rows_come_only_after_many_pages(store, database, monkeypatch):
    start(store, database, late_rows=10)
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 80)
    assert "loaded again" in stops(store, database, EMPTY, rows(upto(110), first_id=101))
    lp.rebuild(store, "d", treat_as="same", yes=True)
    assert values(store) == upto(110)


@ON_SQLITE
@WINDOWS
@pytest.mark.parametrize("count", [2, 60])
def test_a_restored_backup_that_gives_out_ids_again(store, database, late_rows, count):
    start(store, database, late_rows=late_rows)
    restored = ("DELETE FROM readings WHERE id > 60", rows(upto(100 + count, 101), first_id=61))
    if (late_rows, count) == (50_000, 2):
        goes_on(store, database, *restored)
    else:
        stops(store, database, *restored)
        lp.rebuild(store, "d", treat_as="new", yes=True)
    goes_on(store, database, rows(upto(200, 101 + count), first_id=61 + count))
    assert values(store) == upto(200)


@ON_SQLITE
@WINDOWS
def test_ids_that_start_again_below_rows_that_stay(store, database, late_rows):
    start(store, database, late_rows=late_rows)
    stops(store, database, "DELETE FROM readings WHERE id < 95", rows(upto(130, 101), first_id=1))
    lp.rebuild(store, "d", treat_as="new", yes=True)
    assert values(store) == upto(130)


@ON_SQLITE
@WINDOWS
def test_ids_that_are_given_out_twice_are_taken(store, database, late_rows):
    start(store, database, late_rows=late_rows)
    assert goes_on(store, database, rows(upto(130, 101), first_id=1)) == 30
    assert values(store) == upto(130)


@WINDOWS
def test_deletes_and_updates_stop_nothing(store, database, late_rows):
    start(store, database, late_rows=late_rows)
    changes = [
        "UPDATE readings SET v = v + 1000",
        "UPDATE readings SET host = 'renamed'",
        "UPDATE readings SET t = '2024-06-01 00:00:00' WHERE id IN (1, 50, 95)",
        "UPDATE readings SET t = '2024-07-01 00:00:00' WHERE id = 103",
        "UPDATE readings SET t = '2024-08-01 00:00:00', v = 0 WHERE id IN (100, 104)",
        "DELETE FROM readings WHERE id > 80",
        "DELETE FROM readings WHERE id < 70",
        EMPTY,
    ]
    for number, change in enumerate(changes, start=101):
        assert goes_on(store, database, change, rows([number])) == 1, change
    assert values(store) == upto(108)


@ON_SQLITE
def test_a_row_that_takes_the_time_of_a_deleted_one_is_new(store, database):
    start(store, database, rows([1], host="a"), query="SELECT t, host, v FROM readings", cursor="t")
    assert goes_on(store, database, EMPTY) == 0
    assert goes_on(store, database, rows([1], host="b")) == 1
    database.run(EMPTY, rows([1], host="c", v=2))
    assert taken(store) == 1


@ON_SQLITE
def test_records_that_change_under_a_time_of_update_stop_nothing(store, database):
    database.run(rows([1, 2]), "ALTER TABLE readings ADD changed", "UPDATE readings SET changed = 'second ' || id")
    read_from(store, database, cursor="changed", dataset={"keys": ["host"], "input": {"skip": ["id"]}})
    taken(store)
    database.run(rows([3]), "UPDATE readings SET changed = 'second ' || (5 - id), v = v * 10 WHERE id > 1")
    taken(store)
    database.run("UPDATE readings SET changed = 'second 4', v = 2 WHERE id = 2")
    taken(store)
    assert values(store) == [1, 2, 30]


def retype(database, column, kind, using=None):
    if database.scheme == "postgresql":
        return [f"ALTER TABLE readings ALTER {column} TYPE {kind}" + f" USING {using}" * bool(using)]
    if database.scheme == "mysql":
        return [f"ALTER TABLE readings MODIFY {column} {kind}"]
    columns = {"id": "id", "t": "t", "host": "host", "v": "v"} | {
        column: f"CAST({using or column} AS {kind}) AS {column}"
    }
    copy = f"CREATE TABLE copy AS SELECT {', '.join(columns.values())} FROM readings"
    return [copy, "DROP TABLE readings", "ALTER TABLE copy RENAME TO readings"]


@WINDOWS
def test_a_cursor_may_become_any_type_of_number(store, database, late_rows):
    start(store, database, rows(set(upto(100)) - {7, 98}), late_rows=late_rows, keys=["v"])
    for number, (kind, late) in enumerate([("decimal(12, 2)", 7), ("double precision", 98), ("int", 103)], start=101):
        goes_on(store, database, *retype(database, "id", kind), *retype(database, "v", kind), rows({number, late}))
    assert values(store) == upto(103)


@WINDOWS
@pytest.mark.parametrize("database", SERVERS, indirect=True)
@pytest.mark.parametrize("cursor", ["t", "id"])
def test_the_time_may_get_a_zone(store, database, late_rows, cursor):
    """The servers are in Japan, so every instant moves by nine hours."""
    start(store, database, late_rows=late_rows, cursor=cursor, dataset={"input": {"skip": ["id"]}})
    zoned = "timestamp null" if database.scheme == "mysql" else "timestamptz"
    tie = rows([100], first_id=101, host="other", v=101)
    assert goes_on(store, database, *retype(database, "t", zoned), tie, rows(upto(700, 102))) == 600
    assert values(store) == upto(700)


@pytest.mark.parametrize("database", SERVERS, indirect=True)
def test_a_cursor_may_lose_its_fractions(store, database):
    kind = "datetime" if database.scheme == "mysql" else "timestamp"
    database.run(*retype(database, "t", f"{kind}(6)"))
    start(store, database, rows(upto(100), minutes=0.011), cursor="t", dataset={"input": {"skip": ["id"]}})
    assert goes_on(store, database, *retype(database, "t", f"{kind}(0)"), rows([101])) == 1


@WINDOWS
def test_a_cursor_that_sorts_in_another_way_stops_it(store, database, late_rows):
    start(store, database, late_rows=late_rows)
    text = "text" if database.scheme == "sqlite" else "varchar(9)"
    assert "treat_as='same'" not in stops(store, database, *retype(database, "id", text), rows([101]))
    with pytest.raises(RefusedError, match="does not suit"):
        lp.rebuild(store, "d", treat_as="same", yes=True)
    database.run("UPDATE readings SET id = '990' WHERE v = 101")
    lp.rebuild(store, "d", after="99", yes=True)
    assert values(store) == upto(101)


@ON_SQLITE
@WINDOWS
def test_times_may_go_from_numbers_to_text(store, database, late_rows):
    database.run(rows(upto(100)), *retype(database, "t", "int", "strftime('%s', t)"))
    read_from(store, database, late_rows=late_rows, cursor="t", dataset={"input": {"skip": ["id"]}})
    taken(store)
    assert goes_on(store, database, *retype(database, "t", "text", "datetime(t, 'unixepoch')"), rows([101])) == 1


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_old_rows_may_be_deleted_while_the_cursor_gets_a_zone(store, database):
    start(store, database, cursor="t", dataset={"input": {"skip": ["id"]}})
    assert (
        goes_on(store, database, f"{EMPTY} WHERE id < 30", *retype(database, "t", "timestamptz"), rows(upto(150, 101)))
        == 50
    )


@pytest.mark.parametrize("keys", [[], ["host"]])
def test_columns_may_come_and_go_while_rows_tie(store, database, keys):
    def tie(host):
        return f"INSERT INTO readings (t, host) VALUES ('2024-01-01 01:40:00', '{host}')"

    source = {"cursor": "t", "dataset": {"input": {"skip": ["id"]}}}
    start(store, database, **source)
    database.run("ALTER TABLE readings ADD site varchar(9) DEFAULT 'north'")
    read_from(store, database, FIELDS | {"site": {"type": "text"}}, keys=keys, **source)
    assert goes_on(store, database, tie("a")) == 1
    assert goes_on(store, database, "ALTER TABLE readings DROP COLUMN v", tie("b")) == 1
    assert lp.sql(store, "d", "SELECT host FROM collected WHERE v IS NULL ORDER BY 1").rows() == [("a",), ("b",)]


@ON_SQLITE
def test_a_tie_that_only_a_dropped_column_told_apart_stops_it(store, database):
    start(store, database, rows([1]), cursor="t", dataset={"input": {"skip": ["id"]}})
    assert "1 new row" in stops(store, database, rows([1], v=2), "ALTER TABLE readings DROP COLUMN v")
    assert sum(each.rows for each in lp.rebuild(store, "d", treat_as="new", yes=True)) == 1


@ON_SQLITE
@pytest.mark.parametrize("column", ["id", "host", "v"])
def test_a_new_way_to_read_a_column_repeats_no_row(store, database, column, monkeypatch):
    start(store, database, late_rows=10, cursor="t", keys=["id", "host"])
    columns = SQLite.columns
    monkeypatch.setattr(SQLite, "columns", lambda *given: columns(*given) | {column: Reading(f"{column} || '0'")})
    assert goes_on(store, database, rows([101])) == 1


@ON_SQLITE
def test_a_backfill_of_many_pages_repeats_no_row(store, database, monkeypatch):
    start(store, database, rows(upto(520, 501)))
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 120)
    assert goes_on(store, database, rows(upto(100))) == 100
    assert values(store) == [*upto(100), *upto(520, 501)]


@ON_SQLITE
@pytest.mark.parametrize("late_rows", [50_000, 3])
def test_the_position_levels_off_while_old_rows_are_deleted(store, database, late_rows, monkeypatch):
    monkeypatch.setattr(database_window, "LEAST_REMEMBERED", 10)
    monkeypatch.setattr(database_stretches, "LEAST_ROWS", 20)
    monkeypatch.setattr(database_stretches, "MOST_CHARACTERS", 100)
    read_from(store, database, late_rows=late_rows)
    [status], sizes = lp.status(store), []
    for last in range(20, 820, 20):
        database.run(f"DELETE FROM readings WHERE id <= {last - 30}", rows(upto(last, last - 19)))
        store.clock.now += timedelta(minutes=1)
        assert taken(store) == 20
        sizes.append(len(json.dumps(catalog.positions.read(store, status.dataset, lp.source_status(store)[0].source))))
    assert max(sizes[25:]) < 1.05 * max(sizes[:15])


@ON_SQLITE
@pytest.mark.parametrize("seed", range(SEED, SEED + 60) if LONG else range(2))
def test_any_run_of_changes_ends_with_each_row_once(store, database, seed, monkeypatch):
    """A person who knows what happened answers each stop. Only ids that are given out again may cause one."""
    monkeypatch.setattr(database_window, "LEAST_REMEMBERED", 20)
    monkeypatch.setattr(database_stretches, "LEAST_ROWS", 25)
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 160)
    chance, made, last_id = random.Random(seed), 0, 0
    read_from(store, database, late_rows=chance.choice([2, 15, 50_000]))
    for _ in range(12):
        change, cut = (
            chance.choice(["none", "purge", "lag", "update", "restart", "restore"]),
            chance.randint(0, last_id),
        )
        if change == "lag":
            database.run(f"CREATE TABLE late AS SELECT * FROM readings WHERE id > {cut}", f"{EMPTY} WHERE id > {cut}")
            assert taken(store) == 0
            database.run("INSERT INTO readings SELECT * FROM late", "DROP TABLE late")
        elif change == "purge":
            database.run(f"{EMPTY} WHERE id <= {cut}")
        elif change == "update":
            database.run(f"UPDATE readings SET v = v + 100000 WHERE id > {cut}")
        elif change != "none":
            database.run(f"{EMPTY} WHERE id > {(last_id := cut * (change == 'restore'))}")
        more = chance.choice([1, 5, 30, 60])
        database.run(rows(upto(made + more, made + 1), first_id=last_id + 1))
        made, last_id = made + more, last_id + more
        try:
            taken(store)
        except InputError:
            assert change in ("restart", "restore")
            lp.rebuild(store, "d", treat_as="new", yes=True)
        assert values(store) == upto(made), change


@ON_SQLITE
@pytest.mark.parametrize("is_polled_empty", [False, True])
def test_a_poll_in_the_middle_of_a_reload_takes_no_row_from_below_the_window(store, database, is_polled_empty):
    start(store, database, late_rows=10)
    database.run(EMPTY)
    if is_polled_empty:
        taken(store)
    assert "loaded again" in stops(store, database, rows(upto(50), first_id=101))
    database.run(rows(upto(110, 51), first_id=151))
    lp.rebuild(store, "d", treat_as="same", yes=True)
    assert values(store) == upto(110)


@ON_SQLITE
@pytest.mark.parametrize("other", [{"host": "new"}, {"minutes": -60}])
def test_an_emptied_table_goes_on_with_older_rows_that_cannot_have_been_collected(store, database, other):
    start(store, database, late_rows=10)
    assert goes_on(store, database, EMPTY, rows(upto(50), first_id=101, **other)) == 50
