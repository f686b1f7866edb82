"""A table `readings` that feeds the dataset `d`."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.support import define, select

FIELDS = {"host": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
EMPTY = "DELETE FROM readings"
SERVERS = [pytest.param(name, marks=pytest.mark.server) for name in ("postgresql", "mariadb")]


class SQLite(servers.Database):
    def __init__(self, path):
        super().__init__("sqlite", 0, lambda: closing(sqlite3.connect(path)))
        self.path = path

    def url(self, password=None):
        return f"sqlite://{self.path}"


def create(database, id_type="bigint"):
    columns = f"id {id_type}, t {'datetime' if database.scheme == 'mysql' else 'timestamp'}, host varchar(20), v int"
    database.run("DROP TABLE IF EXISTS readings", f"CREATE TABLE readings ({columns})")


def read_from(store, database, fields=FIELDS, dataset=(), **source):
    source = {"kind": "database", "url": database.url("${DB_PASSWORD}"), "cursor": "id"} | source
    define(
        store, fields=fields, sources=[source if "query" in source else {"table": "readings"} | source], **dict(dataset)
    )


def taken(store):
    return sum(report.rows for report in lp.collect(store, "d"))


def values(store):
    return [v for (v,) in select(store, "SELECT v FROM collected ORDER BY v")]


def rows(numbers, first_id=None, minutes=0, v=None, host=None):
    """Row n is n minutes into the year, with the id n unless they start at `first_id`."""
    spelled = (
        f"({n if first_id is None else first_id + nth}, '{datetime(2024, 1, 1) + timedelta(minutes=n + minutes)}', "
        f"'{host or f'h{n % 3}'}', {n if v is None else v})"
        for nth, n in enumerate(numbers)
    )
    return f"INSERT INTO readings (id, t, host, v) VALUES {', '.join(spelled)}"


def upto(last, first=1):
    return list(range(first, last + 1))


def start(store, database, first=None, **source):
    database.run(first or rows(upto(100)))
    read_from(store, database, **source)
    taken(store)


def state(store):
    return lp.source_status(store, check=True)[0].state


def goes_on(store, database, *statements):
    """Sensors notice the change, and have nothing more to say once it is collected."""
    database.run(*statements)
    assert state(store) == "behind"
    count = taken(store)
    assert state(store) == "current"
    return count


def stops(store, database, *statements):
    before = values(store)
    database.run(*statements)
    assert state(store) == "behind"
    with pytest.raises(InputError, match=r"(?s)has stopped.*treat_as='new'") as stop:
        taken(store)
    assert (state(store), values(store)) == ("failing", before)
    return str(stop.value)
