import io
import json
import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.querying import ordering
from lifecycle_pipeline.engine import results
from lifecycle_pipeline.engine.output import encode
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import to_datetime, to_instant
from lifecycle_pipeline.model.query_times import query_range
from lifecycle_pipeline_tests.support import add, at, command, define

FIELDS = {"host": {"type": "text"}, "v": {"type": "float", "operations": ["SUM", "MAX"]}}


def every(step, start, end):
    return pl.datetime_range(at(start), at(end), step, closed="left", eager=True).to_frame("t").with_columns(v=1.0)


def test_times_as_dashboards_write_them():
    def ends(start, end):
        return tuple(map(to_datetime, query_range(start, end, "Europe/Berlin", to_instant(at("03-31 10:20")))))

    assert ends("now-15m", "now") == (at("03-31 10:05"), at("03-31 10:20"))
    assert ends("now-90s", "NOW + 2 hours") == (at("03-31 10:18:30"), at("03-31 12:20"))
    # The clocks went forward that night.
    assert ends("now-1d", "now-1h") == (at("03-30 11:20"), at("03-31 09:20"))
    assert ends("now/d", "now/d") == (at("03-30 23:00"), at("03-31 22:00"))
    assert ends("now-1M/M", "now-1M/M") == (at("01-31 23:00"), at("02-29 23:00"))
    # Its first eight digits are a date too.
    assert ends("1701011200000", 1704067200500) == (at("2023-11-26 15:06:40"), at("01-01 00:00:00.5"))
    assert ends("2023", "20240101") == (at("2022-12-31 23:00"), at("2023-12-31 23:00"))
    with pytest.raises(InputError, match="could be a date"):
        ends("202403011200", None)
    for wrong in (
        "now-7",
        "now-7x",
        "nowhere",
        "now-999999999y",
        "now+999999999d",
        "now-999y",
        "1704067200",
        "9" * 5000,
    ):
        with pytest.raises(InputError, match=r"is not a time|out of range"):
            ends(wrong, None)


def test_auto_takes_the_finest_grain_that_fits(store, clock):
    clock.now = at("03-01")
    define(store, ["10 days: 2 hours"])
    assert lp.query(store, "d", "auto").is_empty()
    lp.collect(store, "d", every("1m", "02-01", "03-01"))

    def auto(**options):
        found = lp.query(store, "d", "auto", **options)
        return found.height, set(found["_grain"])

    assert auto(start="now-7d", points=168) == (168, {"1 hour"})
    assert auto(start="now-7d", points=167) == (84, {"2 hours"})
    assert auto(start="now-1h", end="2999") == (60, {"1 minute"})
    assert auto(points=1) == (1, {"1 month"})
    assert auto(points=240) == (232, {"3 hours"})
    lp.run(store, "d")
    assert auto(points=240) == (174, {"4 hours"})
    add(store, [("2023-01-01", 1)])
    for options in ({"points": 1}, {"points": 0}, {"limit": 0}):
        with pytest.raises(InputError):
            auto(**options)
    with pytest.raises(InputError, match="by='auto'"):
        lp.query(store, "d", "day", points=5)


@pytest.mark.parametrize("run_bytes", [3000, 10**9])
def test_order_and_limit_are_the_same_in_memory_and_from_disk(store, monkeypatch, run_bytes):
    define(store, (), FIELDS)
    draw = random.Random(1)
    rows = [
        (at("01-01") + timedelta(hours=hour), f"a-long-name-of-a-host-{host}", draw.choice([None, *range(20)]))
        for hour in range(100)
        for host in range(3)
    ]
    add(store, [{"t": t, "host": host, "v": v} for t, host, v in rows])
    monkeypatch.setattr(ordering, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(results, "_PIECE_CELLS", 200)
    falling = sorted(rows, key=lambda row: (row[2] is None, -(row[2] or 0)))
    for limit in (None, 7, 150, 10**30):
        found = lp.query(store, "d", "hour", columns="v_MAX", order_by="-v", limit=limit)
        assert found["t", "host", "v_MAX"].rows() == falling[:limit]
    found = lp.query(store, "d", "hour", columns="v_SUM", order_by=["-HOST", "v_MAX"])
    assert found.columns == ["t", "host", "v_SUM", "_rows", "_grain"]
    expected = sorted(rows, key=lambda row: (-int(row[1][-1]), row[2] is None, row[2] or 0))
    assert found["t", "host"].rows() == [row[:2] for row in expected]
    assert lp.query(store, "d", "hour", limit=4)["t", "host", "v_MAX"].rows() == rows[:4]
    assert lp.query(store, "d", "hour", start="2025", order_by="host").is_empty()


def test_an_order_that_is_not_clear_is_refused(store):
    define(store, (), FIELDS)
    with pytest.raises(InputError, match="v_SUM, v_MAX"):
        lp.query(store, "d", "all", order_by="-v")
    with pytest.raises(InputError, match="no column 'host'"):
        lp.query(store, "d", "all", keys="", order_by="host")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe"])
def test_local_times_are_zoneinfos(zone):
    times = every("7h", "01-01", "12-01")["t"].to_list()
    frame = pl.DataFrame({"^t$": [*times, None]})
    written = json.loads(b"".join(encode([frame, frame.clear()], "json", zone)))
    assert [row["^t$"] for row in written] == [*(each.astimezone(ZoneInfo(zone)).isoformat() for each in times), None]
    assert pl.read_parquet(io.BytesIO(b"".join(encode([frame], "parquet", zone)))).dtypes[0].time_zone == zone


def test_berlins_march_reads_as_march(store):
    define(store, (), timezone="Europe/Berlin")
    define(store, (), name="india", timezone="+05:30")
    for name in ("d", "india"):
        add(store, [("03-10", 1), ("04-10", 2)], name)
    assert str(lp.query(store, "d", "month", local_times=True)["t"][0]) == "2024-03-01 00:00:00+01:00"
    assert str(lp.query(store, "india", "month", local_times=True)["t"][0]) == "2024-03-01 00:00:00+05:30"
    table = command(store, "query", "d", "--by", "month", "--order-by", "-v_SUM", "--limit", "1").stdout
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["2024-04-01T00:00:00+02:00"]


def test_local_times_of_a_wide_answer_and_of_an_offset_however_it_is_spelled():
    wide = pl.DataFrame({"t": [at("03-01")]} | {f"v{number}": [1] for number in range(2000)})
    [row] = json.loads(b"".join(encode([wide], "json", "UTC+2")))
    assert (row["t"], len(row)) == ("2024-03-01T02:00:00+02:00", 2001)
    written = pl.read_parquet(io.BytesIO(b"".join(encode([wide[["t"]]], "parquet", "UTC+2"))))
    assert str(written.item()) == "2024-03-01 02:00:00+02:00"


@pytest.mark.parametrize("offset", ["-09:30", "+04:30", "+05:30", "+05:45", "+06:30", "+08:45", "+09:30"])
def test_parquet_keeps_an_offset_that_is_no_whole_hour(offset):
    times = [at("01-01"), at("07-01"), at("2010-01-01")]
    written = pl.read_parquet(io.BytesIO(b"".join(encode([pl.DataFrame({"t": times})], "parquet", f"UTC{offset}"))))
    assert [(each, str(each)[-6:]) for each in written["t"]] == [(each, offset) for each in times]


def test_ordering_by_a_counter_that_is_not_shown_adds_no_rows(store):
    define(store, (), {"v": {"type": "float"}, "c": {"type": "float", "operations": ["INCREASE"]}})
    add(store, [{"t": at(day), "v": v, "c": c} for day, v, c in (("01-01", 1, 0), ("01-05", 2, 4), ("01-06", 3, 9))])
    assert lp.query(store, "d", "day", columns="v", order_by="-c")["v"].to_list() == [2, 1, 3]
