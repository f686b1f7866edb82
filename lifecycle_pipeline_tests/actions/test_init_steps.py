"""`init` proposes operations on steps only where each series is plainly one instrument."""

import itertools
import random
from datetime import timedelta

import pytest
from ruamel.yaml import YAML

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import add, at, define, offer

HOURS = [at("01-01") + timedelta(hours=hour) for hour in range(120)]


def tariff(time):
    return "day" if 6 <= time.hour < 22 else "night"


def proposed(tmp_path, rows):
    (path := tmp_path / "meter.csv").write_text(
        "time,k,v\n" + "".join(f"{t.isoformat()},{k},{v}\n" for t, k, v in rows)
    )
    text = lp.init(path)
    return YAML(typ="safe").load(text)["datasets"]["meter"]["fields"]["v"]["operations"], text


def test_counters_side_by_side_get_increase_even_with_a_reset(tmp_path):
    rows = [
        (time, key, (hour % 100) * 1.5 + start)
        for hour, time in enumerate(HOURS)
        for key, start in (("a", 0), ("b", 7))
    ]
    assert proposed(tmp_path, rows)[0] == ["INCREASE", "LAST", "AVG", "MIN", "MAX"]


def test_a_counter_whose_key_takes_turns_does_not(tmp_path):
    operations, text = proposed(tmp_path, [(time, tariff(time), hour * 1.5) for hour, time in enumerate(HOURS)])
    assert operations == ["LAST", "AVG", "MIN", "MAX"] and "'k' must not be a key, as it takes turns" in text


@pytest.mark.parametrize(("minutes", "is_weighted"), [([5], False), ([1, 2, 30, 90], True)])
def test_only_uneven_samples_get_tavg(tmp_path, minutes, is_weighted):
    chance = random.Random(0)
    times = itertools.accumulate((timedelta(minutes=chance.choice(minutes)) for _ in range(99)), initial=HOURS[0])
    operations, _ = proposed(tmp_path, [(time, "a", round(chance.random(), 3)) for time in times])
    assert operations == ["AVG", "MIN", "MAX", "SUM", *["TAVG"] * is_weighted]


def test_plan_warns_of_a_key_that_takes_turns_and_collect_adds_no_key(store):
    fields = {"k": {"type": "text"}, "v": {"type": "float", "operations": ["INCREASE"]}}
    define(store, fields=fields, input={"unknown_fields": "add"})
    add(store, [{"t": time, "k": tariff(time), "v": hour} for hour, time in enumerate(HOURS)])
    assert "the key 'k' take turns" in str(lp.plan(store, "d"))
    with pytest.raises(lp.BatchesRefusedError, match="'status' would be a key"):
        offer(store, [{"t": at("02-01"), "k": "day", "v": 200, "status": "ok"}])
