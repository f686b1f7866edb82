"""What the Cassandra and HBase sources share, on both servers."""

from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.sources import scan_tally, scanning
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.feeds import FIELDS, scanned
from lifecycle_pipeline_tests.sources.scanned_tables import CassandraTable, HBaseTable
from lifecycle_pipeline_tests.support import define, select

pytestmark = java_servers.MARKS


@pytest.fixture(params=[CassandraTable, HBaseTable])
def table(request, store, monkeypatch):
    made = request.param(monkeypatch, lateness="2 hours")
    define(store, fields=FIELDS, sources=[made.source])
    return made


def row(time, v, host="a"):
    return {"t": time if "-" in time else f"2024-01-01 {time}", "host": host, "v": v}


def collected(store):
    lp.collect(store, "d")
    return [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")]


def memories(store):
    return store.value("SELECT count(*) FROM positions WHERE key LIKE 'memory %'")


def test_late_rows_are_taken_once_and_the_memory_levels_off(store, table, clock, monkeypatch):
    monkeypatch.setattr(scanning, "_MOST_MEMORIES", 2)
    assert collected(store) == []
    table.add(row("01:00", 1), row("12:00", 2), row("2205-01-01", 3))
    assert collected(store) == [1, 2, 3]
    # At the very limit, at a time that was read, and again.
    table.add(row("10:00", 4, "b"), row("12:00", 5, "b"), row("12:00", 2))
    assert collected(store) == [1, 2, 3, 4, 5]
    for hour in (13, 14, 15):
        table.add(row(f"{hour}:00", hour), row(f"{hour - 2}:30", hour + 10, "c"))
        lp.collect(store, "d")
        assert memories(store) <= 2
    assert collected(store) == [1, 2, 3, 4, 5, 13, 14, 15, 23, 24, 25]
    states = []
    for _ in range(2):
        states.append(lp.source_status(store, check=True)[0].state)
        clock.now += timedelta(minutes=1)
    assert states == ["current", "behind"]


@pytest.mark.parametrize("stretches", [1000, 2])
def test_rows_that_come_after_the_lateness_are_found_by_counting(store, table, monkeypatch, stretches):
    monkeypatch.setattr(scan_tally, "_MOST_STRETCHES", stretches)
    table.add(row("01:00", 1), row("01:00", 2, "c"), row("05:00", 3), row("12:00", 4))
    assert collected(store) == [1, 2, 3, 4]
    # A writer that was offline, and a row that is sent again.
    table.add(row("01:00", 1), *(row(f"0{hour}:30", 10 + hour, "b") for hour in (0, 1, 3, 4)))
    assert collected(store) == collected(store) == [1, 2, 3, 4, 10, 11, 13, 14]
    assert lp.source_status(store)[0].last_error is None
    # These cannot be told from the collected ones.
    table.remove(row("01:00", 1))
    table.add(*(row(f"01:1{n}", 20) for n in range(1 + (stretches == 2))))
    assert len(collected(store)) == 8
    assert "NOT collected at least 1 row" in lp.source_status(store)[0].last_error
    # Nor is a row new that was gone for a while.
    table.remove(row("05:00", 3))
    lp.collect(store, "d")
    table.add(row("05:00", 3))
    assert len(collected(store)) == 8


def test_a_recount_reaches_only_so_far(store, table, monkeypatch):
    monkeypatch.setattr(scan_tally, "_MOST_ROWS", 2)
    table.add(row("01:00", 1), row("03:00", 2), row("05:00", 3), row("12:00", 4))
    lp.collect(store, "d")
    table.add(row("01:30", 5), row("03:30", 6))
    assert collected(store) == [1, 2, 3, 4, 6]


def test_rows_that_are_written_behind_a_scans_back_come_with_the_next(store, table, monkeypatch):
    """The scan itself goes on to meet rows that are a day newer."""
    for name, size in (scanned.Cassandra.sizes | scanned.HBase.sizes).items():
        monkeypatch.setattr(name, size)
    hosts, take = [f"h{number:02}" for number in range(12)], scanning.Scans._taking
    table.add(*(row("12:00", 1, host) for host in hosts))
    coming = [[row(time, 1, host) for time in ("12:01", "2024-01-02") for host in hosts]]

    def writing(scans, step):
        if coming and "scan" in scans._position:
            table.add(*coming.pop())
        return take(scans, step)

    monkeypatch.setattr(scanning.Scans, "_taking", writing)
    assert len(collected(store)) < 36
    assert len(collected(store)) == 36
    assert select(store, "SELECT count(DISTINCT (t, host)) FROM collected") == [(36,)]


@pytest.mark.parametrize(("choice", "expected"), [("new", [1, 2, 3]), ("same", [1, 3])])
def test_a_cursor_that_falls_back_stops_it(store, table, choice, expected):
    table.add(row("12:00", 1))
    lp.collect(store, "d")
    table.remove(row("12:00", 1))
    assert collected(store) == [1]
    table.add(row("01:00", 2))
    with pytest.raises(InputError, match=r"has stopped.*newest rows are gone"):
        lp.collect(store, "d")
    lp.rebuild(store, "d", treat_as=choice, yes=True)
    table.add(row("13:00", 3))
    assert collected(store) == expected


def test_a_definition_that_would_reject_every_row_fails_the_source(store, table):
    table.add(row("12:00", 1))
    for keys, said in (
        ({"sources": [table.source | {"table": table.source["table"] + "x"}]}, "no table"),
        (
            {"fields": FIELDS | {"t": {"type": "datetime", "from": "at"}}, "input": {"skip": ["t"]}},
            "no column 'at' for",
        ),
    ):
        define(store, name="e", **{"fields": FIELDS, "sources": [table.source]} | keys)
        with pytest.raises(InputError, match=said):
            lp.collect(store, "e")
