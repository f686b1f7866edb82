"""A table that is read in pages, and gains rows that commit late or share a cursor value."""

import sqlite3
from contextlib import closing, contextmanager

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.soak.stories.steps import FIELDS, SOURCE_ADDRESS, Midway, Step, Story, poll
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.support import definitions

# What each stage adds, as (id, v).
_STAGES = [[(1, 1), (2, 2), (4, 4), (5, 8), (6, 16)], [(3, 32), (6, 64), (7, 128), (8, 256)]]


def _filling(stage):
    values = [f"({id}, '2024-04-20 10:00:00', 'a', {v})" for added in _STAGES[: stage + 1] for id, v in added]
    return (
        f"CREATE TABLE readings (id int, t timestamp, k text, v int); INSERT INTO readings VALUES {', '.join(values)}"
    )


@contextmanager
def _sqlite(folder):
    for stage in range(len(_STAGES)):
        with closing(sqlite3.connect(folder / f"plant{stage}")) as connection:
            connection.executescript(_filling(stage))
    yield [f"sqlite://{folder}/plant{stage}" for stage in range(len(_STAGES))]


@contextmanager
def _postgresql(folder):
    with servers.postgresql() as server, server.connect() as owner:
        owner.autocommit = True
        for stage in range(len(_STAGES)):
            owner.execute(f"CREATE DATABASE plant{stage}")
            with server.connect(f"plant{stage}") as connection:
                connection.execute(_filling(stage))
        yield [f"{server.url()}{stage}" for stage in range(len(_STAGES))]


def _create(store):
    source = {"kind": "database", "url": SOURCE_ADDRESS, "table": "readings", "cursor": "id"}
    lp.apply(store, definitions(fields=FIELDS, sources=[source]))


_STEPS = [
    Step("create", _create, 0),
    Step("read", poll, 31, Midway.SOME_ROWS),
    Step("read on", poll, 511, Midway.SOME_ROWS, stage=1),
    Step("find nothing new", poll, stage=1),
]
_SIZES = {
    "lifecycle_pipeline.sources.database_table.CELLS_PER_PAGE": 8,
    "lifecycle_pipeline.actions.collecting.commits._MOST_WAITING": 1,
}
SQLITE = Story(_STEPS, servers=_sqlite, sizes=_SIZES)
POSTGRESQL = Story(_STEPS, servers=_postgresql, sizes=_SIZES)
