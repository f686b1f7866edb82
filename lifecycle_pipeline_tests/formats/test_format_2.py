"""What release 0.2.0 stored opens whole, gives the answers that 0.2.0 gave, and carries on."""

import json
from datetime import timedelta

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.users import check_password
from lifecycle_pipeline_tests.formats.samples import NOW, fill_plant, records
from lifecycle_pipeline_tests.formats.samples_2 import answers, readings
from lifecycle_pipeline_tests.support import Clock, add, select


def test_it_gives_the_same_answers_before_and_after_taking_work_back(folder):
    store, expected = lp.Store(folder / "store", clock=Clock(NOW)), json.loads((folder / "answers.json").read_text())
    assert answers(store) == expected["store"]
    lp.undo(store, "meters")
    lp.rollback_view(store, "nightly")
    assert answers(store) == expected["taken back"]


def test_its_backup_is_restored_and_carries_on(folder, monkeypatch):
    lp.restore(folder / "backup", folder / "restored")
    store = lp.Store(folder / "restored", clock=Clock(NOW + timedelta(days=30)))
    lp.run(store, "meters")
    daily = lp.query(store, "meters", "day", end=NOW)
    assert daily["kwh_INCREASE"].to_list() == [288 / 4] * 24
    assert select(store, "SELECT count(*) FROM kept_high", "meters") == [((readings()["kw"] > 5).sum(),)]

    [report] = add(store, [record | {"v": 7} for record in records("01-01", "04-17")], "keyed")
    assert (report.rejected, report.replacing) == (4, 4)
    fill_plant(folder / "plant.db", 6)
    monkeypatch.setenv("PLANT", f"sqlite://{folder / 'plant.db'}")
    assert sum(each.rows for each in lp.collect(store, "plant")) == 1
    assert check_password(store, "ann", "a password for tests").role == "admin"
    lp.verify(store)
