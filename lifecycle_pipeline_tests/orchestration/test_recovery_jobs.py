import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import confirmed, launch, logged
from lifecycle_pipeline_tests.support import add, define, select


def test_each_way_back_is_a_job_and_changes_nothing_unconfirmed(store, instance, tmp_path):
    define(store)
    add(store, [("01-01", 1), ("02-01", 2)])
    add(store, [("03-01", 4)])
    lp.run(store, "d")
    defs = build_definitions()

    def run(job, succeeds=True, **config):
        result = launch(instance, job, config, defs=defs)
        assert result.success == succeeds
        return logged(instance, result)

    assert "Batch 2: 1 row" in run("batches", dataset="d")
    assert "can be undone until" in run("cycles", dataset="d")
    for job, config, left in [("undo", {}, 7), ("retract", {"batch": 2}, 3), ("erase", {"end": "2024-01-15"}, 2)]:
        before = select(store, "FROM collected")
        assert "Nothing was changed" in run(job, dataset="d", **config)
        assert select(store, "FROM collected") == before
        run(job, **confirmed(instance, job, {"dataset": "d"} | config, defs=defs))
        assert select(store, "SELECT sum(v) FROM collected") == [(left,)]
    run("backup", folder="backup")
    run("restore", folder=str(tmp_path / "backup"), home=str(tmp_path / "restored"))
    assert select(lp.Store(tmp_path / "restored"), "SELECT v FROM collected") == [(2,)]
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert "Nothing was changed" in run("free_space")
    assert lp.cycles(store, "d")[-1].undo_until
    run("free_space", **confirmed(instance, "free_space", {}, defs=defs))
    assert not lp.cycles(store, "d")[-1].undo_until
    add(store, [("04-01", 8)])
    assert "3 rows accepted = 2 held + 1 deleted" in run("verify")
    for segment in store.home.rglob("*.parquet"):
        segment.unlink()
    assert "is missing" in run("verify", succeeds=False, dataset="d")
