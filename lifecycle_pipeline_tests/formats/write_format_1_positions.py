"""Writes format_1_positions.json, the positions of database sources. Run it as write_format_1.py says."""

import json
import os
import tempfile
from pathlib import Path

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.sources import servers
from lifecycle_pipeline_tests.sources.tables import EMPTY, SQLite, create, read_from, rows, taken, upto

FILE = Path(__file__).with_name("format_1_positions.json")
_ONLY_TIME = {"cursor": "t", "dataset": {"input": {"skip": ["id"]}}}
# Each has read the rows 1 to 30, but for 7 and 28.
SOURCES = {
    "by id": {},
    "large": {"late_rows": 5},
    "by time": _ONLY_TIME,
    "with keys": _ONLY_TIME | {"keys": ["host"]},
    "by decimal": {"late_rows": 5},
    "emptied": {},
    "mended types": {"late_rows": 5},
    "mended types by time": _ONLY_TIME,
    "by mended text": {"cursor": "host", "late_rows": 5, "dataset": {"input": {"skip": ["id"]}}},
}
# Release 0.1.0 read other values from these than they hold.
_MENDED = {
    "postgresql": "ALTER id TYPE oid, ALTER host TYPE char(5), ALTER v TYPE money",
    "mysql": "MODIFY id bigint unsigned, MODIFY v float",
}
READ = sorted({*upto(30)} - {7, 28})


def fill(store, database, case):
    create(database, "decimal(9, 2)" if case == "by decimal" else "bigint")
    if "mended" in case and database.scheme in _MENDED:
        database.run(f"ALTER TABLE readings {_MENDED[database.scheme]}")
    database.run(*([rows([n], host=f"h{n:02}") for n in READ] if case == "by mended text" else [rows(READ)]))
    read_from(store, database, name="table", **SOURCES[case])


def _position(database, case):
    with tempfile.TemporaryDirectory() as folder:
        store = lp.Store(folder, create=True)
        assert store.value("PRAGMA user_version") == 1
        fill(store, database, case)
        assert taken(store) == len(READ)
        if case == "emptied":
            database.run(EMPTY)
            taken(store)
        return dict(store.rows("SELECT key, value FROM positions"))


def main():
    os.environ["DB_PASSWORD"] = servers.PASSWORD
    with tempfile.TemporaryDirectory() as folder, servers.postgresql() as first, servers.mariadb() as second:
        databases = (SQLite(Path(folder, "plant.db")), first, second)
        positions = {f"{each.scheme} {case}": _position(each, case) for each in databases for case in SOURCES}
    FILE.write_text(json.dumps(positions, indent=1) + "\n")


if __name__ == "__main__":
    main()
