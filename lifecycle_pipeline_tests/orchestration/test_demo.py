import signal
from contextlib import suppress

import dagster as dg
import httpx2
import psutil
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.demo.prepare import prepare_demo
from lifecycle_pipeline_tests.orchestration.serving import eventually, free_port, serving
from lifecycle_pipeline_tests.support import assert_law, command, define


def test_the_demo_refuses_a_folder_that_it_did_not_make(store):
    define(store)
    with pytest.raises(lp.LifecycleError, match="the demo did not make it"):
        prepare_demo(store.home)
    assert [each.dataset.name for each in lp.status(store)] == ["d"]


def listening(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield from (tuple(each.laddr) for each in process.net_connections() if each.status == psutil.CONN_LISTEN)


def living(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.server
def test_the_servers_do_not_outlive_a_killed_command(store):
    with serving(store.home, "up") as server:
        eventually(lambda: len(set(listening(server.family()))) == 2)
        family = server.family()
        server.process.kill()
        eventually(lambda: not living(family), seconds=30)


@pytest.mark.server
def test_the_demo_ages_by_itself_on_loopback_and_stops_cleanly(tmp_path):
    with serving(tmp_path / "mine", "demo", cwd=tmp_path) as server:
        store = lp.Store(tmp_path / "lifecycle_demo")
        with dg.DagsterInstance.from_config(str(store.home / "dagster")) as instance:
            assert not instance.telemetry_enabled
            eventually(lambda: instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS])) >= 2)
        assert eventually(lambda: lp.status(store, "meters")[0].tiers[2].held.rows)
        assert set(listening(server.family())) == {("127.0.0.1", server.port), ("127.0.0.1", server.api_port)}

        with httpx2.Client(base_url=server.url, trust_env=False, timeout=120) as client:
            for path in ("/graphql", "/lifecycle/meters/data"):
                assert client.get(path, headers={"origin": "http://other.test"}).status_code == 403
            assert client.get("/", follow_redirects=True).url.path == "/assets/overview"
            assert "Rows 1 to" in client.get("/lifecycle/meters/data", params={"where": "meter > ''"}).text

        second = command(store, "up", "--port", free_port(), "--api-port", free_port())
        assert second.returncode == 1 and server.url in second.stderr

        define(store, name="newcomer")
        eventually(lambda: "newcomer/rule_1" in server.assets())

        family = server.family()
        server.process.stderr.close()  # as when the terminal is closed
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(60)
    assert living(family) == []
    assert not (tmp_path / "mine").exists()
    assert lp.status(store, "web_requests")[0].tiers[1].held.rows == 0
    for name in ("servers", "meters"):
        assert_law(store, name)
    with dg.DagsterInstance.from_config(str(store.home / "dagster")) as instance:
        aged = instance.get_runs(dg.RunsFilter(tags={"lifecycle/task": "cycle"}))
        assert sorted(run.tags["lifecycle/dataset"] for run in aged) == ["meters", "servers"]
