import json

import pytest
from typer.testing import CliRunner

import lifecycle_pipeline as lp
from lifecycle_pipeline.cli.main import build_app
from lifecycle_pipeline_tests.support import add, command, define


@pytest.fixture
def store(tmp_path):
    store = lp.Store(tmp_path / "store", create=True)
    define(store)
    add(store, [("01-01", 1), ("02-01", 2)])
    add(store, [("03-01", 4)])
    lp.run(store, "d")
    return store


def test_the_ways_back_from_the_terminal(store, tmp_path):
    def run(line, answer="", home=store.home):
        environment = {"LIFECYCLE_HOME": str(home)}
        return CliRunner().invoke(build_app(), line, input=answer, env=environment, catch_exceptions=False).stdout

    assert [each["undone"] for each in json.loads(run("cycles d --format json"))] == [False]
    assert "back in collected: 3" in run("undo d")
    assert [(each["batch"], each["rows"]) for each in json.loads(run("batches d --format json"))] == [(1, 2), (2, 1)]
    with pytest.raises(lp.LifecycleError, match="not confirmed"):
        run("retract d 2")
    run("retract d 2", answer="y\n")
    assert "Erased 1 accepted row" in run("erase d --to 2024-01-15 --yes")
    run(["backup", str(tmp_path / "backup")])
    run(["restore", str(tmp_path / "backup")], home=tmp_path / "restored")
    [verdict] = json.loads(run("verify --format json", home=tmp_path / "restored"))
    assert (verdict["accepted"], verdict["held"], verdict["deleted"]) == (2, 1, 1)


def test_verify_exits_with_the_name_of_the_damaged_file(store):
    (damaged := next(store.home.rglob("*.parquet"))).write_bytes(b"")
    said = command(store, "verify")
    assert said.returncode == 1 and damaged.name in said.stderr and "Traceback" not in said.stderr
