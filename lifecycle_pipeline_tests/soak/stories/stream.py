"""Posts, whose senders repeat whatever got no answer. Their small segments are merged as they come."""

import json

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, Midway, Step, Story, activate, clean_up, cycle, rows
from lifecycle_pipeline_tests.support import definitions


def _accept(store, values, key=""):
    return accept_posts(store, "d", [Post(json.dumps(rows(("04-01", "a", value))).encode(), key) for value in values])


def _post(*values, key=""):
    def act(store):
        for report in _accept(store, values, key):
            if report.refusal:
                raise report.refusal

    return act


def _are_known_alone_and_merged(store):
    assert _accept(store, [4])[0].repeat
    clean_up(store)
    assert len(catalog.segments.live(store, lp.status(store, "d")[0].dataset)) == 1


STORY = Story(
    [
        Step("create", lambda store: lp.apply(store, definitions(fields=FIELDS, sources=[{"kind": "stream"}])), 0),
        Step("post", _post(1), 1),
        Step("posts that share a batch", _post(2, 4, 1), 7, check=_are_known_alone_and_merged),
        Step("posts judged one by one", _post(8, "unreadable", 16, 2), 31, Midway.SOME_ROWS),
        Step("pause", lambda store: lp.pause(store, "d")),
        Step("resume", lambda store: lp.resume(store, "d")),
        Step("activate", activate),
        Step("cycle", cycle),
        Step("posts again after ageing", _post(4, 32, 8), 63),
        Step("an equal post with a key", _post(32, key="another"), 95),
    ]
)
