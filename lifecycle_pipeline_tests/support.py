"""Short ways to set up and question a real store."""

import itertools
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

import lifecycle_pipeline as lp

PROJECT = Path(__file__).parent.parent
REAL_DATA = PROJECT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="../shared/data is absent")
_files = itertools.count()


def at(text):
    """'01-08 12:00' is in 2024, and UTC."""
    moment = datetime.fromisoformat(text if text[4] == "-" else f"2024-{text}")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Clock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now


def rule(text):
    """'7 days: 1 hour' or '5 years: delete'."""
    age, action = text.split(": ")
    return {"older_than": age} | ({"delete": True} if action == "delete" else {"aggregate": action})


def definitions(rules=("7 days: 1 hour",), fields=None, name="d", **keys):
    """One dataset with the time field `t`, and by default a float `v` with SUM and AVG."""
    fields = {"t": {"type": "datetime"}} | (fields or {"v": {"type": "float", "operations": ["SUM", "AVG"]}})
    dataset = {"time_field": "t", "fields": fields} | keys
    if not rules:
        return {"datasets": {name: dataset}}
    return {"strategies": {name: {"rules": list(map(rule, rules))}}, "datasets": {name: dataset | {"strategy": name}}}


def define(store, rules=("7 days: 1 hour",), fields=None, name="d", active=True, **keys):
    """Creates or changes the dataset, and activates it."""
    if name in [each.dataset.name for each in lp.status(store)]:
        lp.deactivate(store, name)
    lp.apply(store, definitions(rules, fields, name, **keys), yes=True)
    if rules and active:
        lp.activate(store, name, yes=True)


def write_rows(store, rows):
    """Rows as a JSON Lines file beside the store. A pair is (t, v)."""
    records = [row if isinstance(row, dict) else {"t": at(row[0]), "v": row[1]} for row in rows]
    path = store.home.parent / f"rows-{os.getpid()}-{next(_files)}.jsonl"
    text = lambda value: value.isoformat() if hasattr(value, "isoformat") else str(value)  # noqa: E731
    path.write_text("".join(json.dumps(record, default=text) + "\n" for record in records))
    return path


def add(store, rows, name="d"):
    """Rows that are new, though they may share their times with stored ones."""
    return lp.collect(store, name, [write_rows(store, rows)], overlap="keep")


def offer(store, rows, name="d", **options):
    """Rows that are judged against the stored ones."""
    return lp.collect(store, name, [write_rows(store, rows)], **options)


def select(store, text, name="d"):
    return lp.sql(store, name, text).rows()


def assert_law(store, name="d"):
    [status] = lp.status(store, name)
    held = [
        "SELECT count(*) AS n FROM collected",
        *(f"SELECT sum(_rows) FROM {tier.name}" for tier in status.tiers[1:]),
    ]
    [(total,)] = select(store, f"SELECT sum(n) FROM ({' UNION ALL '.join(held)})", name)
    assert status.accepted == total + status.deleted


def command(store, *arguments, stdin="", env=None, cwd=None):
    """The real command in its own process, on the real clock. `store` may be a path."""
    return subprocess.run(
        [sys.executable, "-m", "lifecycle_pipeline.cli", *map(str, arguments)],
        env=os.environ | {"LIFECYCLE_HOME": str(getattr(store, "home", store))} | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=300,
    )
