"""Changes to a dataset that holds rows, its published copy, and the users. Its structure is a built-in one."""

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.recovering.free_space import free_space
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.segments.files import SMALL_SEGMENT
from lifecycle_pipeline_tests.soak.stories.steps import (
    FIELDS,
    SECRET,
    Midway,
    Step,
    Story,
    activate,
    collect,
    cycle,
    deactivate,
    secret_is_gone,
)
from lifecycle_pipeline_tests.support import at


def _sample(time, system, v, code="1"):
    return {"TS": at(time).isoformat(), "DURATION": 60, "SYSNM": system, "v": v, "code": code, "extra": 1}


def _indexable(*samples):
    return [*samples, *[samples[0] | {"v": 0}] * SMALL_SEGMENT]


_FILES = {
    "first": _indexable(_sample("03-01", "a", 1), _sample("04-20", SECRET, 2)),
    "second": _indexable(_sample("04-01", "b", 4), _sample("04-20", "b", 8), _sample("04-20", "b", 16, code="2")),
    "third": [_sample("04-02", "a", 32)],
}


def _apply(code):
    fields = {"v": FIELDS["v"], "code": code, "extra": {"type": "integer", "operations": ["SUM"]}}
    dataset = {"structure": "SYSCPU", "indexes": [], "fields": fields}
    return lambda store: lp.apply(store, {"datasets": {"d": dataset}}, yes=True)


def _is_indexed(store):
    segments = catalog.segments.live(store, lp.status(store, "d")[0].dataset)
    assert {bool(each.index) for each in segments if each.rows >= SMALL_SEGMENT} == {True}
    assert lp.query(store, "d", "all", keys=[], where="SYSNM = 'b'")["v"].to_list() == [28]


def _publish(store):
    lp.publish(store, "d", store.home.parent / "by_hand")


def _add_view(store):
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"]}}})


STORY = Story(
    [
        Step("add a user", lambda store: lp.add_user(store, "ann", "a password for tests")),
        Step("create", _apply({"type": "text", "allowed": ["1"]}), 0),
        Step("collect", collect("first"), 3),
        Step("collect with a rejected row", collect("second"), 15),
        Step("change a type", _apply({"type": "integer", "operations": ["MAX"]})),
        Step("collect the rejected row", lambda store: lp.collect_rejected(store, "d"), 31),
        Step("define a strategy", lambda store: lp.define_strategy(store, "s", ["7 days: 1 day"])),
        Step("assign", lambda store: lp.assign(store, "d", "s", indexes=["SYSNM"], yes=True)),
        Step("build the indexes", activate, check=_is_indexed),
        Step("publish", _publish, midway=Midway.SAME_ROWS),
        Step("collect more", collect("third"), 63),
        Step("cycle", cycle),
        Step("publish again", _publish, midway=Midway.SAME_ROWS),
        Step("add a view", _add_view),
        Step("load from all tiers", lambda store: lp.run_view(store, "h")),
        Step("free space", lambda store: free_space(store, yes=True)),
        Step("deactivate", deactivate),
        Step("rename a field", lambda store: lp.rename_field(store, "d", "code", "kind", yes=True)),
        Step("remove a field", lambda store: lp.remove_field(store, "d", "extra", yes=True)),
        Step("remove the view", lambda store: lp.remove(store, "load view", "h", yes=True)),
        Step(
            "unassign and delete", lambda store: lp.unassign(store, "d", delete=True, yes=True), 0, check=secret_is_gone
        ),
        Step("replace the user", lambda store: lp.add_user(store, "ann", "another password", "reader", replace=True)),
        Step("remove the user", lambda store: lp.remove_user(store, "ann")),
    ],
    _FILES,
)
