"""The HTTP server is killed at random moments while senders and agents write, and repeat what got no answer."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.api.server import serve
from lifecycle_pipeline.engine.api_address import ApiAddress
from lifecycle_pipeline_tests.api.prometheus_wire import write_request
from lifecycle_pipeline_tests.orchestration.serving import free_port
from lifecycle_pipeline_tests.soak import LONG, SEED, tally
from lifecycle_pipeline_tests.soak.forking import forking
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, rows
from lifecycle_pipeline_tests.support import define, select

KILLS, SENDERS, ROWS_IN_A_POST = 40 if LONG else 3, 9, 3


def run_server(home, port):
    serve(lp.Store(home), ApiAddress("127.0.0.1"), port)


@contextmanager
def killed_afterwards(home, port):
    server = forking().Process(target=run_server, args=(home, port))
    server.start()
    try:
        yield server
    finally:
        server.kill()
        server.join()


class Sender:
    dataset, key = "d", "k"

    def __init__(self, name):
        self.name, self.answered, self.found_stored = name, 0, 0

    def keys(self, count):
        return {f"{self.name}-{number}" for number in range(count)}

    def send(self, port, posts):
        """Begins with the post that got no answer, and ends when the server is gone."""
        with closing(HTTPConnection("127.0.0.1", port)) as connection, suppress(ConnectionError, HTTPException):
            for _ in posts:
                connection.request("POST", *self.request(f"{self.name}-{self.answered}"))
                answer = (response := connection.getresponse()).read()
                assert response.status in (200, 204), answer
                self.answered += 1
                self.found_stored += bool(answer) and json.loads(answer)["repeat"]

    def request(self, key):
        return "/stream/d", json.dumps(rows(*[("04-01", key, 1)] * ROWS_IN_A_POST))


class Agent(Sender):
    """It never sends the same body twice: the samples are in another order, and some of the last write come again."""

    def samples(self, key):
        earlier = [(f"{self.name}-{self.answered - 1}", random.randrange(ROWS_IN_A_POST))] * bool(self.answered)
        samples = [(key, second) for second in range(ROWS_IN_A_POST)] + earlier
        return random.sample(samples, len(samples))


class LineProtocolAgent(Agent):
    dataset = "lines"

    def request(self, key):
        return "/write?db=lines&precision=s", "".join(f"m,k={k} v=1 {second}\n" for k, second in self.samples(key))


class PrometheusAgent(Agent):
    dataset, key = "metrics", "metric"

    def request(self, key):
        series = (({"__name__": name}, [(second * 1000, 1.0)]) for name, second in self.samples(key))
        return "/prometheus/metrics/write", write_request(*series)


def wait_for_an_answer(server, sender, port):
    before = sender.answered
    while sender.answered == before:
        assert server.is_alive()
        time.sleep(0.02)
        sender.send(port, range(1))


@pytest.mark.server
def test_an_answered_post_is_never_missing_or_doubled(store):
    sources, kinds = [{"kind": "stream", "authentication": False}], (Sender, LineProtocolAgent, PrometheusAgent)
    for name in ("d", "lines"):
        define(store, fields=FIELDS, name=name, sources=sources)
    lp.apply(store, {"datasets": {"metrics": {"structure": "PROMETHEUS", "sources": sources}}})
    chance, senders = random.Random(SEED), [kinds[name % len(kinds)](name) for name in range(SENDERS)]

    def check(unanswered):
        lp.verify(store)
        counting = "SELECT {}, count(*) FROM collected GROUP BY 1"
        held = dict(row for kind in kinds for row in select(store, counting.format(kind.key), kind.dataset))
        surely, possibly = (set().union(*(s.keys(s.answered + more) for s in senders)) for more in (0, unanswered))
        assert surely <= held.keys() <= possibly and set(held.values()) == {ROWS_IN_A_POST}

    with ThreadPoolExecutor(SENDERS) as threads:
        for _ in range(KILLS):
            with killed_afterwards(store.home, port := free_port()) as server:
                wait_for_an_answer(server, senders[0], port)
                sending = [threads.submit(sender.send, port, itertools.count()) for sender in senders]
                time.sleep(chance.uniform(0, 0.4))
            for each in sending:
                each.result()
            check(unanswered=1)
    with killed_afterwards(store.home, port := free_port()) as server:
        for sender in senders:
            wait_for_an_answer(server, sender, port)
    check(unanswered=0)
    posts, stored = sum(each.answered for each in senders), sum(each.found_stored for each in senders)
    tally("kills of the HTTP server", kills=KILLS, posts=posts, stored_but_not_answered=stored)
