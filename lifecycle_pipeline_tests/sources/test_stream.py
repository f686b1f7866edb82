import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.source_control import pause, resume
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.actions.users import add_user
from lifecycle_pipeline.api import stream_queue
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline.model.errors import DefinitionError, UnconfirmedError
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline_tests.support import assert_law, define, definitions, select

LOGIN = ("sensor", "a long enough password")
OPEN = [{"kind": "stream", "authentication": False}]


def record(v, **more):
    return json.dumps({"t": "2025-05-01T00:00:00Z", "v": v} | more)


def values(store):
    return [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")]


@pytest.fixture
def client(store):
    define(store, sources=OPEN)
    with TestClient(build_app(store)) as client:
        yield client


def test_a_record_an_array_and_lines_count_once(store, client):
    bodies = [record(1), f"[{record(2)},\n{record(2)}]", f"{record(3)}\r\n{record(4)}\n"]
    assert [client.post("/stream/d", content=body).json()["accepted"] for body in bodies] == [1, 2, 2]
    assert all(client.post("/stream/d", content=body).json()["repeat"] for body in bodies)
    for _ in range(2):
        client.post("/stream/d", content=record(1), headers={"Idempotency-Key": "second reading"})
    assert values(store) == [1, 1, 2, 2, 3, 4]


def test_posts_that_wait_together_share_a_batch_and_keep_their_receipts(store):
    define(store)
    posts = [Post(record(v).encode()) for v in (1, 2, 2, 3)]
    assert [(r.batch, r.rows, r.repeat) for r in accept_posts(store, "d", posts)] == [
        (1, 1, False),
        (1, 1, False),
        (1, 0, True),
        (1, 1, False),
    ]
    assert accept_posts(store, "d", posts[1:2])[0].repeat
    bodies = [record(4), record(5, other=1), "{", f"[{record(6)}]", record(7), record(1)]
    reports = accept_posts(store, "d", [Post(body.encode()) for body in bodies])
    assert [(r.rows, bool(r.refusal or r.rejected)) for r in reports] == [
        (1, 0),
        (0, 1),
        (0, 1),
        (1, 0),
        (1, 0),
        (0, 0),
    ]
    assert values(store) == [1, 2, 3, 4, 6, 7]
    assert_law(store)


def test_gathering_arrays_changes_no_text(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}})
    for texts, batches in ((["a", "b"], 1), (["c", "}, {"], 2)):
        posts = [Post(f"[{record(1, k=text)}, {record(2, k=text)}]".encode()) for text in texts]
        reports = accept_posts(store, "d", posts)
        assert ([report.rows for report in reports], len({report.batch for report in reports})) == ([2, 2], batches)
    assert select(store, "SELECT k FROM collected WHERE v = 2 ORDER BY k") == [("a",), ("b",), ("c",), ("}, {",)]


def test_many_senders_at_once(store, client):
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda v: client.post("/stream/d", content=record(v % 60)).json(), range(90)))
    assert sum(answer["accepted"] for answer in answers) == 60
    assert values(store) == list(range(60))


def test_senders_who_are_out_of_step_come_to_share_each_commit(store, monkeypatch):
    monkeypatch.setattr(stream_queue, "_PATIENCE_SECONDS", 60)
    queue, commits = stream_queue.StreamQueue(), []

    def accept(store, dataset, sent):
        commits.append(sorted(sent))
        return sent

    async def send(name, posts):
        return [await queue.submit(store, "d", accept, name) for _ in range(posts)]

    async def one_then_another():
        first = asyncio.create_task(send("a", 3))
        for _ in range(2):
            await asyncio.sleep(0)
        return await send("b", 2), await first

    assert asyncio.run(one_then_another()) == (["b"] * 2, ["a"] * 3)
    assert commits == [["a"], ["a", "b"], ["a", "b"]]


def test_bad_posts_and_overload_are_refused_with_the_cause(store, client, monkeypatch):
    def refusal(body):
        answer = client.post("/stream/d", content=body)
        return f"{answer.status_code} {answer.json()['error']}"

    assert refusal("").startswith("400 The post is empty")
    assert refusal(record(1, volts=2)).startswith("400 The dataset does not declare the column 'volts'")
    assert refusal(record("high")).startswith("422 No row was accepted: v ")
    assert refusal("{nonsense").startswith("422")
    assert refusal("[]x").startswith("400")
    assert refusal(b" " * (stream_queue.POST_BYTES + 1)).startswith("413")
    assert refusal(iter([b" " * stream_queue.POST_BYTES, b" "])).startswith("413")
    pause(store, "d")
    assert refusal(record(1)).startswith("503")
    resume(store, "d")
    monkeypatch.setattr(stream_queue, "WAITING_BYTES", 20_000)
    assert refusal(record(1) + " " * 20_000).startswith("429")
    assert client.post("/stream/d", content=record(2)).status_code == 200
    assert values(store) == [2]


def test_the_socket_answers_each_message_in_order(store, client):
    with client.websocket_connect("/stream/d") as socket:
        for message in (record(1), f"[{record(2)}, {record(3)}]", record(1), "", record(4)):
            socket.send_text(message)
        answers = [socket.receive_json() for _ in range(5)]
    assert [(each["status"], each.get("accepted")) for each in answers] == [
        (200, 1),
        (200, 2),
        (200, 0),
        (400, None),
        (200, 1),
    ]
    assert values(store) == [1, 2, 3, 4]


def test_a_login_is_needed_by_default_and_always_from_a_web_page(store, client):
    add_user(store, *LOGIN, Role.writer)
    assert client.post("/stream/d", content=record(1), headers={"Origin": "http://elsewhere.test"}).status_code == 401
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}}, keys=["k"], sources=[{"kind": "stream"}])
    assert [client.post(f"/stream/{name}", content=record(1)).status_code for name in ("d", "none")] == [401, 401]
    with pytest.raises(WebSocketDenialResponse), client.websocket_connect("/stream/d"):
        pass
    assert client.post("/stream/none", content=record(1), auth=LOGIN).status_code == 404
    for v in (1, 2):
        client.post("/stream/d", content=record(v, k="a"), auth=LOGIN)
    assert client.get("/datasets/d/browse?key=k=a").status_code == 401
    assert client.get("/datasets/d/browse?key=k=a", auth=LOGIN).json() == [
        {"t": "2025-05-01T00:00:00Z", "k": "a", "v": 2}
    ]


def test_a_stream_without_a_strategy_is_offered_a_day(store):
    lp.apply(store, definitions(rules=(), sources=[{"kind": "stream", "log_file_size": "20 MB"}]))
    accept_posts(store, "d", [Post(record(1).encode())])
    with pytest.raises(UnconfirmedError, match="1 day"):
        lp.activate(store, "d")
    assert values(store) == [1]
    with pytest.raises(DefinitionError, match="10 MB to 50 MB"):
        lp.apply(store, definitions(sources=[{"kind": "stream", "log_file_size": 51}]))


def test_a_post_with_a_choice_is_judged_like_a_file(store, client):
    client.post("/stream/d", content=record(1))
    assert client.post("/stream/d?overlap=refuse", content=record(2)).status_code == 400
    assert client.post("/stream/d?overlap=skip", content=record(3)).json()["skipped"] == 1
    assert client.post("/stream/d?overlap=replace", content=record(4)).json()["replacing"] == 1
    assert values(store) == [4]
