"""Strategies, zones and rows for property tests."""

import random
from datetime import timedelta
from decimal import Decimal

from hypothesis import strategies as st

from lifecycle_pipeline_tests.support import at

ZONES = [
    "UTC",
    "America/New_York",
    "Asia/Kolkata",
    "America/Havana",
    "Europe/Brussels",
    "America/Santiago",
    "Asia/Kathmandu",
]
GRAINS = [
    "5 minutes",
    "30 minutes",
    "1 hour",
    "2 hours",
    "6 hours",
    "1 day",
    "1 week",
    "1 month",
    "1 quarter",
    "1 year",
]
AGES = ["90 minutes", "12 hours", "2 days", "1 week", "20 days", "1 month", "3 months", "1 year"]
# Clock changes, a week across a month's end, and a year's end.
BUSY_TIMES = [
    "03-10 05:00",
    "03-31 01:00",
    "04-07 03:00",
    "09-08 04:00",
    "10-27 01:00",
    "11-03 05:00",
    "02-01",
    "2025-01-01",
]

EXACT = ["SUM", "AVG", "MIN", "MAX", "COUNT", "FIRST", "LAST", "STDDEV", "VARIANCE", "WAVG", "DISTINCT"]
FIELDS = {
    "k": {"type": "text"},
    "on": {"type": "boolean"},
    "v": {"type": "float", "operations": [*EXACT, "MEDIAN", "P95"]},
    "n": {"type": "integer", "operations": ["SUM", "MAX"]},
    "price": {"type": "decimal", "operations": ["SUM", "LAST"]},
}
KEYS = ["k", "on"]
RESULTS = {f"{name}_{each}": (name, each) for name, field in FIELDS.items() for each in field.get("operations", ())}


@st.composite
def rule_chains(draw, deleting=True):
    grains = sorted(draw(st.lists(st.sampled_from(GRAINS), min_size=1, max_size=4)), key=GRAINS.index)
    actions = grains + ["delete"] * (deleting and draw(st.booleans()))
    ages = draw(st.lists(st.sampled_from(AGES), min_size=len(actions), max_size=len(actions), unique=True))
    return [f"{age}: {action}" for age, action in zip(sorted(ages, key=AGES.index), actions, strict=True)]


def some_rows(seed, count=120):
    chance = random.Random(seed)

    def maybe(value):
        return None if chance.random() < 0.15 else value

    return [
        {
            "t": at(chance.choice(BUSY_TIMES))
            + timedelta(minutes=chance.randint(-6, 6) * chance.choice([1, 15, 60, 1440])),
            "k": maybe(chance.choice(["a", "b", ""])),
            "on": maybe(chance.random() < 0.8),
            "v": maybe(chance.choice([0.0, 1.5, chance.uniform(-1e3, 1e3), round(chance.uniform(0, 9), 1)])),
            "n": maybe(chance.choice([chance.randint(0, 99), 2**63 - 1 - chance.randint(0, 9)])),
            "price": maybe(Decimal(chance.randint(-999, 999)) / 100),
        }
        for _ in range(count)
    ]


seeds = st.integers(0, 2**32)
cycle_times = st.lists(
    st.builds(lambda busy, hours: at(busy) + timedelta(hours=hours), st.sampled_from(BUSY_TIMES), st.integers(0, 3000)),
    min_size=2,
    max_size=4,
)
