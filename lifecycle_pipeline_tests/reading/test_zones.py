"""Local times, zones' names, times without a year, and stamps that end their interval."""

import zoneinfo
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from lifecycle_pipeline.model import calendar, instants
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline_tests.reading.support import column, parquet, read
from lifecycle_pipeline_tests.support import at

CHICAGO = {"timezone": "America/Chicago"}
HOUR = timedelta(hours=1)


@pytest.fixture(params=["the host's", "the package's"])
def rules(request):
    def choose(path):
        zoneinfo.reset_tzpath(path)
        for cache in (
            zoneinfo.ZoneInfo.clear_cache,
            instants.zone_named.cache_clear,
            calendar._scan_for_changes.cache_clear,
        ):
            cache()

    choose([] if request.param == "the package's" else None)
    yield
    choose(None)


def test_every_zone_in_which_polars_differs_goes_by_zoneinfo(rules):
    readings = [
        datetime(year, month, 15, 12) for year in (1970, 1975, 2000, 2026, 2027, 2101) for month in range(1, 13)
    ]
    readings.append(datetime(2026, 12, 31, 23, 30))
    series, content, differing = pl.Series(readings), parquet(t=readings), 0
    for name in sorted(zoneinfo.available_timezones() - {"localtime"}):
        zone = zoneinfo.ZoneInfo(name)
        placed = [each.replace(tzinfo=zone).astimezone(UTC) for each in readings]
        try:
            by_polars = series.dt.replace_time_zone(name, ambiguous="earliest", non_existent="null").dt.epoch("s")
        except pl.exceptions.PolarsError:
            by_polars = pl.Series()
        if by_polars.head(60).to_list() != [each.timestamp() for each in placed[:60]] or name == "America/Vancouver":
            existing = [
                each
                for each, local in zip(placed, readings, strict=True)
                if each.astimezone(zone).replace(tzinfo=None) == local
            ]
            assert [row[0] for row in read(content, {}, timezone=name, repeated_hour="earlier").rows] == existing, name
            differing += 1
    assert differing > 1


@pytest.mark.parametrize("zone", ["America/Chicago", "Australia/Lord_Howe", "Africa/Casablanca", "America/Havana"])
def test_every_quarter_of_an_hour_of_a_year_comes_back(zone):
    times = [at("01-01") + number * HOUR / 4 for number in range(366 * 96)]
    content = parquet(t=[each.astimezone(zoneinfo.ZoneInfo(zone)).replace(tzinfo=None) for each in times])
    assert [row[0] for row in read(content, {}, timezone=zone, repeated_hour="in_order").rows] == times


@pytest.mark.parametrize("pattern", [None, "%Y-%m-%d %H:%M:%S %Z", "%Y-%m-%d %H:%M:%S"])
def test_a_zones_own_names_settle_the_repeated_hour_too(pattern):
    cells = ["2024-07-01 12:00:00 CDT", "2024-11-03 01:30:00 CST", "2024-11-03 01:30:00 CDT", "2024-07-01 12:00:00 CST"]
    field = {"type": "datetime", "format": pattern}
    expected = [at("07-01 17:00"), at("11-03 07:30"), at("11-03 06:30"), at("07-01 18:00")]
    assert column(cells, field, **CHICAGO) == (expected, [])
    assert column(cells[1:2], field, timezone="Asia/Shanghai")[0] == [at("11-02 17:30")]
    with pytest.raises(InputError, match=r"input\.timezone"):
        column(cells, field)


@pytest.mark.parametrize(
    ("cell", "zone"),
    [
        ("2024-03-15 19:35 IST", "Asia/Kolkata"),
        ("2024-03-15 22:05 PST", "Asia/Manila"),
        ("Sat Mar 16 01:05:00 AEDT 2024", "Australia/Sydney"),
        ("3/15/2024 9:05 AM CDT", "America/Chicago"),
        ("2024-03-15T09:05:00CDT", "America/Chicago"),
        ("2024-03-15 15:05 CET", "America/Chicago"),
        *((f"2024-03-15 {clock}", None) for clock in ("08:05:00 -0600 CST", "08:05-06:00 (CST)", "08:05 CST (-06:00)")),
        *((f"2024-03-15 {clock}", None) for clock in ("17:05:00 +0300 +03", "15:05 GMT+1", "15:05 Europe/Paris")),
        ("2024-03-15T15:05:00+01:00[Europe/Paris]", None),
    ],
)
def test_names_that_the_zone_or_an_offset_settles(cell, zone):
    assert column([cell], "datetime", timezone=zone) == ([at("03-15 14:05")], [])


@pytest.mark.parametrize("pattern", ["%d-%m %H:%M:%S", "%b %e %H:%M:%S", "%a %d.%m. %H:%M:%S", "%m/%d %H:%M:%S"])
@pytest.mark.parametrize("stated", [False, True])
def test_the_year_is_asked_for_and_turns(pattern, stated, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 50)
    moments = [
        "2023-01-20",
        "2023-12-31T23:59:58",
        "01-01T00:00:01",
        "2023-12-31T23:59:59",
        "02-29",
        "12-15",
        "2025-01-15",
    ]
    times, field = list(map(at, moments)), {"type": "datetime", "format": pattern if stated else None}
    cells = [each.strftime(pattern) for each in times]
    with pytest.raises(InputError, match=r"(?s)no year.*input\.year"):
        column(cells, field)
    assert column(cells, field, year=2023) == (times, [])
    assert "is not a date in that year" in column(cells, field, year=2022)[1][0]


def test_a_century_that_would_lie_far_ahead_is_asked_for():
    with pytest.raises(InputError, match=r"(?s)century.*input\.year: '1968'"):
        column(["3/15/68"], "date")
    assert [each.year for each in column(["3/15/68", "3/15/02"], "date", year=1968)[0]] == [1968, 2002]
    assert column(["3/15/68"], {"type": "date", "format": "%m/%d/%y"})[0][0].year == 2068


@pytest.mark.parametrize("clock", ["old", "new"])
@pytest.mark.parametrize("minutes", [15, 60])
def test_stamps_that_end_their_interval_by_either_clock(clock, minutes):
    step, zone = timedelta(minutes=minutes), zoneinfo.ZoneInfo("America/Chicago")
    starts = [at(day) + number * step for day in ("03-10", "11-03") for number in range(2 * 1440 // minutes)]
    by_old = [each.astimezone(zone).replace(tzinfo=None) + step for each in starts]
    stamps = by_old if clock == "old" else [(each + step).astimezone(zone) for each in starts]
    content = "t\n" + "".join(f"{each:%F %R}\n" for each in stamps).replace("03-11 00:00", "03-10 24:00")
    found = read(content, {}, time_marks="end", interval=f"{minutes} minutes", repeated_hour="in_order", **CHICAGO)
    assert ([row[0] for row in found.rows], found.rejected) == (starts, [])


@pytest.mark.parametrize(
    ("stamp", "interval", "start"),
    [
        ("2024-03-11T00:00-05:00", "1 day", "03-10 06:00"),
        ("2024-04-01", "1 month", "03-01 06:00"),
        ("2024-03-31", "1 month", "03-01 06:00"),
        ("2024-03-11T00:00Z", "10 seconds", "03-10 23:59:50"),
    ],
)
def test_longer_intervals_go_by_the_calendar(stamp, interval, start):
    assert read(f"t\n{stamp}\n", {}, time_marks="end", interval=interval, **CHICAGO).rows == [(at(start),)]


@pytest.mark.parametrize(("clock", "is_hinted"), [("02:00", True), ("02:30", False)])
def test_a_rejected_stamp_at_the_leap_names_the_key_for_ends(clock, is_hinted):
    [(_, reason)] = read(f"t,v\n2024-03-10 01:00,1\n2024-03-10 {clock},2\n", timezone="America/Chicago").rejected
    assert ("input.time_marks" in reason) == is_hinted


@pytest.mark.parametrize(
    "days",
    [
        ["2023-12-28", "2024-01-05", "2023-12-28", "2024-01-05"],
        ["2023-01-04", "2023-01-03", "2022-12-28", "2022-12-27"],
    ],
    ids=["series by series", "newest first"],
)
def test_rows_that_go_from_january_back_to_december_turn_the_year_back(days):
    times = list(map(at, days))
    assert column([f"{each:%b %d %T}" for each in times], "datetime", year=2023) == (times, [])


def test_neither_a_format_nor_an_early_year_moves_rows_to_another_century():
    fields = {"t": {"type": "date", "format": "%m/%d/%y"}}
    with pytest.raises(InputError, match="century"):
        read("t\n3/15/68\n", fields)
    assert [row[0].year for row in read("t\n3/15/55\n3/15/85\n3/15/15\n", fields, year=1955).rows] == [1955, 1985, 2015]
