"""A use case that takes the wrong rows from a history fails its commit, and `verify` finds what got past that."""

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import DamageError
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.session import changing
from lifecycle_pipeline.store.tables.rows import Rows
from lifecycle_pipeline_tests.support import add, at, define
from lifecycle_pipeline_tests.viewing import define_view, history

FIELDS = {"host": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}


@pytest.fixture
def loaded(store):
    define(store, ["7 days: 1 day"], FIELDS)
    define_view(store, ["day"], where="host = $h", fields={"d": ["v"]})
    add(store, [{"t": at(day), "host": host, "v": 1} for day in ("01-01", "2025-05-31") for host in "ab"])
    lp.run_view(store, "n", parameters={"h": "a"})
    add(store, [{"t": at("01-01 12:00"), "host": "a", "v": 2}])
    lp.run(store, "d")
    return store


def test_an_erasure_that_takes_more_than_its_plan_does_not_commit(loaded, monkeypatch):
    delete = Commit.delete
    monkeypatch.setattr(
        Commit, "delete", lambda self, table, rows: delete(self, table, Rows() if "/" in table.name else rows)
    )
    with pytest.raises(DamageError, match="-1 in history/n/day"):
        lp.erase(loaded, "d", start="2025", yes=True)
    assert history(loaded, "day", "v") == [1, 1]


@pytest.mark.parametrize("rows", [Rows(end=1_710_000_000_000_000), Rows(1_710_000_000_000_000)], ids=["aged", "raw"])
def test_verify_counts_a_history_again_and_a_rebuild_mends_it(loaded, rows):
    lp.verify(loaded)
    with changing(loaded, "d", "a fault") as session, session.commit("load") as commit:
        commit.retire(table := commit.dataset.histories["n"]["day"], rows)
        commit.count_loaded(table, -1)
    with pytest.raises(
        DamageError, match=r"history_n .day. differs .* stands for 0 rows, and they for 1.*rebuild_view"
    ):
        lp.verify(loaded)
    lp.rebuild_view(loaded, "n", parameters={"h": "a"}, yes=True)
    lp.verify(loaded)
