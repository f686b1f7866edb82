import json
import os
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.watching import notifying, webhook
from lifecycle_pipeline_tests.support import add, command, define, definitions

HOOK = [{"webhook": "${HOOK}"}]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append(body | {"path": self.path, "user": self.headers["Authorization"]})
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.server.posts.append({"path": self.path})
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.statuses, server.may_answer = [], [], threading.Event()
        server.may_answer.set()
        monkeypatch.setenv("HOOK", f"http://me:p%40ss@127.0.0.1:{server.server_port}/s3cret")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_a_failure_and_its_recovery_come_in_order_and_are_sent_until_taken(store, clock, hook):
    define(store, expect_every="1 hour", notify=HOOK)
    hook.statuses = [500, 302]
    assert "answered 500" in str(lp.notify(store))
    add(store, [("2025-06-01", 1)])
    assert (lp.notify(store, patient=True).waiting, len(hook.posts)) == (2, 1)
    clock.now += timedelta(minutes=1)
    assert "no redirect" in str(lp.notify(store, patient=True))
    assert str(lp.notify(lp.Store(store.home, clock=clock))) == "2 messages sent, 0 waiting."
    assert lp.notify(store).sent == 0
    first, second, third, recovery = hook.posts
    assert first == second == third
    assert (first["dataset"], first["check"], first["passed"], recovery["passed"]) == ("d", "data_arrives", False, True)
    assert (first["path"], first["user"]) == ("/s3cret", "Basic bWU6cEBzcw==")
    assert "data_arrives has recovered" in recovery["text"]
    clock.now += timedelta(hours=2)
    lp.notify(store)
    assert len({post["id"] for post in hook.posts}) == 3
    assert sum(entry.level == "WARNING" for entry in lp.logs(store, "d")) == 1
    assert "s3cret" not in "".join(store.catalog.iterdump())


def test_no_row_is_sent(store, hook, tmp_path):
    define(store, notify=HOOK, sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}])
    (tmp_path / "a.csv").write_text("t,v\n" + "2024-01-01,Marguerite\n" * 5)
    os.utime(tmp_path / "a.csv", (1e9, 1e9))
    with pytest.raises(lp.LifecycleError, match="Marguerite"):
        lp.collect(store, "d")
    lp.notify(store)
    assert "sources_work" in [post["check"] for post in hook.posts]
    assert "Marguerite" not in str(hook.posts)


def test_a_silent_webhook_holds_up_no_cycle_and_no_other_sender(store, hook):
    define(store, expect_every="1 hour", notify=HOOK)
    hook.may_answer.clear()
    sender = threading.Thread(target=lp.notify, args=[store])
    sender.start()
    while not hook.posts and sender.is_alive():
        sender.join(0.01)
    add(store, [("01-01", 1)])
    assert lp.run(store, "d")[0].rows_in == 1
    assert lp.notify(store).sent == 0
    hook.may_answer.set()
    sender.join()


@pytest.mark.parametrize("address", [None, "file:///s3cret", "http://127.0.0.1:s3cret/", "http://[s3cret", "silent"])
def test_no_failure_names_the_address(store, hook, monkeypatch, address):
    define(store, expect_every="1 hour", notify=HOOK)
    if address == "silent":
        hook.may_answer.clear()
        monkeypatch.setattr(webhook, "SECONDS", 0.05)
    else:
        monkeypatch.setenv("HOOK", address) if address else monkeypatch.delenv("HOOK")
    outcome = lp.notify(store)
    assert outcome.waiting == 1
    assert "${HOOK} did not take" in str(outcome)
    assert "s3cret" not in str(outcome) + "".join(store.catalog.iterdump())


def test_messages_do_not_pile_up_without_end_or_outlast_their_webhook(store, clock, hook, monkeypatch):
    monkeypatch.setattr(notifying, "MOST_WAITING", 1)
    define(store, expect_every="1 hour", notify=HOOK)
    hook.statuses = [503] * 3
    lp.notify(store)
    add(store, [("2025-06-01", 1)])
    assert lp.notify(store).waiting == 1
    define(store, expect_every="1 hour")
    assert (lp.notify(store).waiting, len(hook.posts)) == (0, 2)


def test_an_address_that_is_written_out_is_refused(store):
    with pytest.raises(lp.LifecycleError, match="never stored") as refusal:
        lp.apply(store, definitions(notify=[{"webhook": "https://example.org/s3cret"}]))
    assert "s3cret" not in str(refusal.value)


def test_the_commands(store, hook):
    define(store, expect_every="1 hour", notify=HOOK)
    done = command(store, "status", "--check", "--format", "json")
    [record] = json.loads(done.stdout)
    assert done.returncode == 1
    assert [each["name"] for each in record["checks"] if not each["passed"]] == ["data_arrives"]
    assert all(each["message"] for each in record["checks"])
    assert (command(store, "notify").returncode, len(hook.posts)) == (0, 1)


def test_a_dataset_may_be_removed_while_its_message_is_under_way(store, monkeypatch):
    define(store, (), expect_every="1 hour", notify=HOOK)
    monkeypatch.setattr(webhook, "post", lambda *_: lp.remove(store, "dataset", "d", yes=True) and None)
    assert lp.notify(store).waiting == 0
