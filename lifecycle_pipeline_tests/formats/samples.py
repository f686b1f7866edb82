"""The rows in the stores of released formats, and the questions that every release must answer alike."""

import json
import random
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import at

NOW = at("04-21")
ZONE = "America/New_York"
_OF_ANY_TYPE = ["COUNT", "MIN", "MAX", "FIRST", "LAST", "DISTINCT"]
_OF_NUMBERS = [*_OF_ANY_TYPE, "SUM", "AVG", "WAVG", "STDDEV", "VARIANCE", "MEDIAN", "P95"]
FIELDS = {
    "host": {"type": "text"},
    "rack": {"type": "integer", "operations": ["GROUPBY"], "drop_at_rule": 3},
    "load": {"type": "float", "operations": _OF_NUMBERS},
    "seconds": {"type": "integer", "operations": _OF_NUMBERS},
    "price": {"type": "decimal", "scale": 2, "operations": _OF_NUMBERS},
    "up": {"type": "boolean", "operations": [*_OF_ANY_TYPE, "SUM", "AVG", "WAVG"]},
    "note": {"type": "text", "operations": _OF_ANY_TYPE},
    "day": {"type": "date", "operations": _OF_ANY_TYPE},
    "seen": {"type": "datetime", "operations": _OF_ANY_TYPE},
    "address": {"type": "text", "operations": []},
}


def rich_rows(first, days, minutes):
    """A row of two hosts every so many minutes, with a tenth of the values missing."""
    chance, rows = random.Random(first), []
    for step in range(days * 1440 // minutes):
        time = at(first) + timedelta(minutes=step * minutes)
        for host in ("a", "b"):
            values = {
                "load": chance.randrange(10_000) / 100,
                "price": Decimal(chance.randrange(10_000)) / 100,
                "up": chance.random() < 0.8,
                "note": chance.choice(["ok", "slow", "Zoë"]),
                "day": time.date(),
                "seen": time + timedelta(microseconds=chance.randrange(10**6)),
                "address": f"10.0.0.{chance.randrange(4)}",
            }
            known = {name: value if chance.random() < 0.9 else None for name, value in values.items()}
            rows.append({"t": time, "host": host, "rack": step % 2, "seconds": chance.randrange(1, 60)} | known)
    return rows


RICH_BATCHES = [rich_rows("2023-11-20", 120, 1200), rich_rows("03-19", 30, 40), rich_rows("04-18", 2, 240)]


def records(*days):
    return [{"t": at(day), "host": host, "disk": disk, "v": 1} for day in days for host in "ab" for disk in "xy"]


def fill_plant(path, rows):
    """The table that the dataset `plant` reads."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS readings (id INTEGER PRIMARY KEY, t TEXT, v REAL)")
        readings = [(number, f"2024-04-{number:02}T00:00:00Z", 2**number) for number in range(1, rows + 1)]
        database.executemany("INSERT OR IGNORE INTO readings VALUES (?, ?, ?)", readings)


def answers(store):
    """As JSON gives them back. Floats are cut to ten digits, as the order of additions may differ."""
    # The words that format 1 took for no value are now written down, and tested apart.
    found = {"definitions": re.sub(r"    input:\n      missing_cells:\n(        - .*\n)+", "", lp.export(store))}
    for status in lp.status(store):
        name, views = status.dataset.name, status.dataset.views
        tables = [*(tier.name for tier in status.tiers), "rejected", *(f"history_{view}" for view in views)]
        frames = {table: lp.sql(store, name, f"FROM {table} ORDER BY ALL") for table in tables}
        frames |= {f"by {by}": lp.query(store, name, by) for by in ("day", "month", "all")}
        found[name] = {place: [frame.columns, *map(_cut, frame.rows())] for place, frame in frames.items()} | {
            "state": [status.state, status.accepted, status.deleted],
            "batches": [[each.batch, each.source, each.rows, each.rejected] for each in lp.batches(store, name)],
            "cycles": [[each.cycle, each.undone, each.undo_until] for each in lp.cycles(store, name)],
            "loads": [[str(run), run.is_complete] for view in views for run in lp.view_status(store, view).runs],
        }
    return json.loads(json.dumps(found, default=str))


def _cut(row):
    return [f"{value:.10g}" if isinstance(value, float) else value for value in row]
