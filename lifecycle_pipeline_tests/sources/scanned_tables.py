"""A table on the real Cassandra or HBase, behind one face. A row's cursor is its time."""

import base64
import json
import uuid
from datetime import UTC, datetime
from urllib.request import Request, urlopen

from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.servers import PASSWORD


def milliseconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


class CassandraTable:
    def __init__(self, monkeypatch, columns="t timestamp, host text, v text, PRIMARY KEY (host, t)", **keys):
        monkeypatch.setenv("CASSANDRA_PASSWORD", PASSWORD)
        self.server, self.name = java_servers.once(java_servers.cassandra), f"t{uuid.uuid4().hex[:8]}"
        self.address = self.server.host
        self.run(f"CREATE TABLE {{table}} ({columns})")
        self.source = {"kind": "cassandra", "hosts": [self.server.host], "table": f"plant.{self.name}", "cursor": "t"}
        self.source |= {"options": {"username": "reader", "password": "${CASSANDRA_PASSWORD}"}} | keys

    def run(self, statement, *values):
        return list(self.server.session.execute(statement.replace("{table}", self.name), values or None))

    def add(self, *rows):
        for row in rows:
            values = milliseconds(row["t"]), row["host"], str(row["v"])
            self.run("INSERT INTO {table} (t, host, v) VALUES (%s, %s, %s)", *values)

    def remove(self, row):
        self.run("DELETE FROM {table} WHERE host = %s AND t = %s", row["host"], milliseconds(row["t"]))

    def contents(self):
        return self.run("SELECT * FROM {table}"), self.run("SELECT table_name FROM system_schema.tables")


def _encoded(value):
    return base64.b64encode(value if isinstance(value, bytes) else str(value).encode()).decode()


class HBaseTable:
    def __init__(self, monkeypatch=None, *, create=True, address=None, **keys):
        self.address, self.name = address or java_servers.once(java_servers.hbase), f"t{uuid.uuid4().hex[:8]}"
        if create:
            self.ask("PUT", "schema", {"ColumnSchema": [{"name": "d", "VERSIONS": "10"}, {"name": "e"}]})
        self.source = {"kind": "hbase", "url": f"http://{self.address}", "table": self.name} | keys

    def ask(self, method, path, body=None):
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        url, content = f"http://{self.address}/{self.name}/{path}", body and json.dumps(body).encode()
        with urlopen(Request(url, content, headers, method=method), timeout=120) as answer:
            return json.loads(answer.read() or "null")

    def put(self, *rows):
        """Each is a key, a stamp or None, and values by column. The family is 'd' where none is named."""

        def cell(column, value, stamp):
            written = {"column": _encoded(column if ":" in column else f"d:{column}"), "$": _encoded(value)}
            return written | ({"timestamp": stamp} if stamp else {})

        body = [
            {"key": _encoded(k), "Cell": [cell(*each, stamp) for each in cells.items()]} for k, stamp, cells in rows
        ]
        self.ask("PUT", "rows", {"Row": body})

    def add(self, *rows):
        self.put(*((self._key(row), milliseconds(row["t"]), row) for row in rows))

    def _key(self, row):
        return f"{row['host']}-{milliseconds(row['t'])}"

    def remove(self, row):
        self.ask("DELETE", self._key(row))

    def contents(self):
        """By the gateway's scan in one request, which the product does not use."""
        text = lambda value: base64.b64decode(value).decode()  # noqa: E731
        rows = self.ask("GET", "*")["Row"]
        return {text(row["key"]): {text(cell["column"]): text(cell["$"]) for cell in row["Cell"]} for row in rows}
