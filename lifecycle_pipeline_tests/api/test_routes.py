import io

import polars as pl
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.load_views.control import view_status
from lifecycle_pipeline.api import launching
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.servers import serving_dagster
from lifecycle_pipeline_tests.orchestration.serving import eventually, free_port
from lifecycle_pipeline_tests.support import add, at, define
from lifecycle_pipeline_tests.viewing import define_view, history, paused_load

VIEW = "/zsa/api/v1/loadviews/n"


@pytest.fixture(autouse=True)
def filled(store, client):
    client.auth = ("writer", "pässword")
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float", "operations": ["SUM", "AVG"]}})
    define_view(store, schedules=["05:00"])
    add(store, [{"t": at(f"01-0{day}"), "k": key, "v": day} for day in range(1, 6) for key in "ab"])


def ended(store):
    return eventually(lambda: (run := view_status(store, "n").runs[0]).ended and run)


def test_a_query_gives_the_same_rows_in_every_format_and_by_pages(store, client):
    lp.run(store, "d", as_of="2024-01-10")
    asked = {"by": "day", "from": "2024-01-02", "where": "k = 'a'", "keys": ""}
    rows = client.get("/datasets/d/query", params=asked).json()
    assert rows[0] == {"t": "2024-01-02T00:00:00Z", "v_SUM": 2, "v_AVG": 2, "_rows": 1, "_grain": "1 day"}
    for name, read in {"csv": pl.read_csv, "parquet": pl.read_parquet}.items():
        answer = client.get("/datasets/d/query", params=asked | {"format": name})
        assert read(io.BytesIO(answer.content))["v_SUM"].to_list() == [2, 3, 4, 5]
    first = client.get("/datasets/d/query", params=asked | {"limit": 2})
    second = client.get(first.links["next"]["url"])
    assert (first.json() + second.json(), second.links) == (rows, {})
    assert client.get("/datasets/d/query", params=asked | {"offset": 10**30}).json() == []
    assert Lock(store, "d", "reading").is_free()


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/datasets/e/query?by=day", 404, "no dataset 'e'"),
        ("/datasets/d/query", 400, "query.by: Field required"),
        ("/datasets/d/query?by=day&where=v>1", 400, "a metric"),
        ("/datasets/d/query?by=day&form=2024-01-02", 400, "no option 'form'"),
        ("/datasets/d/logs?rule=" + "9" * 30, 404, "rule"),
        ("/zsa/api/v1/loadviews/m/status", 404, "no load view 'm'"),
        ("/nothing", 404, "Not Found"),
    ],
)
def test_a_refusal_is_json_with_the_cause(client, path, status, cause):
    answer = client.get(path)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_a_start_without_dagster_loads_and_is_logged_with_its_user(store, client):
    answer = client.post(f"{VIEW}/start", json={"to": "2024-01-03", "parameters": {"ticket": 7}})
    assert (answer.status_code, answer.json()["state"]) == (202, "STARTING")
    assert (ended(store).parameters, history(store, "month")) == ({"ticket": "7"}, [3, 3])
    found = client.get(f"{VIEW}/status").json()
    assert (found["state"], found["runs"][0]["loaded"], found["next_runs"][0]) == ("STOPPED", 4, "2025-06-01T05:00:00Z")
    assert client.get(f"{VIEW}/logs").json()[-1]["message"] == "Done."
    assert client.get("/datasets/d/logs").json()[-1]["who"] == "writer (HTTP)"
    assert client.get("/datasets/d/status").json()["tiers"][0]["rows"] == 10


def test_the_load_runs_where_dagster_does_not_answer(store, client):
    with serving_dagster(store, f"http://127.0.0.1:{free_port()}"):
        client.post(f"{VIEW}/start")
        assert ended(store).loaded == 10


@pytest.mark.parametrize(("answer", "loaded"), [("RunNotFoundError", 0), ("PythonError", 10)])
def test_a_load_that_is_deleted_in_dagsters_queue_does_not_run(store, client, monkeypatch, answer, loaded):
    answers = {"launchRun": {"run": {"runId": "a"}}, "runOrError": {"__typename": answer}}
    monkeypatch.setattr(launching, "ask", lambda *_, **__: answers)
    with serving_dagster(store, f"http://127.0.0.1:{free_port()}"):
        client.post(f"{VIEW}/start")
        run = ended(store)
    assert (run.state, run.loaded, "deletion in Dagster" in run.task) == ("STOPPED", loaded, not loaded)


def test_a_start_is_refused_while_any_view_runs(store, client):
    define_view(store, name="other")
    with paused_load(store, "other"):
        answer = client.post(f"{VIEW}/start")
    assert (answer.status_code, view_status(store, "n").runs) == (409, [])
    assert "'other' is STARTED" in answer.json()["error"]


@pytest.mark.server
def test_no_generated_request_fails_the_server(client):
    schemathesis.serializer.alias("application/x-protobuf", "application/octet-stream")
    schema = schemathesis.openapi.from_asgi("/openapi.json", client.app)
    token = client.post("/zhb/api/v1/users/public/login", json={"username": "admin", "password": "pässword"})
    answers = []

    @settings(max_examples=settings().max_examples * 10)
    @given(
        schema.as_strategy(generation_mode=schemathesis.GenerationMode.POSITIVE)
        | schema.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE),
        st.booleans(),
    )
    def ask(case, is_known):
        known = {name: value for name, value in {"dataset": "d", "view": "n"}.items() if name in case.path_parameters}
        case.path_parameters |= known if is_known else {}
        answers.append(case.call(headers={"token": token.json()["token"]}))
        assert answers[-1].status_code < 500, answers[-1].text

    ask()
    assert {200, 400, 404} <= {answer.status_code for answer in answers}
