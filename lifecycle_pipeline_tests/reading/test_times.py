from datetime import date, datetime

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline_tests.reading.support import column, parquet, read
from lifecycle_pipeline_tests.support import at

BRUSSELS = {"timezone": "Europe/Brussels"}
SPELLINGS = [
    *("2024-03-15T14:05:00Z", "2024-03-15 14:05", "2024-03-15 14:05:00.000", "2024-03-15 14:05:00,0"),
    "15.3.2024 14:5:0.000",
    *("2024-03-15T19:35:00+05:30", "2024-03-15 09:05:00 -0500", "2024-03-15 15:05:00+01", "2024-03-15 14:05:00 UTC"),
    *("2024/3/15 14:05:00", "15.03.2024 14:05", "15/03/2024 14:05", "3/15/2024 2:05 PM", "15-Mar-24 14:05"),
    *("March 15, 2024 2:05:00 pm", "Fri, 15 Mar 2024 14:05:00 GMT", "15/Mar/2024:15:05:00 +0100"),
    *(
        "Fri Mar 15 14:05:00 2024",
        "14:05:00 2024-03-15",
        "20240315T140500Z",
        "20240315140500",
        "2024-03-15-14.05.00.000000",
    ),
    *("1710511500", "1710511500.0", "1710511500000", "1710511500000000", "1710511500000000000", "2024年3月15日 14:05"),
    *(
        "2024-03-15 15:05 CET",
        "Fri Mar 15 2024 15:05:00 GMT+0100 (Central Europe)",
        "15.03.2024 14:05 - 15.03.2024 15:05",
    ),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling):
    assert column([spelling], "datetime") == ([at("03-15 14:05")], [])


def test_spellings_may_mix_and_what_is_no_time_is_rejected():
    wrong = ["2024-02-30", "9999-12-31", "0001-01-01", "soon", "45366", "2024-03-15 14:05 CST"]
    values, reasons = column([*SPELLINGS[:10], *wrong, "2024-03-15T14:05:00.123456789Z", "NA"], "datetime")
    assert (values, len(reasons)) == ([at("03-15 14:05")] * 10 + [at("03-15 14:05:00.123456"), None], len(wrong))


@pytest.mark.parametrize(
    ("pattern", "cell", "time"),
    [
        ("%m/%d/%Y %H:%M:%S.%f", "01/02/2024 03:04:05.5", "01-02 03:04:05.5"),
        ("%Y%m%d%H", "2024010203", "01-02 03:00"),
        ("%d.%m.%y %H:%M %z", "02.01.24 03:00 +01:00", "01-02 02:00"),
        ("%d.%m.%Y %H:%M", "31.01.2024 24:00", "02-01 00:00"),
        ("%Y-%j", "2024-033", "02-02"),
        ("epoch_s", "86400.000001", "1970-01-02 00:00:00.000001"),
        ("epoch_ms", "-1000", "1969-12-31 23:59:59"),
        ("epoch_ns", "1710511500123456789", "03-15 14:05:00.123456"),
        ("spreadsheet_days", "45366.5", "03-15 12:00"),
    ],
)
def test_formats(pattern, cell, time):
    assert column([cell], {"type": "datetime", "format": pattern}) == ([at(time)], [])


def test_seconds_are_not_taken_for_milliseconds_of_1970():
    assert column(["1710511500"], {"type": "datetime", "format": "epoch_ms"})[0] == []


def test_the_order_of_day_and_month_is_settled_by_any_row_or_refused(monkeypatch):
    with pytest.raises(InputError, match=r"(?s)ambiguous.*line 3.*fields\.v\.format: '%d/%m/%Y'"):
        column(["01/01/2024", "01/02/2024"], "date")
    with pytest.raises(InputError, match="ambiguous"):
        column(["01/02/2024", "13/01/2024", "01/13/2024"], "date")
    monkeypatch.setattr(text, "BLOCK_BYTES", 50)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 50)
    assert column(["01/02/2024"] * 9 + ["13/02/2024"], "date")[0][0] == date(2024, 2, 1)
    assert column(["01/02/2024"] * 9 + ["02/13/2024"], "date")[0][0] == date(2024, 1, 2)


def test_a_date_field_does_not_lose_a_time_of_day():
    assert column(["2024-01-02 00:00", "2024-01-02 10:00"], "date")[0] == [date(2024, 1, 2)]


def test_times_without_an_offset_need_a_zone_unless_the_dataset_is_in_utc():
    for content in ("t,v\n2024-07-01 12:00,1\n", parquet(t=[datetime(2024, 7, 1, 12)], v=[1])):
        with pytest.raises(InputError, match=r"(?s)ambiguous.*input\.timezone"):
            read(content, zone="Europe/Brussels")
        assert read(content, **BRUSSELS).rows[0][0] == at("07-01 10:00")
        assert read(content, timezone="-03:30").rows[0][0] == at("07-01 15:30")
    mixed = read("t,v\n2024-07-01 12:00,1\n2024-07-01 12:00Z,1\n", **BRUSSELS)
    assert [row[0] for row in mixed.rows] == [at("07-01 10:00"), at("07-01 12:00")]


def test_a_time_that_spring_skips_is_rejected():
    [(line, reason)] = read("t,v\n2024-03-31 01:30,1\n2024-03-31 02:30,2\n", **BRUSSELS).rejected
    assert (line, "does not exist in Europe/Brussels" in reason) == (3, True)


@pytest.mark.parametrize(
    ("rule", "rows", "hours"),
    [
        ("earlier", "a00 a00", [0, 0]),
        ("later", "a00 a00", [1, 1]),
        ("in_order", "a00 b00 a30 b30 a00 b00 a30 b30", [0, 0, 0, 0, 1, 1, 1, 1]),
        ("in_order", "a00 a00 a30 a30", [0, 1, 0, 1]),
        ("in_order", "a10 a40 a05 a50", [0, 0, 1, 1]),
    ],
)
def test_the_hour_that_autumn_repeats(rule, rows, hours):
    content = "t,k\n" + "".join(f"2024-10-27 02:{row[1:]},{row[0]}\n" for row in rows.split())
    with pytest.raises(InputError, match=r"(?s)ambiguous.*input\.repeated_hour"):
        read(content, {"k": "text"}, **BRUSSELS)
    assert [row[0].hour for row in read(content, {"k": "text"}, repeated_hour=rule, **BRUSSELS).rows] == hours


@pytest.mark.parametrize("dates", ["24/03/15 24/03/16", "24/03/15", "24.03.15", "11/11/15", "23/12/31 24/01/01"])
def test_dates_that_may_start_with_the_year_are_ambiguous(dates):
    with pytest.raises(InputError, match=r"(?s)year or the day.*'%y.%m.%d'"):
        column(dates.split(), "date")


def test_a_later_day_shows_that_the_year_comes_last(monkeypatch):
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 30)
    assert column(["24.03.15"] * 3 + ["25.03.15"], "date")[0][0] == date(2015, 3, 24)
    assert column(["24/03/99"], "date")[0] == [date(1999, 3, 24)]
    assert column(["24/03/15", "25/03/15"], "date")[0] == [date(2015, 3, 24), date(2015, 3, 25)]


def test_the_bounds_of_a_date_do_not_move_with_the_zone():
    january = {"type": "date", "min": "2024-01-01", "max": "2024-01-31"}
    days = ["2023-12-31", "2024-01-01", "2024-01-31", "2024-02-01"]
    assert column(days, january, zone="Europe/Brussels", **BRUSSELS)[0] == [date(2024, 1, 1), date(2024, 1, 31)]
