import pytest

from lifecycle_pipeline_tests.orchestration.driving import (
    addresses,
    confirmed,
    follow,
    launch,
    launchpad,
    logged,
    page,
    tick,
)
from lifecycle_pipeline_tests.sources.tables import EMPTY, SQLite, create, rows, start, upto, values


@pytest.mark.parametrize(("choice", "added"), [({"treat_as": "new"}, upto(103, 101)), ({"after": 2}, [103])])
def test_the_sensor_finds_ids_that_start_again_and_the_job_chooses(store, instance, tmp_path, choice, added):
    create(database := SQLite(tmp_path / "plant.db"))
    start(store, database, rows(upto(3)))
    database.run(EMPTY, rows(upto(103, 101), first_id=1, minutes=-500))
    [run] = follow(instance, "collect_new_rows")
    assert not run.success
    assert all(each in logged(instance, run) for each in ("rebuild_source", 'treat_as: "new"'))
    assert not tick(instance, "collect_new_rows").run_requests
    tick(instance, "report_changes")
    shown = page(instance, "sources")
    assert (shown["failing"], launchpad(addresses(shown)["treat_as: new"])[0]) == (1, "rebuild_source")

    assert launch(instance, "rebuild_source", confirmed(instance, "rebuild_source", {"dataset": "d"} | choice)).success
    assert values(store) == [1, 2, 3, *added]
    tick(instance, "report_changes")
    assert page(instance, "sources")["failing"] == 0
