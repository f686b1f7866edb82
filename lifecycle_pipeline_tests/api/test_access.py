from datetime import timedelta

import pytest

from lifecycle_pipeline.actions.users import add_user, remove_user
from lifecycle_pipeline.api import passwords
from lifecycle_pipeline.api.access import LOGIN_PATH
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline_tests.support import define
from lifecycle_pipeline_tests.viewing import define_view


def log_in(client, name="reader", password="pässword"):
    return client.post(LOGIN_PATH, json={"username": name, "password": password})


def test_every_route_but_login_and_health_needs_a_user(client):
    paths = client.get("/openapi.json").json()["paths"]
    routes = [
        (method, path) for path, methods in paths.items() for method in methods if path not in (LOGIN_PATH, "/healthz")
    ]
    assert len(routes) > 10
    for headers in ({}, {"token": "0" * 64}, {"authorization": "Basic ?"}, {"authorization": "Basic /w=="}):
        assert {client.request(*route, headers=headers).status_code for route in routes} == {401}


def test_a_token_expires_and_is_not_stored(store, clock, client):
    token = log_in(client).json()["token"]
    assert client.get("/datasets", headers={"token": token}).json() == []
    catalog = "\n".join(store.catalog.iterdump())
    assert token not in catalog
    assert "pässword" not in catalog
    clock.now += timedelta(hours=12)
    assert "expired" in client.get("/datasets", headers={"token": token}).json()["error"]


@pytest.mark.parametrize("change", [remove_user, lambda store, name: add_user(store, name, "new", replace=True)])
def test_a_change_of_the_user_counts_at_once(store, client, change):
    define(store, rules=())
    token = log_in(client, "writer").json()["token"]
    ways = [{"headers": {"token": token}}, {"headers": {"authorization": f"Bearer {token}"}}]
    ways.append({"auth": ("writer", "pässword")})
    assert [client.get("/datasets", **way).status_code for way in ways] == [200] * 3
    with client.websocket_connect("/stream/d", **ways[0]) as socket:
        change(store, "writer")
        socket.send_json({"t": "2024-01-01"})
        assert socket.receive()["code"] == 1008
    assert [client.get("/datasets", **way).status_code for way in ways] == [401] * 3


def test_a_right_password_is_hashed_once(client, monkeypatch):
    log_in(client)
    monkeypatch.delattr(passwords, "check_password")
    assert client.get("/datasets", auth=("reader", "pässword")).status_code == 200


def test_failed_logins_make_that_name_wait(client):
    assert log_in(client).status_code == 200
    assert log_in(client, "nobody").json() == log_in(client, password="wrong").json()
    assert [log_in(client, password="wrong").status_code for _ in range(5)] == [401, 401, 401, 401, 429]
    assert client.get("/datasets", auth=("reader", "pässword")).headers["retry-after"] == "1"
    assert log_in(client, "writer").status_code == 200


def test_each_role_may_do_more_than_the_one_before(store, client):
    define(store)
    define_view(store)
    view = "/zsa/api/v1/loadviews/n"
    routes = [("GET", f"{view}/status"), ("POST", f"{view}/stop"), ("POST", f"{view}/rebuild?confirm=true")]
    for role, statuses in {"reader": [200, 403, 403], "writer": [200, 202, 403], "admin": [200, 202, 200]}.items():
        assert [client.request(*route, auth=(role, "pässword")).status_code for route in routes] == statuses


def test_another_sites_page_cannot_use_a_remembered_password(client):
    for origin, status in {"https://elsewhere.example": 403, "null": 403, "http://testserver": 200}.items():
        assert client.get("/datasets", auth=("reader", "pässword"), headers={"origin": origin}).status_code == status


@pytest.mark.parametrize(
    ("body", "status"), [(b"", 400), (b"{", 400), (b"[" * 9999, 400), (b'{"username": 1}', 400), (b" " * 200_000, 413)]
)
def test_a_bad_login_body_is_told_why(client, body, status):
    answer = client.post(LOGIN_PATH, content=body)
    assert (answer.status_code, bool(answer.json()["error"])) == (status, True)


@pytest.mark.parametrize(("name", "password"), [("a:b", "x"), ("new", ""), ("new", "two\nlines"), ("reader", "x")])
def test_a_user_who_could_not_log_in_or_exists_is_refused(store, client, name, password):
    with pytest.raises(LifecycleError):
        add_user(store, name, password)
