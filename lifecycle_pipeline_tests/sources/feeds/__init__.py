"""A module for each kind of source. Its `FEEDS` are held to every promise in test_promises.py."""

from abc import ABC, abstractmethod
from datetime import datetime, timedelta
from types import MappingProxyType

from lifecycle_pipeline_tests.support import definitions

FIELDS = {"host": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}


def row(number):
    """Each two rows share their time."""
    return {"t": str(datetime(2024, 1, 1) + timedelta(minutes=number // 2)), "host": f"h{number}", "v": number}


class Feed(ABC):
    """An empty table, topic or service, made anew for each test. Servers come from `request.getfixturevalue`."""

    # Such as pytest.mark.server.
    marks = ()
    # The entry under `sources`, and the field that holds each row's number.
    source: dict
    number_field = "v"
    # What the source logs in with, if it does. It is in the environment.
    secret = None
    # The product's constants by their dotted names, small enough for 12 rows to come in three deliveries or more.
    sizes = MappingProxyType({})

    def __init__(self, request, monkeypatch):
        self.monkeypatch = monkeypatch

    def definitions(self):
        return definitions((), FIELDS, sources=[self.source])

    @abstractmethod
    def add(self, numbers):
        """Puts `row(number)` on the server, for each."""

    @abstractmethod
    def add_bad(self, number):
        """Puts a row there that has "oops" in place of its number."""

    @abstractmethod
    def refusing(self):
        """A context in which the source cannot be read, as with a wrong password that still holds `secret`."""

    @abstractmethod
    def server_state(self):
        """All that a reader could change on the server, as a value to compare."""
