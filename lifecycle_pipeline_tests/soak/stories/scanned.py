"""A table on Cassandra or HBase that is scanned a row at a time, and gains late rows. Each stage has its own."""

import os
from contextlib import contextmanager
from unittest.mock import Mock, patch

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, SOURCE_VARIABLE, Midway, Step, Story
from lifecycle_pipeline_tests.sources import java_servers
from lifecycle_pipeline_tests.sources.scanned_tables import CassandraTable, HBaseTable
from lifecycle_pipeline_tests.sources.servers import PASSWORD
from lifecycle_pipeline_tests.support import definitions

# What each stage adds, as (time, host, v). The first row is too old to be remembered.
_STAGES = [
    [("01:00", "a", 1), ("10:00", "a", 2), ("10:00", "b", 4), ("10:30", "c", 8)],
    [("09:45", "a", 16), ("10:30", "a", 32), ("12:00", "b", 64)],
]


def _poll(store):
    host, table = os.environ[SOURCE_VARIABLE].split()
    with patch.dict(os.environ, {"SOAK_HOST": host, "SOAK_TABLE": table, "SOAK_PASSWORD": PASSWORD}):
        lp.collect(store, "d")


def _story(kind, source, sizes):
    @contextmanager
    def tables(folder):
        made = [kind(Mock()) for _ in _STAGES]
        for stage, table in enumerate(made):
            rows = [row for added in _STAGES[: stage + 1] for row in added]
            table.add(*({"t": f"2024-04-20 {time}", "host": host, "v": v} for time, host, v in rows))
        yield [f"{table.address} {table.name}" for table in made]

    def create(store):
        lp.apply(store, definitions(fields=FIELDS | {"k": {"type": "text", "from": "host"}}, sources=[source]))

    steps = [
        Step("create", create, 0),
        Step("read", _poll, 15, Midway.SOME_ROWS),
        Step("read on", _poll, 127, Midway.SOME_ROWS, stage=1),
        Step("find nothing new", _poll, stage=1),
    ]
    sizes = sizes | {"lifecycle_pipeline.actions.collecting.commits._MOST_WAITING": 1}
    return Story(steps, servers=tables, sizes=sizes, marks=java_servers.MARKS)


CASSANDRA = _story(
    CassandraTable,
    {"kind": "cassandra", "hosts": "${SOAK_HOST}", "table": "plant.${SOAK_TABLE}", "cursor": "t"}
    | {"options": {"username": "reader", "password": "${SOAK_PASSWORD}"}},
    {f"lifecycle_pipeline.sources.cassandra_table.CELLS_PER_{each}": 1 for each in ("REQUEST", "PAGE")}
    # The stages' tables pass for one.
    | {"lifecycle_pipeline.sources.scanning._CHANGES": {}},
)
HBASE = _story(
    HBaseTable,
    {"kind": "hbase", "url": "http://${SOAK_HOST}", "table": "${SOAK_TABLE}"},
    {"lifecycle_pipeline.sources.hbase_gateway.CELLS_PER_REQUEST": 3},
)
