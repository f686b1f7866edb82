from lifecycle_pipeline_tests.orchestration.driving import follow, launch, plain, tick
from lifecycle_pipeline_tests.support import define, select


def test_lag_and_last_error_are_shown_and_a_source_can_be_paused(store, instance, tmp_path):
    absent = {"kind": "database", "url": f"sqlite://{tmp_path}/*absent*.db", "table": "t", "cursor": "id"}
    define(store, sources=[{"kind": "monte_carlo", "rows": 25}, absent])
    assert launch(instance, "pause_source", {"dataset": "d", "source": "monte_carlo"}).success
    assert not tick(instance, "collect_new_rows").run_requests
    assert launch(instance, "resume_source", {"dataset": "d", "source": "monte_carlo"}).success
    assert tick(instance, "collect_new_rows").run_requests

    shown = tick(instance, "show_sources")
    metadata = plain(shown.asset_events[0].metadata)
    failing, behind = metadata["sources"].split("\n\n")
    assert "There is no database at" in failing
    assert r"\*absent\*" in failing
    assert "25 rows" in behind
    assert not tick(instance, "show_sources", shown.cursor).asset_events

    assert [run.success for run in follow(instance, "collect_new_rows")] == [True]
    assert select(store, "SELECT count(*) FROM collected") == [(25,)]
