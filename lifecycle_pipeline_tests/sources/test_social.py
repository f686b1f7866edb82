"""The presets, against stand-ins."""

import time
from contextlib import ExitStack
from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.sources.services import NETWORKS, TOKEN, network_dataset, posted, serving
from lifecycle_pipeline_tests.sources.tables import taken
from lifecycle_pipeline_tests.support import at, rule, select

pytestmark = pytest.mark.server

LONG = "é\n" * 200
THREAD = [
    posted(1, "2025-05-30 10:00:00", text=LONG),
    posted(2, "2025-05-30 10:01:00", post="p1", author="bob"),
    *(posted(n, "2025-05-30 10:02:00", post="p1", parent="p2") for n in (3, 4)),
]


@pytest.fixture
def following(store, monkeypatch):
    def follow(kind, rows, follows=None):
        service = running.enter_context(serving(NETWORKS[kind][0](rows)))
        strategies = {"strategies": {"daily": {"rules": [rule("1 day: 1 day")]}}}
        lp.apply(store, strategies | network_dataset(kind, service.url, follows, strategy="daily"))
        return service

    monkeypatch.setenv("SERVICE_TOKEN", TOKEN)
    with ExitStack() as running:
        yield follow


@pytest.mark.parametrize(
    ("kind", "follows"), [("facebook", None), ("twitter", {"query": "#a b"}), ("youtube", {"video": "p1"})]
)
def test_posts_and_comments_arrive_and_age_into_counts(store, following, kind, follows):
    following(kind, THREAD, follows)
    assert (taken(store), taken(store)) == (4, 0)
    assert select(store, "SELECT ID, TS, KIND, PARENT_ID, AUTHOR, TEXT, LIKES FROM collected ORDER BY ID")[:3] == [
        ("p1", at("2025-05-30 10:00"), "post", None, "ann", LONG, 1),
        ("p2", at("2025-05-30 10:01"), "comment", "p1", "bob", "text 2", 2),
        ("p3", at("2025-05-30 10:02"), "comment", "p2", "ann", "text 3", 3),
    ]
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    summaries = select(store, "SELECT KIND, ID, AUTHOR, LIKES FROM rule_1 ORDER BY 1")
    assert summaries == [("comment", 3, 2, 9), ("post", 1, 1, 1)]


@pytest.mark.parametrize("kind", ["facebook", "youtube"])
def test_new_comments_are_found_without_reading_old_pages(store, following, kind):
    old = [posted(n, f"2024-01-01 00:{n % 60:02}:00") for n in range(10, 40)]
    newer = [posted(n, f"2025-05-30 11:{n % 60:02}:00") for n in range(100, 210)]
    service = following(kind, [*old, *THREAD, *newer])
    service.page_size = 10
    taken(store)
    first_poll = len(service.requests)
    service.rows.append(posted(5, "2025-05-31 00:00:00", post="p1", parent="p2"))
    assert taken(store) == 1
    assert len(service.requests) - first_poll < first_poll


def test_a_video_without_comments_is_no_failure(store, following):
    service = following("youtube", THREAD[:1], {"video": "p1"})
    service.interrupt(1, (403, {"error": {"message": "Off", "errors": [{"reason": "commentsDisabled"}]}}))
    assert (taken(store), lp.source_status(store)[0].last_error) == (1, None)


def test_an_edited_post_is_not_a_second_one(store, following):
    service = following("twitter", [posted(1, "2019-12-31 19:26:16", id="1212092628029698048")])
    taken(store)
    service.rows = [posted(1, "2019-12-31 19:40:00", id="1212096083000000000", was=["1212092628029698048"])]
    assert taken(store) == 0


LIMITS = {
    "facebook": (
        400,
        {"error": {"code": 80001}},
        {"X-Business-Use-Case-Usage": '{"estimated_time_to_regain_access":19}'},
    ),
    "youtube": (403, {"error": {"message": "Quota", "errors": [{"reason": "quotaExceeded"}]}}),
}


# The clock is at 17:00 in California.
@pytest.mark.parametrize(("kind", "minutes"), [("facebook", 19), ("twitter", 15), ("youtube", 7 * 60)])
def test_a_rate_limit_is_kept_and_the_poll_goes_on_after_it(store, following, clock, kind, minutes):
    service = following(kind, [posted(n, f"2025-05-30 10:{n:02}:00") for n in range(12)])
    reset = {"x-rate-limit-reset": int(time.time()) + minutes * 60}
    service.interrupt(3, LIMITS.get(kind, (429, {"title": "Too Many Requests"}, reset)))
    for problem, wait in (("is not asked for", minutes / 2), ("rate limit lasts until", minutes)):
        with pytest.raises(InputError, match=problem):
            taken(store)
        clock.now += timedelta(minutes=wait)
    assert 0 < taken(store) < 12
    assert select(store, "SELECT count(*), count(DISTINCT ID) FROM collected") == [(12, 12)]
    assert service.requests[4].query != service.requests[0].query or kind == "youtube"


def test_a_search_asks_for_no_more_than_seven_days_and_names_a_gap(store, following, clock):
    service = following("twitter", THREAD, {"query": "a"})
    taken(store)
    clock.now, service.earliest_start = at("2025-06-10"), "2025-06-03"
    service.rows.append(posted(5, "2025-06-09 00:00:00", post="p1") | {"as": "retweeted"})
    assert taken(store) == 1
    assert select(store, "SELECT KIND, PARENT_ID, SHARES FROM collected WHERE ID = 'p5'") == [("repost", "p1", None)]
    assert "NOT collected the posts from 2025-06-01" in lp.source_status(store)[0].last_error
