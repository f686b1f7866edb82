import shutil
from contextlib import contextmanager

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining import archiving, unassigning
from lifecycle_pipeline.actions.defining.editing import assign
from lifecycle_pipeline.actions.defining.unassigning import unassign
from lifecycle_pipeline.store import commit as store_commit
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline_tests import drawing, oracle
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select

RULES = ["6 months: 1 hour", "1 year: 1 week", "9 years: delete"]


def aged(store):
    define(store, RULES)
    add(store, [("01-01", 1), ("09-01", 2), ("2025-05-01", 4)])
    lp.run(store, "d")
    lp.deactivate(store, "d")


def states(store):
    return {each.dataset.name: (each.state, each.accepted - each.deleted) for each in lp.status(store)}


def test_archive_answers_as_the_raw_rows_would(store):
    rows, zone = drawing.some_rows(1, 400), "America/Havana"
    dropped = {"on": {"type": "boolean", "drop_at_rule": 2}, "w": {"type": "integer", "drop_at_rule": 2}}
    rows = [row | {"w": number % 7} for number, row in enumerate(rows)]
    define(store, RULES, drawing.FIELDS | dropped, timezone=zone, weight_field="w", input={"overlap": "keep"})
    add(store, rows[:300])
    lp.run(store, "d")
    add(store, rows[300:])
    lp.deactivate(store, "d")
    assert unassign(store, "d", archive=True, yes=True).archive == "d_archive"
    assert states(store) == {"d": ("orphan", 0), "d_archive": ("orphan", 400)}

    def expected(grain, **keys):
        return oracle.aggregate(rows, grain, drawing.RESULTS, ["k"], zone, weight="w", **keys)

    oracle.assert_rows(lp.sql(store, "d_archive", "FROM archive"), expected("1 week"), ["k"])
    for grain in ("1 week", "1 month"):
        oracle.assert_rows(lp.query(store, "d_archive", grain), expected(grain, split_weeks=False), ["k"])
    assert_law(store)
    assert_law(store, "d_archive")
    assert not list(store.folder_of("d").rglob("*.parquet"))


def test_source_and_archive_live_on(store, tmp_path):
    aged(store)
    unassign(store, "d", archive="old", yes=True)
    (exported := tmp_path / "all.yaml").write_text(lp.export(store))
    assert not lp.apply(store, exported).changes
    add(store, [("02-01", 8)])
    for name, total in (("d", 8), ("old", 7)):
        assign(store, name, "d", yes=True)
        lp.activate(store, name, yes=True)
        lp.run(store, name)
        assert lp.query(store, name, "all")["v_SUM"].to_list() == [total]
        assert_law(store, name)


def test_a_file_whose_rows_are_in_the_archive_is_still_a_repeat(store):
    define(store, active=False)
    add(store, rows := [("01-01", 1)])
    unassign(store, "d", archive="old", yes=True)
    assert add(store, rows)[0].repeat


@pytest.mark.parametrize(
    ("rules", "active", "how", "message"),
    [
        (RULES, True, {"archive": True}, "is active"),
        (RULES, True, {"delete": True}, "is active"),
        (RULES, False, {}, "either delete or archive"),
        (RULES, False, {"archive": "d"}, "'d_archive' is free"),
        (RULES, False, {"archive": "../up"}, "not a valid name"),
        (RULES[2:], False, {"archive": True}, "no rule that aggregates"),
        (RULES, False, {"archive": True, "yes": False}, "aggregated to 1 week, into the new dataset 'd_archive'"),
        (RULES, False, {"delete": True, "yes": False}, "collected is deleted"),
    ],
)
def test_refusal_changes_nothing(store, rules, active, how, message):
    define(store, rules, active=active)
    add(store, [("01-01", 1)])
    before = lp.export(store), states(store)
    with pytest.raises(lp.LifecycleError, match=message):
        unassign(store, "d", **{"yes": True} | how)
    assert (lp.export(store), states(store)) == before


def test_meanwhile_it_is_archiving_and_still_collects(store, monkeypatch):
    def fill(*arguments):
        rows = archiving.fill(*arguments)
        add(store, [("01-01 00:10", 8)])
        assert states(store) == {"d": ("archiving", 4)}
        with pytest.raises(lp.LifecycleError, match="being archived"):
            lp.activate(store, "d", yes=True)
        with pytest.raises(lp.LifecycleError, match="being archived into"):
            define(store, rules=(), name="d_archive")
        return rows

    aged(store)
    monkeypatch.setattr(unassigning, "fill", fill)
    assert unassign(store, "d", archive=True, yes=True).rows == 3
    assert select(store, "SELECT v FROM collected") == [(8,)]


def test_kill_around_any_commit_loses_nothing(store, clock, tmp_path, monkeypatch):
    """A copy of the files at that moment is what a kill would leave."""
    copies = []

    def copy():
        copies.append(shutil.copytree(store.home, tmp_path / f"killed-{len(copies)}"))

    def replay_last_commit(database, real=Database.replay_last_commit):
        copy()
        real(database)

    @contextmanager
    def committing(*arguments, real=store_commit.committing):
        with real(*arguments) as commit:
            yield commit
            copy()

    aged(store)
    with monkeypatch.context() as patch:
        patch.setattr(Database, "replay_last_commit", replay_last_commit)
        patch.setattr(store_commit, "committing", committing)
        unassign(store, "d", archive=True, yes=True)
    found = []
    for home in copies:
        killed = lp.Store(home, clock=clock)
        lp.apply(killed, {})
        found.append(states(killed))
        if "d_archive" not in found[-1]:
            unassign(killed, "d", archive=True, yes=True)
        assert lp.query(killed, "d_archive", "all")["v_SUM"].to_list() == [7]
    assert found == [{"d": ("inactive", 3)}] * 3 + [{"d": ("orphan", 0), "d_archive": ("orphan", 3)}]


def test_delete_removes_a_custom_dataset(store):
    aged(store)
    assert unassign(store, "d", delete=True, yes=True).rows == 3
    assert states(store) == {}
    assert not store.folder_of("d").exists()


def test_delete_leaves_a_built_in_structure_empty(store):
    aged(store)
    lp.apply(store, {"datasets": {"cpu": {"structure": "SYSCPU", "strategy": "d"}}})
    rows = [
        {"TS": at(time), "DURATION": 60, "SYSNM": "secret-host", "CPU_UTIL": 0.5} for time in ("01-01", "2025-05-01")
    ]
    add(store, rows, "cpu")
    lp.activate(store, "cpu", yes=True)
    lp.run(store, "cpu")
    lp.deactivate(store, "cpu")
    unassign(store, "cpu", delete=True, yes=True)
    assert states(store)["cpu"] == ("orphan", 0)
    assert not [path for path in store.folder_of("cpu").rglob("*.*") if b"secret-host" in path.read_bytes()]
    add(store, [rows[0] | {"TS": at("2025-05-30")}], "cpu")
    assert select(store, "SELECT count(*) FROM collected", "cpu") == [(1,)]
    assert_law(store, "cpu")
