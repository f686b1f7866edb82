"""Raw rows that are kept, held and exported, through cycles, the ways back and a draining view."""

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.searching import files_holding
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
    rows,
)
from lifecycle_pipeline_tests.support import definitions

_FILES = {
    "first": rows(("04-01", "held", 1), ("04-01", SECRET, 2), ("04-02", "a", 4), ("04-20", "a", 8)),
    "late": rows(("04-10", "a", 16)),
    "orphaned": rows(("04-21", "held", 32)),
}


def _definitions(store, rules, **entries):
    entries |= {"big": {"where": "twice > 2", "for": "23 days"}, "cold": {"to": str(store.home.parent / "cold")}}
    derived = {"twice": {"type": "integer", "expression": "2 * v", "operations": []}}
    return definitions(rules, FIELDS | derived, keep_raw=entries)


def _define(**entries):
    return lambda store: lp.apply(store, _definitions(store, ["7 days: delete"], **entries), yes=True)


def _define_drained(store):
    lp.deactivate(store, "d")
    view = {"load_views": {"g": {"datasets": ["d"], "scopes": ["day"], "drain": True}}}
    lp.apply(store, _definitions(store, []) | view, yes=True)


def _kept(big, cold, case=None):
    """The sum of v in each place, which shows a row that is lost or there twice."""

    def check(store):
        clean_up(store)
        for name, total in {"big": big, "case": case}.items():
            if total is not None:
                assert lp.sql(store, "d", f"SELECT coalesce(sum(v), 0) FROM kept_{name}").item() == total
        assert sum(pl.read_parquet(file)["v"].sum() for file in (store.home.parent / "cold").glob("*")) == cold

    return check


def _is_erased(store):
    _kept(4, 5, 1)(store)
    assert files_holding(SECRET, store.home, store.home.parent / "cold") == []


STORY = Story(
    [
        Step("create", _define(case={"where": "k = 'held'", "hold": True}), 0),
        Step("activate", activate),
        Step("collect", collect("first"), 15),
        Step("cycle", cycle, 8, check=_kept(6, 7, 1)),
        Step("erase", lambda store: lp.erase(store, "d", where=f"k = '{SECRET}'", yes=True), check=_is_erased),
        Step("undo", lambda store: lp.undo(store, "d"), 13, deferring=True, check=_kept(0, 0, 0)),
        Step("activate again", activate),
        Step("collect a late row", collect("late"), 29),
        Step("cycle again", cycle, 8, check=_kept(20, 21, 1)),
        Step("expire", clean_up, hours=100, deferring=True, check=_kept(16, 21, 1)),
        Step("end the hold", _define()),
        Step("become an orphan", _define_drained, midway=Midway.SAME_ROWS),
        Step("collect into it", collect("orphaned"), 40),
        Step("drain", lambda store: lp.run_view(store, "g"), 0, check=_kept(56, 61)),
        Step(
            "refill",
            lambda store: lp.rollback_view(store, "g", yes=True),
            40,
            repeatable=False,
            deferring=True,
            check=_kept(16, 21),
        ),
    ],
    _FILES,
)
