import json
from datetime import UTC, datetime
from itertools import count

import pytest
from typer.testing import CliRunner

from lifecycle_pipeline.cli.main import build_app
from lifecycle_pipeline_tests.support import add, command, define


@pytest.fixture
def lifecycle(store, clock, monkeypatch):
    clock.now = datetime.now(UTC)
    monkeypatch.setenv("LIFECYCLE_HOME", str(store.home))
    app = build_app()
    return lambda *arguments, stdin="": CliRunner().invoke(app, arguments, input=stdin)


def records(lifecycle, *arguments):
    return json.loads(lifecycle(*arguments, "--format", "json").stdout)


def test_an_operators_day(store, lifecycle):
    define(store, rules=(), fields={"a, b": {"type": "text"}, "v": {"type": "float"}})
    add(store, [("01-01 01:00", 1), ("01-01 01:30", 2)])
    for arguments in [
        ("define", "rule", "purge", "--older-than", "99 years", "--delete"),
        ("define", "strategy", "s", "7 days: 1 hour", "purge"),
        ("define", "tag", "x"),
        ("assign", "d", "s", "--operations", "v=SUM,MAX", "--indexes", ""),
        ("fields", "d", "1", '"a, b",v'),
        ("fields", "d", "--reset"),
        ("indexes", "d", "--reset"),
        ("tags", "d", "y\nz"),
        ("tags", "d", "x"),
        ("rename", "d", "v", "w"),
        ("remove", "field", "d.a, b", "--yes"),
        ("activate", "--tag", "x", "--yes"),
    ]:
        assert (outcome := lifecycle(*arguments)).exit_code == 0, (arguments, outcome.exception)
    assert [each["rows_after"] for each in records(lifecycle, "plan", "--all")] == [1, 0]
    checked = lifecycle("status", "--check")
    assert (checked.exit_code, "nothing_overdue FAILED" in checked.stderr) == (1, True)
    lifecycle("run", "--all")
    assert lifecycle("status", "d", "--check").exit_code == 0
    assert records(lifecycle, "status")[0].items() >= {"id": 1, "rules": 2, "tags": ["x"], "rows": 1}.items()
    assert {each["measure"]: each["value"] for each in records(lifecycle, "stats", "d")}["rows collected"] == 2
    assert "Activated." in lifecycle("logs", "d", "--format", "csv").stdout
    assert [each["used_by"] for each in records(lifecycle, "usages", "rule", "purge")] == ["s", "d"]
    lifecycle("deactivate", "--all")
    assert lifecycle("unassign", "d", "--archive", "old", stdin="n\n").exit_code == 1
    assert lifecycle("unassign", "d", "--archive", "old", stdin="y\n").exit_code == 0
    assert [(each["w_SUM"], each["_rows"]) for each in records(lifecycle, "query", "old", "--by", "all")] == [(3, 2)]


def test_one_failing_dataset_does_not_stop_the_others(store, lifecycle):
    for name in ("a", "b"):
        define(store, name=name)
        add(store, [("01-01", 1)], name)
    next(store.folder_of("a").rglob("*.parquet")).unlink()
    outcome = lifecycle("run", "--all")
    assert (outcome.exit_code, "b: Rule 1 aggregated 1 row" in outcome.stdout) == (1, True)
    assert [each["state"] for each in records(lifecycle, "status")] == ["error", "ready"]


def test_status_loads_no_engine(store):
    define(store)
    add(store, [("01-01", 1)])
    imported = command(store, "status", "d", "--check", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "lifecycle_pipeline.actions.watching.checks" in imported
    assert not [engine for engine in ("polars", "duckdb", "dagster") if f" {engine}\n" in imported]


@pytest.mark.parametrize("options", [(), ("--yes",)])
def test_a_plan_is_shown_once_though_time_passes_before_the_answer(store, lifecycle, monkeypatch, options):
    define(store, active=False)
    seconds = count(step=1_000_000)
    now = store.now()
    monkeypatch.setattr(type(store), "now", lambda self: now + next(seconds))
    shown = lifecycle("activate", "d", *options, stdin="y\n").stderr
    assert (shown.count("A cycle of 'd'"), "'d' is active." in shown) == (1, True)
