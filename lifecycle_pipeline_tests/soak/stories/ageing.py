"""A dataset's whole life: files, cycles, a load view, the ways back, and an archive."""

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import (
    FIELDS,
    SECRET,
    Midway,
    Step,
    Story,
    activate,
    clean_up,
    collect,
    cycle,
    deactivate,
    poll,
    retract,
    rows,
    secret_is_gone,
)
from lifecycle_pipeline_tests.support import at, definitions

_COUNTER = {"c": {"type": "integer", "operations": ["INCREASE"], "max_gap": "100 days"}}
_FILES = {
    "first": rows(("01-01 10:05", "a", 1), ("03-01 10:00", SECRET, 2), ("04-01 10:00", "a", 4), ("04-20", SECRET, 8)),
    "late": rows(("04-01 10:15", "a", 16), ("03-01 11:00", "b", 32), ("04-19", SECRET, "unreadable")),
    "corrected": rows(("04-20 11:00", "b", 1024), ("04-20 12:00", "a", 512)),
    "wrong": rows(("04-20 10:00", "a", 64)),
    "fresh": rows(("04-20 11:00", "b", 128)),
    "polled": rows(("04-02", "b", 256), ("04-20 12:00", "a", 512)),
}
_FILES["first"] += rows(("01-02", SECRET, 0))
# It counts minutes.
_FILES = {name: [row | {"c": int(at(row["t"]).timestamp()) // 60} for row in own] for name, own in _FILES.items()}


def _define(*rules, **more_fields):
    def act(store):
        world = store.home.parent
        sources = [{"kind": "files", "path": str(world / "in" / "polled.jsonl")}]
        dataset = definitions(rules, FIELDS | _COUNTER | more_fields, publish=str(world / "out"), sources=sources)
        lp.apply(store, dataset | {"load_views": {"h": {"datasets": ["d"], "scopes": ["day", "month"]}}}, yes=True)

    return act


def _load(store):
    lp.run_view(store, "h")


def _undo(store):
    """A cycle that was interrupted and run again counts as two, at the same time."""
    standing = lp.cycles(store, "d")
    lp.undo(store, "d", to=next(each.cycle for each in standing if each.at == standing[-1].at), yes=True)


def _has_carried_value(store):
    """February has no rows, and its step starts at one that was deleted."""
    february = lp.query(store, "d", "1 month", start="2024-02-01", end="2024-03-01", where="k = 'a'")
    assert round(february["c"].sum()) == 29 * 24 * 60


def _is_sound(name):
    return lambda store: lp.verify(lp.Store(store.home.parent / name))


def _restore(store):
    lp.restore(store.home.parent / "backup", store.home.parent / "restored")


STORY = Story(
    [
        Step("create", _define("7 days: 1 hour", "30 days: 1 day", "90 days: delete"), 0),
        Step("activate", activate),
        Step("collect", collect("first"), 15),
        Step("first load", _load),
        Step("first cycle", cycle, 14, Midway.SAME_ROWS, check=_has_carried_value),
        Step("collect several", collect("late", "wrong", "fresh"), 254, Midway.SOME_ROWS),
        Step("collect from a source", poll, 1022),
        Step("cycle with late rows", cycle, midway=Midway.SAME_ROWS),
        Step("load", _load),
        Step("rollback", lambda store: lp.rollback_view(store, "h", yes=True), repeatable=False),
        Step("load again", _load),
        Step("replace", collect("corrected", overlap="replace"), 1918, Midway.SAME_ROWS, deferring=True),
        Step("load the correction", _load),
        Step("retract", retract("wrong"), 1854),
        Step(
            "erase", lambda store: lp.erase(store, "d", where=f"k = '{SECRET}'", yes=True), 1844, check=secret_is_gone
        ),
        Step("undo", _undo, check=_has_carried_value),
        Step("change", _define("7 days: 1 day", "30 days: 1 week", "95 days: delete", w={"type": "float"})),
        Step("activate again", activate),
        Step("cycle after the change", cycle, midway=Midway.SAME_ROWS, check=_has_carried_value),
        Step("rebuild", lambda store: lp.rebuild_view(store, "h", yes=True)),
        Step("clean up", clean_up, hours=30, check=_has_carried_value),
        Step("backup", lambda store: lp.backup(store, store.home.parent / "backup"), check=_is_sound("backup")),
        Step("restore", _restore, check=_is_sound("restored")),
        Step("deactivate", deactivate),
        Step("archive", lambda store: lp.unassign(store, "d", archive="old", yes=True)),
        Step("remove", lambda store: lp.remove(store, "dataset", "old", yes=True), 0),
    ],
    _FILES,
)
