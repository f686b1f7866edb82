from contextlib import contextmanager
from types import MappingProxyType

from lifecycle_pipeline_tests.sources import java_servers, servers
from lifecycle_pipeline_tests.sources.feeds import Feed, row
from lifecycle_pipeline_tests.sources.scanned_tables import CassandraTable, HBaseTable


class Scanned(Feed):
    marks = java_servers.MARKS
    secret = servers.PASSWORD

    def add(self, numbers):
        self.table.add(*map(row, numbers))

    def add_bad(self, number):
        self.table.add(row(number) | {"v": "oops"})

    @contextmanager
    def refusing(self):
        with self.monkeypatch.context() as changed:
            changed.setenv(*self.wrong)
            yield

    def server_state(self):
        return self.table.contents()


class Cassandra(Scanned):
    wrong = ("CASSANDRA_PASSWORD", f"{servers.PASSWORD}, and more")
    sizes = MappingProxyType(
        {f"lifecycle_pipeline.sources.cassandra_table.CELLS_PER_{each}": 8 for each in ("REQUEST", "PAGE")}
    )

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        self.table = CassandraTable(monkeypatch)
        self.source = self.table.source


class HBase(Scanned):
    sizes = MappingProxyType({"lifecycle_pipeline.sources.hbase_gateway.CELLS_PER_REQUEST": 8})

    def __init__(self, request, monkeypatch):
        super().__init__(request, monkeypatch)
        # This gateway asks for no login, and takes any.
        self.table = HBaseTable(url="http://reader:${HBASE_PASSWORD}@${HBASE_GATEWAY}")
        self.source, self.wrong = self.table.source, ("HBASE_GATEWAY", f"127.0.0.1:{servers.free_port()}")
        monkeypatch.setenv("HBASE_PASSWORD", self.secret)
        monkeypatch.setenv("HBASE_GATEWAY", self.table.address)


FEEDS = [Cassandra, HBase]
