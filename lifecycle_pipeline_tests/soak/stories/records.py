"""A dataset with keys: its records are replaced, aged and drained."""

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import (
    FIELDS,
    Midway,
    Step,
    Story,
    activate,
    clean_up,
    collect,
    cycle,
    deactivate,
    rows,
)
from lifecycle_pipeline_tests.support import definitions

_FILES = {
    "records": rows(("04-01", "a", 1), ("04-20", "a", 2), ("04-20", "b", 4)),
    "changed": rows(("04-01", "a", 8), ("04-20", "a", 16), ("04-20", "b", 4)),
    "aged": rows(("04-01", "a", 32), ("04-01", "late", 64)),
    "orphaned": rows(("04-21", "a", 128)),
}


def _create(store):
    lp.apply(store, definitions(["7 days: 1 hour"], FIELDS, keys=["k"]))


def _create_drained(store):
    view = {"load_views": {"g": {"datasets": ["d"], "scopes": ["day"], "drain": True}}}
    lp.apply(store, definitions([], FIELDS, keys=["k"]) | view)


STORY = Story(
    [
        Step("create", _create, 0),
        Step("collect", collect("records"), 7),
        Step("replace", collect("changed"), 28, Midway.SAME_ROWS, deferring=True),
        Step("activate", activate),
        Step("cycle", cycle),
        Step("remember the aged", clean_up, hours=30),
        Step("collect an aged and a late one", collect("aged"), 92),
        Step("deactivate", deactivate),
        Step("unassign and delete", lambda store: lp.unassign(store, "d", delete=True, yes=True), 0),
        Step("create an orphan", _create_drained),
        Step("collect into it", collect("orphaned"), 128),
        Step("drain", lambda store: lp.run_view(store, "g"), 0),
        Step("refill", lambda store: lp.rollback_view(store, "g", yes=True), 128, repeatable=False),
    ],
    _FILES,
)
