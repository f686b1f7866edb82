"""Each operation after three tiers of merging, with late rows, against the oracle."""

import itertools
import math
import random
from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.store.tables.database import open_for_reading
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.support import add, at, define

THREE_TIERS = ["1 day: 1 hour", "3 days: 1 day", "1 month: 1 month"]
PERCENTILES = ["P1", "P25", "MEDIAN", "P95", "P99", "P99_9"]
MOMENTS = ["SUM", "AVG", "MIN", "MAX", "COUNT", "FIRST", "LAST", "STDDEV", "VARIANCE", "DISTINCT"]
KINDS = {
    "negative": ("float", lambda chance: -chance.expovariate(0.01)),
    "zeros": ("float", lambda chance: chance.choice([0.0, -0.0, 0.0, chance.gauss(0, 1)])),
    "heavy": ("float", lambda chance: chance.paretovariate(0.1)),
    "tiny": ("float", lambda chance: 10 ** chance.uniform(-100, -90)),
    "constant": ("float", lambda chance: 7.25),
    "offset": ("float", lambda chance: 1e9 + chance.choice([0.1, 0.2, 0.3])),
    "cents": ("float", lambda chance: 2e7 + chance.randrange(9) / 100),
    "narrow": ("float", lambda chance: chance.choice([-327.68, 327.67, 327.66])),
    "sparse": ("float", lambda chance: chance.choice([None, chance.randrange(999) / 10])),
    "huge": ("integer", lambda chance: 2**63 - 1 - chance.randrange(5)),
    "money": ("decimal", lambda chance: Decimal(10**15) + Decimal(chance.randrange(999)) / 100),
}


def age_in_two_halves(store, deliver):
    for half in range(2):
        deliver(half)
        for now in ("01-10", "01-25", "06-01"):
            lp.run(store, "d", as_of=at(now))


def test_awkward_numbers(store):
    chance, operations = random.Random(5), MOMENTS + PERCENTILES
    define(store, THREE_TIERS, {name: {"type": kind, "operations": operations} for name, (kind, _) in KINDS.items()})
    rows = [
        {"t": at("01-01") + timedelta(hours=chance.randrange(600))}
        | {name: draw(chance) for name, (_, draw) in KINDS.items()}
        for _ in range(4200)
    ]
    age_in_two_halves(store, lambda half: add(store, rows[half::2]))
    results = {f"{name}_{operation}": (name, operation) for name in KINDS for operation in operations}
    [expected] = oracle.aggregate(rows, "1 month", results).values()
    [found] = lp.sql(store, "d", "FROM rule_3").to_dicts()
    for name, value in expected.items():
        if isinstance(value, float):
            assert math.isclose(found[name], value, rel_tol=0.01 if isinstance(value, oracle.Near) else 1e-9), name
        else:
            assert found[name] == value, name
    assert {found[f"constant_{name}"] for name in PERCENTILES} == {7.25}


def test_text_booleans_and_times(store):
    chance, operations = random.Random(6), ["MIN", "MAX", "COUNT", "FIRST", "LAST", "DISTINCT"]
    draws = {
        "text": ["é", "z", "", "Z", None],
        "boolean": [True, False, None],
        "datetime": [at("05-05"), at("1969-01-01"), None],
    }
    define(
        store,
        THREE_TIERS,
        {kind: {"type": kind, "operations": operations} for kind in draws},
        input={"overlap": "keep"},
    )
    rows = [
        {"t": at("01-01") + timedelta(days=chance.randrange(50))}
        | {kind: chance.choice(values) for kind, values in draws.items()}
        for _ in range(4200)
    ]
    age_in_two_halves(store, lambda half: add(store, rows[half::2]))
    results = {f"{kind}_{operation}": (kind, operation) for kind in draws for operation in operations}
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_3"), oracle.aggregate(rows, "1 month", results))


def test_distinct_error_and_size_are_bounded(store):
    groups, values = 12, 40_000
    define(store, THREE_TIERS, {"k": {"type": "text"}, "user": {"type": "integer", "operations": ["DISTINCT", "P95"]}})
    number = np.arange(groups * values)
    rows = pl.DataFrame({"hour": number % 601, "k": (number % groups).astype(str), "user": number}).select(
        "k", "user", t=pl.lit(at("01-01")) + pl.duration(hours="hour")
    )
    # The halves overlap, so values repeat.
    age_in_two_halves(
        store, lambda half: lp.collect(store, "d", rows.tail(-999) if half else rows.head(200_000), overlap="keep")
    )
    errors = lp.sql(store, "d", "SELECT user_DISTINCT FROM rule_3").to_series() / values - 1
    assert len(errors) == groups
    assert math.sqrt((errors**2).mean()) < 0.01
    with open_for_reading(store, lp.status(store)[0].dataset) as database:
        sizes = "SELECT max(len(f3_hashes_integer)), max(len(f3_bins)) FROM data.rule_3"
        hashes, bins = database.row(sizes)
    assert hashes == 16_384
    assert bins < 700


@pytest.mark.parametrize(
    ("kind", "value", "stored"),
    [("integer", 0, 0xE220A8397B1DCDAF), ("text", "abc", 0x900150983CD24FB0)],
)
def test_stored_hashes_are_the_published_ones(store, kind, value, stored):
    """The first outputs of SplitMix64 and MD5, so that no library's version can change a stored sketch."""
    define(store, fields={"x": {"type": kind, "operations": ["DISTINCT"]}})
    add(store, [{"t": at("01-01"), "x": value}])
    lp.run(store, "d")
    with open_for_reading(store, lp.status(store)[0].dataset) as database:
        assert database.row(f"SELECT f2_hashes_{kind} FROM data.rule_1") == ([stored - 2**64],)


def test_large_segments_keep_missing_and_empty_keys_apart(store):
    """These are grouped by one number made of all keys, which small ones are not."""
    define(store, fields={"a": {"type": "text"}, "b": {"type": "text"}, "v": {"type": "float", "operations": ["SUM"]}})
    hours = ["1969-12-31 23:59", "01-01 10:00", "01-01 11:00"]
    keys = list(itertools.product(map(at, hours), ["x", "", None], ["x", "y", None]))
    rows = [{"t": t, "a": a, "b": b, "v": number / 4} for number, (t, a, b) in enumerate(keys)]
    lp.collect(store, "d", pl.concat([pl.DataFrame(rows)] * 2000))
    lp.run(store, "d")
    expected = oracle.aggregate(rows, "1 hour", {"v": ("v", "SUM")}, ["a", "b"])
    repeated = {group: {name: value * 2000 for name, value in values.items()} for group, values in expected.items()}
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), repeated, ["a", "b"])


@pytest.mark.parametrize("value", [32767.0, 2.0**31 - 1])
def test_packed_floats_do_not_wrap_round(store, value):
    define(store, fields={"v": {"type": "float", "operations": ["SUM", "P1", "P99"]}})
    lp.collect(store, "d", pl.DataFrame({"t": at("01-01"), "v": np.repeat([-value, value], [2000, 98_000])}))
    lp.run(store, "d")
    [(total, *ends)] = lp.sql(store, "d", "SELECT v_SUM, v_P1, v_P99 FROM rule_1").rows()
    assert (total, ends) == (96_000 * value, pytest.approx([-value, value], rel=0.01))


def test_very_full_bins_keep_their_exact_counts(store):
    """The median lies on the last of the ones, so a count that is off by one moves it."""
    define(store, THREE_TIERS, {"v": {"type": "float", "operations": ["MEDIAN", "P51"]}})
    values = np.repeat([1.0, 100.0], [70_001, 70_000])
    rows = pl.DataFrame({"t": at("01-01"), "v": values})
    age_in_two_halves(store, lambda half: lp.collect(store, "d", rows.gather_every(2, half), overlap="keep"))
    [(median, above)] = lp.sql(store, "d", "SELECT v_MEDIAN, v_P51 FROM rule_3").rows()
    assert (median, above) == (pytest.approx(1, rel=0.01), pytest.approx(100, rel=0.01))
