import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration import workers
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import FIELDS, KEYS, RESULTS, some_rows
from lifecycle_pipeline_tests.orchestration.cluster import cluster, kill
from lifecycle_pipeline_tests.orchestration.driving import launch, logged, materialize
from lifecycle_pipeline_tests.sources.servers import PASSWORD, free_port
from lifecycle_pipeline_tests.support import add, assert_law, define

ZONE = "America/New_York"


def fill(store, seeds):
    """A segment for each seed."""
    batches = [some_rows(seed, 30) for seed in seeds]
    for rows in batches:
        add(store, rows)
    return [row for rows in batches for row in rows]


def assert_aged(store, rows):
    expected = oracle.aggregate(rows, "1 hour", RESULTS, KEYS, ZONE, weight="n")
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), expected, KEYS)
    assert_law(store)
    assert not list(store.folder_of("d").glob("partials/*"))


@pytest.fixture(autouse=True)
def dataset(store):
    define(store, ["1 day: 1 hour"], FIELDS, timezone=ZONE, weight_field="n")


@pytest.mark.server
@pytest.mark.integration
def test_cycles_and_loads_on_workers_are_exact_whoever_dies(store, tmp_path, monkeypatch):
    pytest.importorskip("dagster_celery")
    monkeypatch.setattr("lifecycle_pipeline.engine.partials._FEWEST_SLICES", 3)
    # A range for each segment, so that only one worker reads the one that it is killed at.
    monkeypatch.setattr("lifecycle_pipeline.engine.time_ranges._series", lambda *given: 1)
    monkeypatch.setattr("lifecycle_pipeline.engine.time_ranges._SEGMENTS_IN_A_BUNDLE", 1)
    lp.apply(store, {"load_views": {"daily": {"datasets": ["d"], "scopes": ["day"]}}}, yes=True)
    rows = fill(store, range(7))
    with cluster(tmp_path, slice_seconds=4) as machines:
        instance = machines.instance
        machines.start_workers(2, traced=True)

        assert "Workers summarised 7 time ranges." in logged(instance, launch(instance, "load_view_daily"))
        expected = oracle.aggregate(rows, "1 day", RESULTS, KEYS, ZONE, weight="n")
        oracle.assert_rows(lp.sql(store, "d", "FROM history_daily"), expected, KEYS)

        with machines.killing_mid_slice(store):
            assert "Workers summarised 7 time ranges." in logged(instance, materialize(instance, "d/rule_1"))
        assert_aged(store, rows)
        run = machines.slice_runs()[0]
        assert run.is_success
        assert len(set(machines.takers(run)["slice_000"])) == 2
        assert PASSWORD.split("/")[0] not in repr([run, *instance.all_logs(run.run_id)])

        opened = machines.opened()
        assert all(path.name in opened for path in store.folder_of("d").glob("collected/*"))
        assert not [line for line in opened.splitlines() if str(store.home) in line and not _is_shared(line)]

        for worker in machines.workers:
            kill(worker)
        monkeypatch.setattr("lifecycle_pipeline.orchestration.worker_app._ANSWER_SECONDS", 0.1)
        rows += fill(store, [7])
        assert "No worker answers." in logged(instance, materialize(instance, "d/rule_1"))

        # As if the last one had died just after its answer.
        monkeypatch.setattr("lifecycle_pipeline.orchestration.worker_app.require_worker", lambda: None)
        monkeypatch.setattr(workers, "_START_SECONDS", 0)
        rows += fill(store, [8])
        assert "Workers did not deliver 1 of 1 time range" in logged(instance, materialize(instance, "d/rule_1"))
        assert_aged(store, rows)
        assert all(run.is_finished for run in instance.get_runs())


def _is_shared(line):
    return "/datasets/d/collected/" in line or "/datasets/d/partials/" in line


@pytest.mark.parametrize(
    ("password", "least_rows", "warning"),
    [
        ("secret", "", None),
        ("secret", "1", "Workers cannot reach Dagster's storage."),
        ("secret", "1e6", "LIFECYCLE_WORKERS_FROM_ROWS is '1e6'."),
        ("secret/2", "1", "LIFECYCLE_BROKER is not the address"),
    ],
)
def test_small_work_and_a_wrong_setup_leave_the_work_here(store, instance, monkeypatch, password, least_rows, warning):
    pytest.importorskip("dagster_celery")
    monkeypatch.setenv("LIFECYCLE_BROKER", f"redis://:{password}@127.0.0.1:{free_port()}/0")
    monkeypatch.setenv("LIFECYCLE_WORKERS_FROM_ROWS", least_rows)
    rows = fill(store, [0])
    log = logged(instance, materialize(instance, "d/rule_1"))
    assert warning in log if warning else "orkers" not in log
    assert "secret" not in log
    assert_aged(store, rows)
