"""What every source promises. A kind joins by a module in feeds/."""

import itertools
import logging
import pkgutil
from datetime import timedelta
from importlib import import_module
from urllib.parse import quote

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline_tests.sources import feeds
from lifecycle_pipeline_tests.support import assert_law, select

FEEDS = [
    pytest.param(feed, marks=feed.marks, id=feed.__name__)
    for module in pkgutil.iter_modules(feeds.__path__)
    for feed in import_module(f"{feeds.__name__}.{module.name}").FEEDS
]


class Killed(BaseException):
    """Nothing in the product catches it. The soak's stories send real signals."""


@pytest.fixture(params=FEEDS)
def feed(request, monkeypatch, store):
    made = request.param(request, monkeypatch)
    lp.apply(store, made.definitions())
    return made


def numbers(store, feed):
    return [number for (number,) in select(store, f"SELECT {feed.number_field} FROM collected ORDER BY 1")]


def status(store, clock):
    clock.now += timedelta(hours=1)
    [found] = lp.source_status(store, check=True)
    return found


def is_killed(store, monkeypatch, commits):
    """Collects, and dies inside the transaction that follows so many."""
    advance, calls = catalog.positions.advance, itertools.count()

    def dying(*given, **named):
        advance(*given, **named)
        if next(calls) == commits:
            raise Killed

    with monkeypatch.context() as patched:
        patched.setattr(catalog.positions, "advance", dying)
        try:
            lp.collect(store, "d")
        except Killed:
            return True
    return False


def test_each_row_comes_once_through_kills(store, feed, monkeypatch):
    for name, size in {"lifecycle_pipeline.actions.collecting.commits._MOST_WAITING": 1, **feed.sizes}.items():
        monkeypatch.setattr(name, size)
    feed.add(range(1, 13))
    held = []
    while is_killed(store, monkeypatch, len(held)):
        held.append(lp.status(store)[0].accepted)
        if len(held) == 2:
            feed.add([13, 14])
    assert any(0 < rows < 12 for rows in held), "no kill came between two deliveries"
    # It shares its time with the last.
    feed.add([15])
    lp.collect(store, "d")
    assert numbers(store, feed) == list(range(1, 16))
    assert_law(store)


def test_bad_rows_are_rejected_once_and_block_nothing(store, feed):
    feed.add([1, 2])
    feed.add_bad(3)
    feed.add_bad(4)
    feed.add([5])
    lp.collect(store, "d")
    feed.add([6])
    lp.collect(store, "d")
    assert numbers(store, feed) == [1, 2, 5, 6]
    assert select(store, "SELECT contains(text, 'oops') FROM rejected") == [(True,), (True,)]


def test_lag_and_errors_are_shown_and_no_secret_or_change_is_left(store, feed, clock, caplog, capfd):
    caplog.set_level(logging.INFO)
    feed.add([1, 2, 3])
    before, behind = feed.server_state(), status(store, clock)
    assert (behind.state, behind.lag.startswith("0 "), behind.last_error) == ("behind", False, None)
    with feed.refusing(), pytest.raises(InputError) as refusal:
        lp.collect(store, "d")
    [failing] = lp.source_status(store)
    assert (failing.state, failing.last_error_at) == ("failing", clock.now)
    assert failing.last_error in str(refusal.value)
    clock.now += timedelta(hours=1)
    lp.collect(store, "d")
    [current] = lp.source_status(store, check=True)
    assert (current.state, current.lag.startswith("0 "), current.caught_up) == ("current", True, clock.now)
    assert numbers(store, feed) == [1, 2, 3]
    assert feed.server_state() == before
    if feed.secret:
        said = "".join([str(refusal.value), lp.export(store), caplog.text, *capfd.readouterr()]).encode()
        left = said + b"".join(path.read_bytes() for path in store.home.rglob("*") if path.is_file())
        assert [each for each in (feed.secret, quote(feed.secret, safe="")) if each.encode() in left] == []
