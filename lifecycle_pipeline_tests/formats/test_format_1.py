"""What release 0.1.0 stored opens whole, gives the answers that 0.1.0 gave, and carries on."""

import json
import tarfile
from pathlib import Path

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.users import check_password
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.formats.samples import FIELDS, NOW, RICH_BATCHES, ZONE, answers, fill_plant, records
from lifecycle_pipeline_tests.support import Clock, add, at, select


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def opened(home):
    return lp.Store(home, clock=Clock(NOW))


def expected(folder, moment):
    return json.loads((folder / "answers.json").read_text())[moment]


def test_it_gives_the_same_answers_before_and_after_taking_work_back(folder):
    store = opened(folder / "store")
    assert answers(store) == expected(folder, "store")
    lp.verify(store)
    lp.undo(store, "rich")
    lp.undo(store, "killed")
    lp.rollback_view(store, "nightly")
    assert answers(store) == expected(folder, "taken back")
    lp.verify(store)


def test_its_backup_is_restored_and_left_as_it_was(folder):
    files = {path: path.read_bytes() for path in (folder / "backup").rglob("*") if path.is_file()}
    lp.restore(folder / "backup", folder / "restored")
    assert answers(opened(folder / "restored")) == expected(folder, "backup")
    assert {path: path.read_bytes() for path in (folder / "backup").rglob("*") if path.is_file()} == files


def test_it_goes_on_ageing_and_loading(folder):
    store = opened(folder / "store")
    late = [row | {"host": "c"} for row in RICH_BATCHES[1][:40]]
    add(store, late, "rich")
    lp.run_view(store, "nightly")
    store.clock.now = at("04-29")
    lp.run(store, "rich")

    rows = [row for batch in (*RICH_BATCHES, late) for row in batch]
    results = {
        f"{field}_{operation}": (field, operation)
        for field, keys in FIELDS.items()
        for operation in keys.get("operations", ())
        if operation != "GROUPBY"
    }
    held = [row for row in rows if row["t"] >= at("2023-12-01T05:00")]
    by_month = oracle.aggregate(held, "1 month", results, ["host"], ZONE, weight="seconds")
    oracle.assert_rows(lp.query(store, "rich", "month", keys="host"), by_month, ["host"])
    loaded = oracle.aggregate(rows, "1 day", {"load_SUM": ("load", "SUM")}, ["host"], ZONE)
    oracle.assert_rows(lp.sql(store, "rich", "FROM history_nightly WHERE scope = 'day'"), loaded, ["host"])
    lp.verify(store)


def test_records_positions_and_users_carry_over(folder, monkeypatch):
    store = opened(folder / "store")
    [report] = add(store, [record | {"v": 7} for record in records("01-01", "01-03", "04-17")], "keyed")
    assert (report.rejected, report.rows, report.replacing) == (4, 4, 4)

    fill_plant(folder / "plant.db", 6)
    monkeypatch.setenv("PLANT", f"sqlite://{folder / 'plant.db'}")
    lp.pause(store, "plant", "files")
    assert sum(each.rows for each in lp.collect(store, "plant")) == 1
    assert lp.collect(store, "plant", folder / "incoming")[0].repeat
    assert select(store, "SELECT sum(v) FROM collected", "plant") == [(127,)]
    assert check_password(store, "ann", "a password for tests").role == "admin"
