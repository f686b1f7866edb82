"""Writes format_2.tar.xz. Run it only with release 0.2.0:

.venv/bin/python -m lifecycle_pipeline_tests.formats.write_format_2
"""

import json
import os
import shutil
import tarfile
from datetime import timedelta
from pathlib import Path

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline_tests.formats.samples import FIELDS, NOW, RICH_BATCHES, ZONE, fill_plant, records
from lifecycle_pipeline_tests.formats.samples_2 import answers, readings
from lifecycle_pipeline_tests.formats.write_format_1 import KEYED, without_owner_and_reserve
from lifecycle_pipeline_tests.support import Clock, add, define
from lifecycle_pipeline_tests.viewing import define_view

FOLDER = Path("/tmp/format_2")
METERS = {
    "meter": {"type": "text"},
    "kwh": {"type": "float", "operations": ["INCREASE", "LAST"]},
    "kw": {"type": "float", "operations": ["TAVG", "MAX"]},
    "is_high": {"type": "boolean", "expression": "kw > 5", "operations": ["SUM"]},
}
KEPT = {"high": {"where": "kw > 5", "for": "1 year"}, "held": {"where": "meter = 'b' AND kw = 0", "hold": True}}


def write_packed_history(store):
    """Its commits are final, so clean-up packs its segments and tables."""
    rules = ["7 days: 1 hour", "30 days: 1 day", "2 months: 1 month", "4 months: delete"]
    define(store, rules, FIELDS, "rich", timezone=ZONE, weight_field="seconds")
    define_view(store, ["day", "month"], "nightly", ["rich"], fields={"rich": ["host", "load"]}, schedules=["05:00"])
    add(store, [*RICH_BATCHES[0], *RICH_BATCHES[1][::5], {"t": "never"}], "rich")
    lp.run_view(store, "nightly")
    define(store, ["7 days: 1 day"], KEYED, "keyed", keys=["host", "disk"])
    add(store, records("01-01", "01-02", "04-17"), "keyed")
    define(store, ["7 days: 1 day"], METERS, "meters", keep_raw=KEPT)
    lp.collect(store, "meters", readings().filter(pl.col("t") < NOW - timedelta(days=3)))
    for name in ("rich", "keyed", "meters"):
        lp.run(store, name)
    store.clock.now += timedelta(days=2)
    for name in ("rich", "keyed", "meters"):
        clean_up(store, name)
    assert store.value("SELECT count(*) FROM segments WHERE is_packed AND rows >= 2000")


def write_what_can_be_taken_back(store):
    add(store, RICH_BATCHES[2], "rich")
    lp.run_view(store, "nightly")
    lp.collect(store, "meters", readings().filter(pl.col("t") >= NOW - timedelta(days=3)))
    lp.run(store, "meters")

    fill_plant(FOLDER / "plant.db", 5)
    os.environ["PLANT"] = f"sqlite://{FOLDER / 'plant.db'}"
    table = {"kind": "database", "url": "${PLANT}", "table": "readings", "cursor": "id"}
    define(store, (), name="plant", sources=[table])
    lp.collect(store, "plant")
    lp.add_user(store, "ann", "a password for tests", "admin")


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    store = lp.Store(FOLDER / "store", create=True, who="operator", clock=Clock(NOW - timedelta(days=3)))
    assert store.value("PRAGMA user_version") == 2
    write_packed_history(store)
    store.clock.now = NOW
    write_what_can_be_taken_back(store)
    lp.backup(store, FOLDER / "backup")
    expected = {"store": answers(store)}
    store.catalog.close()
    copy = lp.Store(shutil.copytree(store.home, FOLDER / "copy"), clock=Clock(NOW))
    lp.undo(copy, "meters")
    lp.rollback_view(copy, "nightly")
    expected["taken back"] = answers(copy)
    (FOLDER / "answers.json").write_text(json.dumps(expected))
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz"), "w:xz") as archive:
        for name in ("store", "backup", "plant.db", "answers.json"):
            archive.add(FOLDER / name, name, filter=without_owner_and_reserve)


if __name__ == "__main__":
    main()
