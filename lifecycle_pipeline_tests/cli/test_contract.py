"""What scripts rely on: results alone on standard output, exit codes, and no traceback."""

import json
import subprocess
import sys

import pytest

from lifecycle_pipeline_tests.support import add, command, define


def test_only_apply_creates_a_store(tmp_path):
    (tmp_path / "faulty.yaml").write_text("strategies:\n  s: {rules: [nope]}\n")
    (tmp_path / "sound.yaml").write_text("rules:\n  purge: {older_than: 1 year, delete: true}\n")
    refused = command(tmp_path / "store", "status")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "There is no store" in refused.stderr and "Traceback" not in refused.stderr
    assert "faulty.yaml:2:" in command(tmp_path / "store", "apply", tmp_path / "faulty.yaml").stderr
    assert "create rule purge" in command(tmp_path / "store", "apply", tmp_path / "sound.yaml", "--dry-run").stdout
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(("answer", "exit_code", "state"), [("y\n", 0, "ready"), ("", 1, "inactive")])
def test_activation_shows_its_plan_once_and_asks(store, answer, exit_code, state):
    define(store, ["7 days: delete"], active=False)
    add(store, [("01-01", 1)])
    asked = command(store, "activate", "d", stdin=answer)
    assert (asked.returncode, asked.stdout, asked.stderr.count("DELETE 1 row")) == (exit_code, "", 1)
    [status] = json.loads(command(store, "status", "--format", "json").stdout)
    assert status | {"dataset": "d", "state": state, "strategy": "d", "accepted": 1, "deleted": 0} == status


def test_rows_reach_standard_output_as_text(store):
    define(store, fields={"k": {"type": "text"}, "v": {"type": "decimal", "operations": ["SUM"]}})
    add(store, [{"t": "2024-01-01T10:00:00Z", "k": "\x1b[2J", "v": value} for value in ("0.1", "0.2")])
    table = command(store, "query", "d", "--by", "day").stdout
    assert table.splitlines()[2].split() == ["2024-01-01T00:00:00Z", "\\x1b[2J", "0.3", "2", "1", "day"]


def test_status_and_an_idle_cycle_load_no_heavy_library(store):
    define(store)
    script = (
        "import sys; from lifecycle_pipeline.cli.main import build_app\n"
        "for line in (['status'], ['run', 'd']): build_app()(line, standalone_mode=False)\n"
        "print(sorted({'dagster', 'polars', 'duckdb', 'numpy'} & sys.modules.keys()))"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script], env={"LIFECYCLE_HOME": store.home}, capture_output=True, text=True
    )
    assert ran.stdout.endswith("[]\n"), ran.stderr
