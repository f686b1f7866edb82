from contextlib import contextmanager
from types import MappingProxyType

import pytest

from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.sources.feeds import Feed, row


class Table(Feed):
    sizes = MappingProxyType({"lifecycle_pipeline.sources.database_table.CELLS_PER_PAGE": 12})

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        monkeypatch.setenv("DB_PASSWORD", servers.PASSWORD)
        self.database = request.getfixturevalue(type(self).__name__.lower())
        columns = "id int, t varchar(20), host varchar(20), v varchar(20)"
        self.database.run("DROP TABLE IF EXISTS readings", f"CREATE TABLE readings ({columns})")
        url = self.database.url("${DB_PASSWORD}")
        self.source = {"kind": "database", "url": url, "table": "readings", "cursor": "id"}

    def _insert(self, number, **changed):
        return "INSERT INTO readings VALUES ({}, '{t}', '{host}', '{v}')".format(number, **row(number) | changed)

    def add(self, numbers):
        self.database.run(*map(self._insert, numbers))

    def add_bad(self, number):
        self.database.run(self._insert(number, v="oops"))


class SQLite(Table):
    @contextmanager
    def refusing(self):
        away = self.database.path.rename(self.database.path.with_suffix(".away"))
        yield
        away.rename(self.database.path)

    def server_state(self):
        return {path.name: path.read_bytes() for path in self.database.path.parent.glob("plant.db*")}


class Server(Table):
    marks = (pytest.mark.server,)
    secret = servers.PASSWORD

    @contextmanager
    def refusing(self):
        with self.monkeypatch.context() as changed:
            changed.setenv("DB_PASSWORD", f"{self.secret}, and more")
            yield

    def server_state(self):
        tables = "SELECT table_name FROM information_schema.tables WHERE table_schema IN ('plant', 'public') ORDER BY 1"
        with self.database.connect() as connection, connection.cursor() as cursor:
            asked = ("SELECT * FROM readings ORDER BY id", tables, self.settings)
            return [(cursor.execute(each), cursor.fetchall())[1] for each in asked]


class PostgreSQL(Server):
    settings = "SELECT name, setting FROM pg_settings ORDER BY 1"


class MariaDB(Server):
    settings = "SELECT @@global.time_zone, @@global.tx_read_only, @@global.lock_wait_timeout"


FEEDS = [SQLite, PostgreSQL, MariaDB]
