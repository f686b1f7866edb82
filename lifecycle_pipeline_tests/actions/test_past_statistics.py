"""With a moved clock: statistics of the past are what `status` said at the time."""

from datetime import timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.engine import summarising, time_ranges
from lifecycle_pipeline_tests.support import add, at, define

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
FIELDS = {"host": {"type": "text"}, "v": {"type": "float"}}


def rows(start, end, hosts=3, every="10m"):
    times = pl.datetime_range(start, end, every, closed="left", eager=True).to_frame("t")
    both = times.join(pl.DataFrame({"host": [f"h{number}" for number in range(hosts)]}), how="cross")
    return both.with_columns(v=pl.int_range(pl.len()).cast(pl.Float64).add(start.timestamp()).sin() * 100)


def figure(store, tier, name, period="1 week"):
    [found] = [each for each in lp.stats(store, "d", period=period).of(tier) if each.name == name]
    return found


def test_rows_and_space_are_as_status_showed_them_after_every_kind_of_change(store, clock):
    define(store, ["1 day: 1 hour", "2 days: 1 day"], FIELDS, undo_window="2 hours")
    changes = [
        lambda: lp.collect(store, "d", rows(clock.now - 30 * DAY, clock.now)),
        lambda: lp.run(store, "d"),
        lambda: lp.undo(store, "d"),
        lambda: (lp.activate(store, "d", yes=True), lp.run(store, "d")),
        lambda: None,
        lambda: add(store, [{"t": clock.now, "host": "late", "v": 1}]),
        lambda: lp.free_space(store, "d", yes=True),
        lambda: lp.retract(store, "d", max(each.batch for each in lp.batches(store)), yes=True),
        lambda: lp.erase(store, "d", where="host = 'h1'", yes=True),
        lambda: define(store, ["1 day: 1 day"], FIELDS),
        lambda: lp.run(store, "d"),
        lambda: None,
    ]
    seen = []
    for change in changes:
        clock.now += HOUR
        change()
        [status] = lp.status(store, "d")
        seen.append({"all": status} | status.held)
    measures = {(each.tier, each.name): each for each in lp.stats(store, "d", period="6 hours").measures}
    for tier in ("all", "collected", "rule_1"):
        for name, held in (("rows held", "rows"), ("space used", "bytes")):
            found = measures[tier, name]
            assert [*found.previous_series, *found.series] == [getattr(each.get(tier), held, 0) for each in seen]
    assert len({each["all"].bytes for each in seen}) > 5


def test_the_rows_of_an_undone_cycle_were_not_moved(store, clock):
    define(store, ["1 day: 1 hour", "2 days: delete"], FIELDS)
    for _ in range(2):
        lp.collect(store, "d", rows(clock.now - 3 * DAY, clock.now - 3 * DAY + HOUR))
        lp.run(store, "d")
        clock.now += 2 * HOUR
    assert [figure(store, tier, "rows moved").value for tier in ("rule_1", "rule_2", "all")] == [36, 6, 42]
    lp.undo(store, "d")
    assert [figure(store, tier, "rows moved").value for tier in ("rule_1", "rule_2", "all")] == [18, 3, 21]


def test_the_rows_that_a_rule_moved_before_it_failed_were_moved(store, monkeypatch):
    monkeypatch.setattr(summarising, "SLICE_BYTES", 1)
    monkeypatch.setattr(time_ranges, "_SEGMENTS_IN_A_BUNDLE", 1)
    define(store)
    for day in (1, 2, 3):
        add(store, [(f"01-0{day}", 1)])
    store.notify = lambda progress: 1 / 0
    with pytest.raises(lp.LifecycleError, match="It had moved 2 rows"):
        lp.run(store, "d")
    assert figure(store, "rule_1", "rows moved").value == 2


@pytest.mark.parametrize(("stray", "days_ago"), [("2205-01-01", 0), ("2205-01-01", 100), ("1970-01-01", 100)])
def test_a_stray_row_leaves_the_outlook_alone(store, clock, stray, days_ago):
    end, outlooks = clock.now - days_ago * DAY, []
    usual = rows(end - 5 * DAY, end)
    for name, own in (("d", usual), ("e", pl.concat([usual, rows(at(stray), at(stray) + HOUR).head(1)]))):
        define(store, ["2 days: 1 hour", "100 years: delete"], FIELDS, name)
        lp.collect(store, name, own)
        before = lp.stats(store, name)
        lp.run(store, name)
        outlooks.append(
            [each for found in (before, lp.stats(store, name)) for each in (found.rows_per_day, found.level_off_bytes)]
        )
    assert outlooks[1] == pytest.approx(outlooks[0], rel=0.05)
    assert outlooks[1][::2] == pytest.approx([432, 432], rel=0.02)


def test_the_level_off_size_is_what_status_comes_to_show(store, clock):
    define(store, ["2 days: 1 hour", "4 days: 1 day", "8 days: delete"], FIELDS)
    estimates = []
    for _ in range(6):
        clock.now += 2 * DAY
        lp.collect(store, "d", rows(clock.now - 2 * DAY, clock.now, hosts=20))
        lp.run(store, "d")
        estimates.append(lp.stats(store, "d").level_off_bytes)
    size = lp.status(store)[0].bytes
    assert estimates == pytest.approx([size] * 6, rel=0.35)
    assert estimates[-1] == pytest.approx(size, rel=0.15)
