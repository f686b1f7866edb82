from datetime import timedelta

import polars as pl
import pytest

from lifecycle_pipeline.model.calendar import Calendar, before
from lifecycle_pipeline.model.instants import parse_instant, to_datetime, to_instant, to_text
from lifecycle_pipeline.model.layout import Column, Layout
from lifecycle_pipeline.model.periods import Age, Grain
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.support import at

CLOCK_CHANGES = [
    ("America/New_York", "03-10 07:00"),
    ("America/New_York", "11-03 06:00"),
    ("Europe/Brussels", "10-27 01:00"),
    ("America/Havana", "2023-11-05 05:00"),  # midnight twice
    ("America/Havana", "03-10 05:00"),  # no midnight
    ("America/Santiago", "04-07 03:00"),  # back from midnight
    ("Australia/Lord_Howe", "04-06 15:00"),  # by half an hour
    ("Australia/Lord_Howe", "10-05 15:30"),
    ("Pacific/Chatham", "09-28 14:00"),  # at 02:45
    ("Pacific/Apia", "2011-12-30 10:00"),  # a whole date skipped
    ("Asia/Kathmandu", "1985-12-31 18:30"),
    ("Europe/London", "1968-02-18 02:00"),  # before 1970
]
GRAINS = ["20 minutes", "1 hour", "2 hours", "3 hours", "12 hours", "1 day", "1 week", "1 month", "1 quarter", "1 year"]


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
def test_buckets_follow_the_local_clock_round_a_change(zone, change):
    minutes = [*range(-125, 125, 12), *range(-3000, 3000, 211), -1, 0]
    moments = [at(change) + timedelta(minutes=each) for each in minutes]
    instants = [to_instant(moment) for moment in moments]
    for grain in GRAINS:
        calendar = Calendar(Grain.parse(grain), zone)
        whole = [oracle.bucket(moment, grain, zone, split_weeks=False) for moment in moments]
        assert [to_datetime(calendar.start(instant)) for instant in instants] == whole, grain
        layout = Layout(calendar.grain, zone, Column("f1", "t", "datetime"), (), (), None, 1)
        stored = pl.DataFrame({"t": instants}).select(bucket_starts(pl.col("t"), layout, min(instants), max(instants)))
        assert list(map(to_datetime, stored["t"])) == [oracle.bucket(moment, grain, zone) for moment in moments], grain


@pytest.mark.parametrize(
    ("now", "age", "zone", "expected"),
    [
        ("03-31 12:00", "1 month", "UTC", "02-29 12:00"),
        ("02-29 12:00", "1 year", "UTC", "2023-02-28 12:00"),
        ("01-31 12:00", "1 month", "UTC", "2023-12-31 12:00"),
        ("03-11 12:00", "2 days", "America/New_York", "03-09 13:00"),
        ("03-11 12:00", "48 hours", "America/New_York", "03-09 12:00"),
        ("11-10 06:30", "1 week", "America/New_York", "11-03 05:30"),
        ("03-01 01:00", "1 month", "-02:00", "01-30 01:00"),
    ],
)
def test_ages_of_days_and_longer_go_by_the_local_calendar(now, age, zone, expected):
    assert to_datetime(before(to_instant(at(now)), Age.parse(age), zone)) == at(expected)


@pytest.mark.parametrize("text", ["2024", "2024-01", "2024-01-01", "2023-12-31T23:00:00Z"])
def test_a_year_or_month_stands_for_its_local_start(text):
    assert to_text(parse_instant(text, "Europe/Oslo")) == "2023-12-31T23:00:00Z"
