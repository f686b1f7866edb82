"""Writes format_1.tar.xz. It needs release 0.1.0 first on the path:

mkdir /tmp/0.1.0 && git archive 2333870 lifecycle_pipeline | tar -x -C /tmp/0.1.0
PYTHONPATH=/tmp/0.1.0:. .venv/bin/python -P -m lifecycle_pipeline_tests.formats.write_format_1
"""

import json
import os
import shutil
import tarfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.formats.samples import FIELDS, NOW, RICH_BATCHES, ZONE, answers, fill_plant, records
from lifecycle_pipeline_tests.support import Clock, at, define, write_rows
from lifecycle_pipeline_tests.support import offer as add
from lifecycle_pipeline_tests.viewing import define_view

FOLDER = Path("/tmp/format_1")
KEYED = {"host": {"type": "text"}, "disk": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}


def opened(name):
    return lp.Store(FOLDER / name, create=True, who="operator", clock=Clock(NOW))


def write_healthy(store):
    store.clock.now -= timedelta(days=3)
    rules = ["7 days: 1 hour", "30 days: 1 day", "2 months: 1 month", "4 months: delete"]
    define(store, rules, FIELDS, "rich", timezone=ZONE, weight_field="seconds")
    define_view(store, ["day", "month"], "nightly", ["rich"], fields={"rich": ["host", "load"]}, schedules=["05:00"])
    add(store, [*RICH_BATCHES[0], {"t": "never"}], "rich")
    lp.run_view(store, "nightly")
    lp.run(store, "rich")
    define(store, ["7 days: 1 day"], KEYED, "keyed", keys=["host", "disk"])
    add(store, records("01-01", "01-02", "04-17"), "keyed")
    add(store, [records("04-17")[0] | {"v": 5}], "keyed")
    lp.run(store, "keyed")
    store.clock.now = NOW
    lp.run(store, "keyed")
    add(store, RICH_BATCHES[1], "rich")
    lp.run_view(store, "nightly")
    lp.run(store, "rich")
    add(store, RICH_BATCHES[2], "rich")

    define(store, ["7 days: 1 day"], KEYED, "closed", active=False)
    add(store, records("01-01", "04-20"), "closed")
    lp.unassign(store, "closed", archive=True, yes=True)

    define(store, (), KEYED, "filtered")
    define_view(
        store, ["day"], "of_a", ["filtered"], where="host = $h", parameters={"h": "a"}, fields={"filtered": ["v"]}
    )
    add(store, records("04-01")[:2], "filtered")
    add(store, records("04-01")[2:], "filtered")
    lp.run_view(store, "of_a")

    fill_plant(FOLDER / "plant.db", 5)
    (FOLDER / "incoming").mkdir()
    write_rows(store, [("03-01", 1)]).rename(FOLDER / "incoming" / "first.jsonl")
    table = {"kind": "database", "name": "table", "url": "${PLANT}", "table": "readings", "cursor": "id"}
    define(store, (), name="plant", sources=[table, {"kind": "files", "path": str(FOLDER / "incoming")}])
    os.environ["PLANT"] = f"sqlite://{FOLDER / 'plant.db'}"
    lp.collect(store, "plant")

    lp.apply(store, {"datasets": {"systems": {"structure": "SYSCPU", "retention": "1 year"}}})
    lp.add_user(store, "ann", "a password for tests", "admin")
    define(store, name="killed")
    add(store, [("01-01", 1)], "killed")
    lp.run(store, "killed")
    add(store, [("01-01 00:30", 2), ("04-20", 4)], "killed")


def kill_a_cycle(store):
    """DuckDB has its commit, and the catalog does not."""
    with patch("lifecycle_pipeline.store.database.Database.catch_up", side_effect=SystemExit), suppress(SystemExit):
        lp.run(store, "killed")
    assert store.value("SELECT committing FROM datasets WHERE name = 'killed'")


def write_damaged(store):
    """Three histories that this release gets wrong, while its `verify` passes."""
    ten, other = {"t": at("01-01"), "host": "a", "v": 10}, {"t": at("01-01"), "host": "b", "v": 99}
    define(store, (), KEYED, "lost_to_a_filter")
    define_view(store, ["day"], "one", ["lost_to_a_filter"], where="host = $h", fields={"lost_to_a_filter": ["v"]})
    add(store, [ten], "lost_to_a_filter")
    [wrong] = add(store, [other], "lost_to_a_filter")
    lp.run_view(store, "one", parameters={"h": "a"})
    lp.retract(store, "lost_to_a_filter", wrong.batch, yes=True)

    define(store, (), KEYED, "doubled")
    define_view(store, ["day"], "two", ["doubled"], fields={"doubled": ["v"]})
    [first] = add(store, [ten], "doubled")
    lp.run_view(store, "two")
    define_view(store, ["day"], "two", ["doubled"], fields={"doubled": ["host", "v"]})
    lp.retract(store, "doubled", first.batch, yes=True)
    add(store, [ten], "doubled")
    lp.run_view(store, "two")

    define(store, ["7 days: 1 day"], KEYED | {"host": {"type": "text", "drop_at_rule": 1}}, "emptied")
    add(store, [ten], "emptied")
    lp.run(store, "emptied")
    define(store, ["7 days: 1 day"], KEYED, "emptied")
    define_view(store, ["day"], "three", ["emptied"])
    lp.run_view(store, "three")
    lp.erase(store, "emptied", where="host IS NULL", yes=True)
    lp.verify(store)


def write_changed_views(store):
    define(store, (), KEYED, "widened")
    define_view(store, ["day"], "all", ["widened"])
    add(store, [{"t": at("04-01"), "host": host, "v": 1} for host in ("a", None)], "widened")
    add(store, [{"t": at("04-02"), "host": "b", "v": 4}], "widened")
    lp.run_view(store, "all")
    define(store, (), KEYED | {"w": {"type": "float"}}, "widened")
    lp.run_view(store, "all")

    define(store, (), KEYED, "shortened")
    define_view(store, ["day"], "recent", ["shortened"], keep={"day": "7 days"})
    add(store, [{"t": at(day), "v": 10} for day in ("04-01", "04-20")], "shortened")
    lp.run_view(store, "recent")


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    store, damaged = opened("store"), opened("damaged")
    assert store.value("PRAGMA user_version") == 1
    write_healthy(store)
    write_changed_views(store)
    write_damaged(damaged)
    lp.backup(store, FOLDER / "backup")
    expected = {"backup": answers(store)}
    kill_a_cycle(store)
    for each in (store, damaged):
        each.catalog.close()
    shutil.copytree(store.home, FOLDER / "copy")
    expected["store"] = answers(copy := opened("copy"))
    lp.undo(copy, "rich")
    lp.undo(copy, "killed")
    lp.rollback_view(copy, "nightly")
    expected["taken back"] = answers(copy)
    (FOLDER / "answers.json").write_text(json.dumps(expected))
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz"), "w:xz") as archive:
        for name in ("store", "backup", "damaged", "incoming", "plant.db", "answers.json"):
            archive.add(FOLDER / name, name, filter=without_owner_and_reserve)


def without_owner_and_reserve(entry):
    return None if entry.name.endswith("/reserve") else entry.replace(uname="", gname="", deep=False)


if __name__ == "__main__":
    main()
