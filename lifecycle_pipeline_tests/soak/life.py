"""One dataset's life, with every use case that changes a store. Tests interrupt it and compare with the whole run."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.tidy import tidy
from lifecycle_pipeline.actions.defining.removal import remove
from lifecycle_pipeline.actions.defining.unassigning import unassign
from lifecycle_pipeline.actions.load_views.rollback import rollback_view
from lifecycle_pipeline.actions.load_views.running import rebuild_view, run_view
from lifecycle_pipeline.actions.recovering.backup import backup, restore
from lifecycle_pipeline.actions.recovering.batches import batches
from lifecycle_pipeline.actions.recovering.cycle_history import cycles
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.retract import retract
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import NotFoundError, RefusedError
from lifecycle_pipeline_tests.soak.searching import files_holding
from lifecycle_pipeline_tests.support import Clock, at, definitions

SECRET = "secret-Qx7"
FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
# Each value is a power of two, so a sum tells exactly which rows it holds, and that none is there twice.
FILES = {
    "first": [("01-01 10:05", "a", 1), ("03-01 10:00", SECRET, 2), ("04-01 10:00", "a", 4), ("04-20", SECRET, 8)],
    "late": [("04-01 10:15", "a", 16), ("03-01 11:00", "b", 32), ("04-19", SECRET, "unreadable")],
    "wrong": [("04-20 10:00", "a", 64)],
    "fresh": [("04-20 11:00", "b", 128)],
    "polled": [("04-02", "b", 256), ("04-20 12:00", "a", 512)],
    "record": [("04-20", "a", 1024)],
    "changed": [("04-20", "a", 2048)],
}


def _define(store, rules, **more_fields):
    world = store.home.parent
    fields = FIELDS | more_fields
    sources = [{"kind": "files", "path": str(world / "in" / "polled.jsonl")}]
    view = {"load_views": {"h": {"datasets": ["d"], "scopes": ["day", "month"]}}}
    lp.apply(store, definitions(rules, fields, publish=str(world / "out"), sources=sources) | view, yes=True)


def _define_keyed(store):
    view = {"load_views": {"g": {"datasets": ["keyed"], "scopes": ["day"], "drain": True}}}
    lp.apply(store, definitions([], FIELDS, "keyed", keys=["k"]) | view)


def _collect(*names, into="d"):
    return lambda store: lp.collect(store, into, [store.home.parent / "in" / f"{name}.jsonl" for name in names])


def _cycle(store):
    for rule in (1, 2, 3):
        lp.restart(store, "d", rule)
    lp.run(store, "d")


def _undo(store):
    """A cycle that was interrupted and run again counts as two, at the same time."""
    standing = cycles(store, "d")
    undo(store, "d", to=next(each.cycle for each in standing if each.at == standing[-1].at), yes=True)


def _retract(store):
    retract(store, "d", sum(each.batch for each in batches(store, "d") if "wrong" in each.source), yes=True)


@dataclass(frozen=True)
class Step:
    name: str
    act: Callable
    held: int | None = None  # the sum of v in all tiers afterwards, if it changes
    whole: bool = True  # whether an interruption leaves it done or not begun
    hours: int = 1  # since the step before


STEPS = [
    Step("create", lambda store: _define(store, ["7 days: 1 hour", "30 days: 1 day", "90 days: delete"]), 0),
    Step("activate", lambda store: lp.activate(store, "d", yes=True)),
    Step("collect", _collect("first"), 15),
    Step("first load", lambda store: run_view(store, "h")),
    Step("first cycle", _cycle, 14, whole=False),
    Step("collect several", _collect("late", "wrong", "fresh"), 254, whole=False),
    Step("collect from a source", lambda store: lp.collect(store, "d"), 1022),
    Step("cycle with late rows", _cycle, whole=False),
    Step("load", lambda store: run_view(store, "h")),
    Step("rollback", lambda store: rollback_view(store, "h", yes=True)),
    Step("load again", lambda store: run_view(store, "h")),
    Step("retract", _retract, 958),
    Step("erase", lambda store: erase(store, "d", where=f"k = '{SECRET}'", yes=True), 948),
    Step("undo", _undo),
    Step(
        "change",
        lambda store: _define(store, ["7 days: 1 day", "30 days: 1 week", "95 days: delete"], w={"type": "float"}),
    ),
    Step("activate again", lambda store: lp.activate(store, "d", yes=True)),
    Step("cycle after the change", _cycle, whole=False),
    Step("rebuild", lambda store: rebuild_view(store, "h", yes=True)),
    Step("clean up", lambda store: tidy(store, "d"), hours=30),
    Step("backup", lambda store: backup(store, store.home.parent / "backup")),
    Step("restore", lambda store: restore(store.home.parent / "backup", store.home.parent / "restored")),
    Step("deactivate", lambda store: lp.deactivate(store, "d")),
    Step("archive", lambda store: unassign(store, "d", archive="old", yes=True)),
    Step("remove", lambda store: remove(store, "dataset", "old", yes=True), 0),
    Step("create with keys", _define_keyed),
    Step("collect a record", _collect("record", into="keyed"), 1024),
    Step("replace it", _collect("changed", into="keyed"), 2048, whole=False),
    Step("drain", lambda store: run_view(store, "g"), 0),
]


def begin(world):
    """A world is a folder with the store, what it collects, and all that it writes."""
    shutil.rmtree(world, ignore_errors=True)
    (world / "in").mkdir(parents=True)
    for name, rows in FILES.items():
        lines = [json.dumps({"t": at(t).isoformat(), "k": k, "v": v}) + "\n" for t, k, v in rows]
        (path := world / "in" / f"{name}.jsonl").write_text("".join(lines))
        os.utime(path, (1e9, 1e9))


@contextmanager
def opened(world, number):
    now = at("04-21") + timedelta(hours=sum(step.hours for step in STEPS[: number + 1]))
    store = lp.Store(world / "store", create=True, clock=Clock(now))
    with closing(store.catalog):
        yield store


def take(world, number):
    # So that even these few segments are merged.
    with opened(world, number) as store, patch("lifecycle_pipeline.actions.collecting.compaction._CROWD", 2):
        STEPS[number].act(store)


def observe(world, number):
    """All that users can see of the rows, after verify has found the law to hold."""
    with opened(world, number) as store:
        verify(store)
        seen = {"held": 0, "copies": [name for name in ("backup", "restored") if _is_store(world / name)]}
        for each in lp.status(store):
            name, tiers = each.dataset.name, [tier.name for tier in each.tiers]
            tables = [*tiers, "(SELECT text FROM rejected)", *(f"history_{view}" for view in each.dataset.views)]
            listed = [f"(SELECT list(r::VARCHAR ORDER BY r::VARCHAR) FROM {table} r)" for table in tables]
            total = " + ".join(f"(SELECT coalesce(sum(v), 0) FROM {tier})" for tier in tiers)
            held, *rows = lp.sql(store, name, f"SELECT ({total})::BIGINT, {', '.join(listed)}").row(0)
            seen["held"] += held
            seen[name] = [each.dataset.active, each.accepted, each.deleted, len(batches(store, name)), rows]
        return seen


def _is_store(folder):
    return (folder / "catalog.sqlite").exists()


def run_whole(world):
    """What is seen before each step, and at the end."""
    begin(world)
    states = [observe(world, 0)]
    for number, step in enumerate(STEPS):
        take(world, number)
        states.append(observe(world, number))
        assert states[-1]["held"] == (states[-2]["held"] if step.held is None else step.held), step.name
    return states


def check_interrupted(world, number, states):
    """Nothing acknowledged is missing or doubled. Returns whether the step has taken full effect."""
    step, seen, before, after = STEPS[number], observe(world, number), states[number], states[number + 1]
    if step.whole:
        assert seen in (before, after), step.name
    else:
        surely, possibly = before["held"] & after["held"], before["held"] | after["held"]
        assert seen["held"] & surely == surely and seen["held"] | possibly == possibly, step.name
    for file in (world / "out").glob("*.parquet"):
        assert pl.read_parquet(file).height
    if seen == after and step.name == "erase":
        with opened(world, number) as store:
            tidy(store, "d")
        assert files_holding(SECRET, world / "store", world / "out") == []
    if seen == after and step.name in ("backup", "restore"):
        verify(lp.Store(world / seen["copies"][-1]))
    return step.whole and before != seen == after


def finish_interrupted(world, number, states, *, blindly=False):
    """Doing the step again, with no repair, gives what the whole run gave. Blindly, no reader has come by first."""
    if blindly and STEPS[number].name != "rollback":
        with suppress(NotFoundError, RefusedError):  # it was done already
            take(world, number)
    elif not check_interrupted(world, number, states):
        take(world, number)
    else:
        return
    assert observe(world, number) == states[number + 1], STEPS[number].name


if __name__ == "__main__":
    for index in range(len(STEPS)):
        take(Path(sys.argv[1]), index)
        os.write(1, b"acknowledged\n")
