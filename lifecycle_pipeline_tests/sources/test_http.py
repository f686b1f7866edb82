import json
import random
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError, LifecycleError
from lifecycle_pipeline.sources import http_client, http_memory, http_polling
from lifecycle_pipeline_tests.sources.feeds import FIELDS, row
from lifecycle_pipeline_tests.sources.services import TOKEN, Service, serving
from lifecycle_pipeline_tests.sources.tables import taken, upto, values
from lifecycle_pipeline_tests.support import define, select

BY_ID = {"cursor": "id", "cursor_parameter": "since", "late_rows": 1}


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", TOKEN)
    with serving(Service(map(row, upto(7)))) as running:
        yield running


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(http_client, "sleep", (slept := []).append)
    return slept


def read_from(store, service, fields=FIELDS, dataset=(), **keys):
    login = {"url": f"{service.url}/rows", "headers": {"Authorization": "Bearer ${SERVICE_TOKEN}"}}
    define(store, (), fields, sources=[{"kind": "http", "rows": "$.result.items"} | login | keys], **dict(dataset))


def with_ids(service, numbers, first_id=1):
    service.cursor, service.rows = "id", [{"id": first_id + nth} | row(n) for nth, n in enumerate(numbers)]


def page(*rows, **more):
    return 200, {"result": {"items": rows}} | more


@pytest.mark.parametrize("paging", [{"next": "paging.@odata.next"}, {"next": "paging.token", "next_parameter": "page"}])
def test_pages_are_followed_past_empty_ones(store, service, paging):
    read_from(store, service, **paging)
    service.interrupt(0, (200, {"paging": {"token": "0", "@odata.next": "?page=0"}}))
    assert (taken(store), values(store)) == (7, upto(7))


@pytest.mark.parametrize("seed", range(4))
def test_each_row_comes_once_in_any_order_and_through_failures(store, service, monkeypatch, seed):
    chance, service.rows = random.Random(seed), []
    service.newest_first, service.since_is_inclusive = seed % 2, seed > 1
    monkeypatch.setattr(http_polling, "ROWS_PER_BATCH", 5)
    monkeypatch.setattr(http_memory, "WINDOW_ROWS", 4)
    read_from(store, service, cursor_parameter="since", late_rows=0, keys=["host"] * (seed in (1, 2)))
    for _ in range(3):
        service.rows += [row(len(service.rows) + n) for n in upto(chance.choice((5, 7, 9)))]
        service.interrupt(1, (400, {}))
        with pytest.raises(InputError, match="400"):
            taken(store)
        taken(store)
        assert values(store) == upto(len(service.rows))
    assert service.requests[-1].query["since"] > row(5)["t"]


def test_rows_that_move_to_the_next_page_count_once_and_equal_events_twice(store, service):
    read_from(store, service)
    service.interrupt(0, (*page(row(1), row(1), row(2)), {"Link": '</rows?page=0>; rel="next"'}))
    assert (taken(store), values(store)) == (8, [1, *upto(7)])
    service.rows = [row(8)] * 4
    read_from(store, service, dataset={"input": {"rows": "events"}})
    assert (taken(store), taken(store)) == (4, 0)


def test_rows_dated_in_the_future_hide_no_others(store, service):
    service.rows += [row(n) | {"t": f"220{n - 7}-01-01 00:00:00"} for n in (8, 9, 10)]
    read_from(store, service, cursor_parameter="since", late_rows=1)
    taken(store)
    service.rows.append(row(11))
    assert (taken(store), values(store)) == (1, upto(11))


@pytest.mark.parametrize("far_rows", [10, 100])
def test_a_poll_each_hour_finds_rows_behind_late_rows(store, service, clock, monkeypatch, far_rows):
    monkeypatch.setattr(http_memory, "FAR_ROWS", far_rows)
    service.rows, service.page_size = [row(n) for n in upto(20) if n != 13], 50
    read_from(store, service, cursor_parameter="since", late_rows=1)
    taken(store)
    service.rows += map(row, [13, *upto(40, 21)])
    clock.now += timedelta(hours=1)
    assert [taken(store) for _ in range(3)] == [20, 1, 0]
    far, near = (each.query.get("since") for each in service.requests[-2:])
    assert (values(store), bool(far), near > row(30)["t"]) == (upto(40), far_rows == 10, True)


@pytest.mark.parametrize("keys", [{}, {"next": "nxt"}])
def test_the_first_page_does_not_pass_for_all(store, service, keys):
    read_from(store, service, **keys)
    service.interrupt(0, page(row(1), next="/rows?page=1"))
    with pytest.raises(InputError, match="another page at 'next'"):
        taken(store)


def test_changed_rows_are_not_taken_again(store, service):
    with_ids(service, upto(7))
    read_from(store, service, dataset={"input": {"unknown_fields": "ignore"}}, **BY_ID)
    taken(store)
    for change in (1, 2):
        service.rows = [each | {"seen": change} for each in service.rows] + [{"id": 7} | row(7 + change)]
        assert taken(store) == 1
    read_from(store, service, dataset={"input": {"unknown_fields": "ignore"}}, keys=["host"], **BY_ID)
    assert taken(store) == 0
    service.rows = [each | {"v": 0} for each in service.rows] + [{"id": 8} | row(10)]
    assert (taken(store), values(store)) == (1, upto(10))


def test_it_asks_where_a_changed_row_cannot_be_told_from_a_new_one(store, service):
    read_from(store, service)
    taken(store)
    service.rows[-1:] = [row(7) | {"v": 70}, row(7) | {"v": 71}]
    with pytest.raises(InputError, match="2 rows may be new"):
        taken(store)
    lp.rebuild(store, "d", treat_as="new", yes=True)
    assert (taken(store), values(store)) == (0, [*upto(7), 70, 71])


@pytest.mark.parametrize("choice", [None, "new", "same"])
def test_ids_that_start_again_are_taken_or_asked_about(store, service, monkeypatch, choice):
    monkeypatch.setattr(http_memory, "WINDOW_ROWS", 2 if choice else 100)
    with_ids(service, upto(7))
    read_from(store, service, keys=["id"], **BY_ID)
    taken(store)
    with_ids(service, [8, 9])
    if choice:
        with pytest.raises(InputError, match="started again"):
            taken(store)
        lp.rebuild(store, "d", treat_as=choice, yes=True)
    with_ids(service, [8, 9, 10])
    taken(store)
    assert values(store) == ([*upto(7), 10] if choice == "same" else upto(10))


def test_odd_rows_cost_only_themselves(store, service):
    read_from(store, service, dataset={"input": {"skip": ["note"]}})
    good = [row(1) | {"note": "NaN"}, row(2) | {"v": 2**53 + 1}, row(3) | {"v": float("nan")}]
    bad = [None, [1], row(4) | {"t": None}, row(5) | {"t": "soon"}, row(6) | {"other": 1}]
    service.interrupt(0, *[(200, json.dumps(page(*good, *bad)[1], indent=1).encode())] * 2)
    assert (taken(store), taken(store), values(store)) == (3, 0, [1, 2**53 + 1, None])
    assert select(store, "SELECT count(*) FROM rejected") == [(len(bad),)]


def test_a_rejected_row_can_be_read_again_though_its_cursor_has_no_field(store, service):
    with_ids(service, [1, 2])
    read_from(store, service, FIELDS | {"v": {"type": "integer", "max": 1}}, **BY_ID)
    taken(store)
    read_from(store, service, FIELDS | {"v": {"type": "integer"}}, **BY_ID)
    lp.collect_rejected(store, "d")
    assert values(store) == [1, 2]


def test_a_definition_that_suits_no_row_is_refused_until_it_is_mended(store, service):
    for wrong, problem in [
        ({"url": f"{service.url}/other", "rows": "items"}, "no list at 'items'. Its keys are: result, paging"),
        ({"cursor": "id"}, "no 'id'"),
        ({"fields": {"v": FIELDS["v"]}}, "does not declare the column 'host'"),
    ]:
        read_from(store, service, **wrong)
        with pytest.raises(InputError, match=problem):
            taken(store)
    read_from(store, service)
    assert taken(store) == 7


def test_short_troubles_are_waited_out(store, service, pauses):
    read_from(store, service)
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=29), usegmt=True)
    service.interrupt(1, (429, {}, {"Retry-After": "7"}), "hang up", (502, b"<html>"))
    service.interrupt(5, (503, {}, {"Retry-After": soon}))
    assert (taken(store), pauses[:3], len(pauses)) == (7, [7, 1, 4], 4)


def test_a_long_list_goes_on_after_each_rate_limit(store, service, clock):
    service.newest_first = True
    read_from(store, service, url=f"{service.url}/rows?api_key=${{SERVICE_TOKEN}}", headers={})
    for _ in range(2):
        service.interrupt(1, (429, {}, {"Retry-After": "3600"}))
        with pytest.raises(InputError, match="not asked for 3,600 seconds"):
            taken(store)
        asked, clock.now = len(service.requests), clock.now + timedelta(minutes=59)
        assert lp.source_status(store, check=True)[0].state == "failing"
        with pytest.raises(InputError, match="rate limit lasts until"):
            taken(store)
        assert len(service.requests) == asked
        assert "t0ken" not in str(store.rows("SELECT value FROM positions"))
        clock.now += timedelta(minutes=10)
    assert (taken(store), len(service.requests), values(store)) == (1, asked + 1, upto(7))
    assert taken(store) == 0


def test_it_is_polled_as_often_as_every_says(store, service, clock):
    read_from(store, service, every="30 seconds")
    taken(store)
    asked, lags = len(service.requests), []
    for _ in range(3):
        clock.now += timedelta(seconds=20)
        lags.append(lp.source_status(store, check=True)[0].lag)
    assert (lags, len(service.requests)) == (["0 polls", "1 poll", "2 polls"], asked)


def test_no_request_goes_to_another_address(store, service):
    read_from(store, service)
    with serving(Service()) as other:
        port = other.url.removeprefix("http://")
        for answer in (
            (302, b"", {"Location": f"{other.url}/rows"}),
            (*page(), {"Link": f'<//{port}/rows>; rel="next"'}),
            (*page(), {"Link": f'<{service.url}@{port}/rows>; rel="next"'}),
        ):
            service.interrupt(0, answer)
            with pytest.raises(InputError, match="Nothing was sent there"):
                taken(store)
        assert other.requests == []
    service.interrupt(0, (307, b"", {"Location": "/rows?moved=1"}))
    assert taken(store) == 7


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ((200, b'{"result": {"items": [{"t'), "no whole JSON"),
        ((200, b""), "is empty"),
        ((200, {"error": "try later"}), "try later"),
        ((*page(row(1)), {"Link": '</rows?page=3>; rel="next"'}), "lead back"),
    ],
)
def test_a_broken_page_does_not_end_the_list(store, service, answer, problem):
    service.newest_first = True
    read_from(store, service, cursor_parameter="since")
    service.interrupt(1, answer)
    with pytest.raises(InputError, match=problem):
        taken(store)
    taken(store)
    assert values(store) == upto(7)


@pytest.mark.parametrize("keys", [{"headers": {"X-Shop": "abc123"}}, {"url": "https://example.org/?key=abc123"}])
def test_a_secret_that_is_written_out_is_refused(store, service, keys):
    with pytest.raises(LifecycleError, match="never stored"):
        read_from(store, service, **keys)
