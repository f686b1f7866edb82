import itertools
from datetime import timedelta

import pytest

from lifecycle_pipeline.actions.collecting.source_control import source_status
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.sources import database_stretches, database_table, database_window
from lifecycle_pipeline_tests.sources.tables import FIELDS, SERVERS, read_from, taken, values
from lifecycle_pipeline_tests.support import assert_law, select


def insert(*rows):
    """Each is (id, minute, host, v)."""
    spelled = (f"({i}, '2024-01-01 00:{m:02}:00', {f'{h!r}' if h else 'NULL'}, {v})" for i, m, h, v in rows)
    return f"INSERT INTO readings VALUES {', '.join(spelled)}"


def test_rows_that_tie_or_commit_late_are_taken_once(store, database):
    read_from(store, database, query="SELECT t, host, v FROM readings -- all\n;", cursor="T")
    assert taken(store) == 0
    database.run(insert((1, 5, "a", 1), (2, 9, "a", 2), (3, 9, "a", 2)))
    assert taken(store) == 3
    database.run(insert((4, 9, "a", 2), (5, 9, None, 3), (6, 1, "b", 4)))
    assert source_status(store, check=True)[0].lag == "3 rows"
    assert (taken(store), taken(store)) == (3, 0)
    database.run("UPDATE readings SET v = 100 WHERE id = 1", "DELETE FROM readings WHERE id = 6")
    assert taken(store) == 0
    assert values(store) == [1, 2, 2, 2, 3, 4]
    assert source_status(store, check=True)[0].state == "current"
    assert_law(store)


def test_pages_and_partitions_lose_nothing_when_interrupted(store, database, monkeypatch):
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 80)
    big = 2**60
    database.run(insert(*((big + n // 7, 0, f"h{n % 5}" if n % 4 else None, n) for n in range(100))))
    read_from(store, database, partition_key="host", partitions=3, late_rows=10)
    read_page, pages = database_window.Window.next_page, itertools.count()
    with monkeypatch.context() as broken, pytest.raises(InputError, match="ZeroDivision"):
        broken.setattr(database_window.Window, "next_page", lambda *given: 1 / (2 - next(pages)) and read_page(*given))
        taken(store)
    assert 0 < len(values(store)) < 100
    taken(store)
    assert values(store) == list(range(100))
    # Nine collected rows have a later cursor than the first of these, and far more than the others.
    database.run(insert((big + 12, 0, "late", 100), (big + 1, 0, "later", 101), (big, 0, "h1", 102)))
    assert taken(store) == 2
    # The third has the cursor and keys of an earlier row.
    assert values(store) == list(range(102))
    assert f"NOT collected 1 row with a 'id' of {big}," in source_status(store)[0].last_error


@pytest.mark.parametrize("cursor", ["id", "t"])
def test_rows_far_behind_the_window_are_taken_once(store, database, clock, monkeypatch, cursor):
    def rows(numbers):
        return insert(*((n, n, "a", n) for n in numbers))

    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 24)
    monkeypatch.setattr(database_stretches, "LEAST_ROWS", 5)
    early = [n for n in range(3, 60) if n % 10 and not 21 < n < 40]
    database.run(rows(early))
    read_from(
        store, database, query=f"SELECT {'id, ' * (cursor == 'id')}t, v FROM readings", cursor=cursor, late_rows=2
    )
    assert (taken(store), taken(store)) == (len(early), 0)
    database.run(rows(set(range(60)) - set(early)), "DELETE FROM readings WHERE id = 25 OR id = 5")
    clock.now += timedelta(minutes=1)
    taken(store)
    assert values(store) == [n for n in range(60) if n != 25]
    # A table that is emptied and loaded again has no new rows.
    for change in ("DELETE FROM readings WHERE id < 40", rows(n for n in range(40) if n != 25)):
        database.run(change)
        clock.now += timedelta(minutes=1)
        assert taken(store) == 0
    assert source_status(store, check=True)[0].last_error is None


@pytest.mark.parametrize("database", SERVERS[:1], indirect=True)
def test_each_poll_counts_two_stretches_and_all_get_their_turn(store, database, monkeypatch):
    monkeypatch.setattr(database_table, "CELLS_PER_PAGE", 40)
    monkeypatch.setattr(database_stretches, "LEAST_ROWS", 5)
    monkeypatch.setattr(database_stretches, "MOST_CHARACTERS", 0)
    database.run(insert(*((2 * n, 0, "a", n) for n in range(50))))
    read_from(store, database, late_rows=2)
    assert (taken(store), taken(store)) == (50, 0)
    database.run(insert((41, 0, "a", 50), (91, 0, "a", 51)))
    assert source_status(store, check=True)[0].state == "behind"
    count, counted, said = database_table.Table.count, [], []
    monkeypatch.setattr(database_table.Table, "count", lambda *given: counted.append(given[1]) or count(*given))
    store.notify = said.append
    assert sum(taken(store) for _ in range(6)) == 1
    assert len(counted) == 12
    [warning] = said
    assert "NOT collected 1 row with a 'id' from " in warning


def test_keys_tell_a_new_row_from_one_that_was_deleted(store, database):
    read_from(store, database, cursor="t", keys=["id"])
    database.run(insert((1, 0, "a", 1), (2, 0, "a", 2)))
    taken(store)
    database.run("DELETE FROM readings WHERE id = 1", "UPDATE readings SET v = 9", insert((3, 0, "a", 3)))
    taken(store)
    assert values(store) == [1, 2, 3]


def test_an_updated_row_is_not_taken_for_a_new_one_that_ties(store, sqlite):
    sqlite.run("CREATE TABLE readings (id, t, host, v)", insert((1, 0, "a", 1)))
    read_from(store, sqlite, query="SELECT t, host, v FROM readings", cursor="t")
    for changes in (
        [],
        ["UPDATE readings SET v = 10", insert((2, 0, "b", 2))],
        ["UPDATE readings SET v = 20 WHERE id = 2"],
        ["INSERT INTO readings (rowid, t, v) VALUES (0, '2024-01-01 00:00:00', 3)"],
    ):
        sqlite.run(*changes)
        taken(store)
    assert values(store) == [1, 2, 3]


def test_a_refused_page_is_read_again_once_the_definition_is_mended(store, sqlite):
    sqlite.run(
        "CREATE TABLE readings (id, t, host, v, extra)", "INSERT INTO readings VALUES (1, '2024-01-01', 'a', 1, 2)"
    )
    read_from(store, sqlite)
    with pytest.raises(InputError, match="extra"):
        taken(store)
    assert source_status(store)[0].state == "failing"
    read_from(store, sqlite, FIELDS | {"extra": {"type": "integer"}})
    assert taken(store) == 1


def test_an_edited_query_does_not_deliver_its_rows_again(store, sqlite):
    sqlite.run("CREATE TABLE readings (id, t, host, v)", insert((1, 0, "a", 1)))
    read_from(store, sqlite)
    taken(store)
    former = source_status(store)[0].source
    sqlite.run(insert((2, 0, "a", 2)))
    read_from(store, sqlite, query="SELECT * FROM readings")
    with pytest.raises(InputError, match="under another address"):
        taken(store)
    read_from(store, sqlite, query="SELECT * FROM readings", name=former)
    assert taken(store) == 1
    read_from(store, sqlite, name=former, cursor="v")
    with pytest.raises(InputError, match="the cursor is now 'v'"):
        taken(store)


def test_sqlite_columns_may_mix_types(store, sqlite):
    rows = "(1, '2024-01-01T00:00:00Z', NULL, 9007199254740993), (2, '2024-01-01 01:00:00', 7, 2.0)"
    sqlite.run("CREATE TABLE readings (id, t datetime, host, v)", f"INSERT INTO readings VALUES {rows}")
    read_from(store, sqlite)
    taken(store)
    assert select(store, "SELECT host, v FROM collected ORDER BY t") == [(None, 9007199254740993), ("7", 2)]


@pytest.mark.parametrize("database", SERVERS, indirect=True)
def test_an_open_transaction_is_taken_when_it_commits(store, database):
    read_from(store, database)
    with database.connect() as slow:
        slow.cursor().execute(insert((1, 0, "a", 1)))
        database.run(insert((2, 0, "a", 2)))
        assert taken(store) == 1
        slow.commit()
    assert taken(store) == 1
    assert values(store) == [1, 2]


@pytest.mark.parametrize("database", SERVERS, indirect=True)
def test_a_refusal_names_its_cause_and_no_secret(store, database, monkeypatch):
    read_from(store, database, query="DELETE FROM readings")
    with pytest.raises(InputError, match="syntax"):
        taken(store)
    monkeypatch.setenv("DB_PASSWORD", "wrong/secret")
    with pytest.raises(InputError, match=r"authentication failed|Access denied"):
        taken(store)
    stored = b"".join(path.read_bytes() for path in store.home.glob("catalog.sqlite*"))
    assert b"secret" not in stored.replace(b"secret is", b"")
    assert b"s3c" not in stored


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_format_with_day_and_month_swapped_stores_no_wrong_date(store, database):
    database.run(insert(*((n, 0, "a", n) for n in (1, 2, 3))), "UPDATE readings SET t = (11 + v) || '/01/2024'")
    read_from(store, database, FIELDS | {"t": {"type": "datetime", "format": "%m/%d/%Y"}})
    with pytest.raises(InputError, match="2 values of 't' do not suit"):
        taken(store)
    read_from(store, database, FIELDS | {"t": {"type": "datetime", "format": "%d/%m/%Y"}})
    assert taken(store) == 3
