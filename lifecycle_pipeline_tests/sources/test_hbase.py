import itertools
import struct
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import requests

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.sources import hbase_gateway, hbase_table
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.feeds import FIELDS, row
from lifecycle_pipeline_tests.sources.scanned_tables import HBaseTable, milliseconds
from lifecycle_pipeline_tests.support import add, at, define, select

pytestmark = java_servers.MARKS
NOON, HOUR = milliseconds("2024-01-01 12:00"), 3_600_000


@pytest.fixture
def table():
    return HBaseTable()


def collected(store, columns="host, v"):
    lp.collect(store, "d")
    return select(store, f"SELECT {columns} FROM collected ORDER BY ALL")


@pytest.mark.parametrize(("keys", "changed"), [((), 1), (["host"], 10)])
def test_cells_that_are_put_later_make_no_partial_or_second_row(store, table, keys, changed):
    define(store, fields=FIELDS, sources=[table.source], keys=keys)
    table.put((b"\xff\0", NOON, row(1)), ("b", NOON, row(2)), ("c", NOON + 2 * HOUR, row(3)))
    assert collected(store) == [("h1", 1), ("h2", 2), ("h3", 3)]
    # A change, a new sample under an old key whose host stays, and a put that is sent again, twice.
    table.put((b"\xff\0", NOON + 3 * HOUR, {"v": 10}), ("b", NOON + 3 * HOUR, {"t": "2024-01-02", "v": 4}))
    for hours in (3, 4, 5):
        table.put(("c", NOON + hours * HOUR, row(3)))
        assert collected(store) == [("h1", changed), ("h2", 2), ("h2", 4), ("h3", 3)]
    assert select(store, "SELECT count(*) FROM rejected") == [(0,)]


def test_a_row_is_given_a_moment_to_be_put_whole(store, table, clock, monkeypatch):
    clock.now = datetime.now(UTC)
    define(store, fields=FIELDS, sources=[table.source])
    table.put(("a", None, {"t": "2024-01-01", "host": "a"}))
    waiting = SimpleNamespace(time=time.time, sleep=lambda _: table.put(("a", None, {"v": 1})))
    monkeypatch.setattr(hbase_table, "time", waiting)
    monkeypatch.setattr(hbase_table, "_SECONDS_BETWEEN_PUTS", 600)
    assert collected(store) == [("a", 1)]


def test_versions_are_samples_where_the_timestamp_is_the_time(store, table):
    fields = {"t": {"type": "datetime", "from": "_timestamp"}, "host": {"type": "text", "from": "_row"}}
    fields |= {"v": {"type": "float"}, "n": {"type": "integer", "from": "e:v"}}
    source = table.source | {"columns": ["d:v", "e"], "binary": {"d:v": "double", "e:v": "long"}}
    define(store, fields=fields, sources=[source])
    table.put(("a", NOON, {"v": struct.pack(">d", 0.1), "unread": "x"}), ("b", NOON, {"v": "12"}))
    table.put(("a", NOON + 1, {"v": struct.pack(">d", 1152), "e:v": struct.pack(">q", -(2**62) - 1)}))
    lp.collect(store, "d")
    table.put(("a", NOON - 1, {"v": struct.pack(">d", 3)}))
    assert collected(store, "epoch_ms(t), host, v, n") == [
        (NOON - 1, "a", 3, None),
        (NOON, "a", 0.1, None),
        (NOON + 1, "a", 1152, -(2**62) - 1),
    ]
    assert select(store, "SELECT contains(reason, '0x3132') FROM rejected") == [(True,)]


def test_a_binary_number_is_not_taken_for_digits(store, table):
    define(store, fields=FIELDS, sources=[table.source])
    table.put(("a", NOON, row(1) | {"v": struct.pack(">d", 1152)}), ("b", NOON, row(2) | {"host": ""}))
    assert [(each.rows, each.rejected) for each in lp.collect(store, "d")] == [(1, 1)]


@pytest.mark.parametrize("size", [2, 6, 7])
def test_rows_are_whole_and_all_there_whichever_answer_is_a_false_end(store, table, monkeypatch, size):
    monkeypatch.setattr(hbase_gateway, "CELLS_PER_REQUEST", size)
    table.add(*map(row, range(8)))
    send, gateway = requests.Session.send, hbase_gateway.Gateway(f"http://{table.address}", table.name)
    for failing in range(4):
        asked = itertools.count()

        def ending_early(session, request, failing=failing, asked=asked, **options):
            answer = send(session, request, **options)
            if request.method == "GET" and "scanner" in request.url and next(asked) == failing:
                answer.status_code = 204
            return answer

        monkeypatch.setattr(requests.Session, "send", ending_early)
        pages = [page["key"].value_counts() for page in gateway.scan()]
        assert [count for page in pages for count in page["count"]] == [3] * 8


def test_a_region_that_fails_every_scanner_does_not_pass_for_empty(table, monkeypatch):
    table.add(*map(row, range(8)))
    gateway, answers = hbase_gateway.Gateway(f"http://{table.address}", table.name), hbase_gateway.Gateway._answers
    # HBase itself fails this one.
    with pytest.raises(SourceError):
        list(gateway.scan(columns=["absent"]))
    monkeypatch.setattr(gateway, "_answers", lambda model: answers(gateway, model | {"endRow": "aDI="}))
    for which in ({}, {"end": b"i"}, {"keys": list(map(str.encode, table.contents()))}):
        with pytest.raises(SourceError, match="ended early"):
            list(gateway.scan(**which))


def test_an_absent_family_is_named(store, table):
    define(store, fields=FIELDS, sources=[table.source | {"columns": "x:v"}])
    with pytest.raises(InputError, match="no column family 'x'"):
        lp.collect(store, "d")


def test_publishing_follows_ageing_and_erasing(store):
    table, odd = HBaseTable(create=False), 'a/,%2F+ é\\"*;?#'
    place = f"hbase://{table.address}/{table.name}"
    define(store, fields=FIELDS, publish=place)
    times = ("01-01 10:05", "01-01 10:10", "02-01 10:00")
    add(store, [{"t": at(t), "host": host, "v": 2**n} for n, t in enumerate(times) for host in (odd, None)])

    def published():
        cells = table.contents().values()
        return sorted((each["d:t"][5:16], each.get("d:host", ""), each["d:v"], each["d:_rows"]) for each in cells)

    assert "2 periods written" in str(lp.publish(store, "d"))
    assert len(published()) == 6
    lp.run(store, "d")
    both = [("01-01T10:00", "3", "2"), ("02-01T10:00", "4", "1")]
    assert published() == [(t, host, v, rows) for t, v, rows in both for host in ("", odd)]
    assert 'd-2024-01|2024-01-01T10:00:00.000000Z|{"host":null}' in table.contents()
    add(store, [{"t": at("02-01 10:30"), "v": 8}])
    lp.run(store, "d")
    lp.erase(store, "d", where="host IS NOT NULL", yes=True)
    assert published() == [("01-01T10:00", "", "3", "2"), ("02-01T10:00", "", "12", "2")]
    assert lp.publish(store, "d").unchanged == 2
    table.put(("d-2024-03|of somebody else", None, {"v": 1}))
    add(store, [{"t": at("03-01"), "v": 1}])
    with pytest.raises(RefusedError, match="did not publish"):
        lp.publish(store, "d")
    assert len(table.contents()) == 3
