"""Cycles, and in `rule_runs` what each of their rules did."""

from typing import NamedTuple

from lifecycle_pipeline.model.advice import Interface
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import insert
from lifecycle_pipeline.store.home import Store


class RuleTotals(NamedTuple):
    rule: int
    rows_in: int
    rows_out: int
    cutoff: int
    seconds: float
    who: str


def begin(store: Store, dataset: Dataset, as_of: int) -> int:
    started = {"at": store.now(), "who": store.who, "interface": store.interface}
    return insert(store, "cycles", dataset=dataset.id, as_of=as_of, **started)


def add_rule_run(store: Store, dataset: Dataset, cycle: int, **figures: float) -> None:
    insert(store, "rule_runs", dataset=dataset.id, cycle=cycle, at=store.now(), **figures)


def newest_rule_run(store: Store) -> int:
    return int(store.value("SELECT coalesce(max(id), 0) FROM rule_runs"))


def prune(store: Store, dataset: Dataset, before: int) -> None:
    """Those whose commits have been pruned."""
    spent = "dataset = ?1 AND at < ?2 AND {} NOT IN (SELECT cycle FROM commits WHERE dataset = ?1 AND cycle NOT NULL)"
    store.execute(f"DELETE FROM rule_runs WHERE {spent.format('cycle')}", dataset.id, before)
    store.execute(f"DELETE FROM cycles WHERE {spent.format('id')}", dataset.id, before)


def totals_after(store: Store, dataset: Dataset, rule_run: int, *, but: Interface) -> list[RuleTotals]:
    # `+dataset` makes SQLite go by the few new ids, not by the dataset's whole history.
    found = store.rows(
        "SELECT rule, sum(rows_in), sum(rows_out), max(cutoff), sum(seconds), group_concat(DISTINCT who) "
        "FROM rule_runs JOIN cycles ON cycles.id = cycle "
        "WHERE +rule_runs.dataset = ? AND rule_runs.id > ? AND interface != ? GROUP BY rule",
        *(dataset.id, rule_run, but),
    )
    return [RuleTotals(*row) for row in found]


def retired_rows(store: Store, dataset: Dataset) -> dict[int, int]:
    """By the number of the tier that they left: the rows that tables still hold for undo."""
    return store.mapping(
        "SELECT rule - 1, sum(rows_in) FROM rule_runs WHERE dataset = ?1 AND cycle IN (SELECT cycle FROM commits "
        "WHERE dataset = ?1 AND kind = 'move' AND id > (SELECT purged_commit FROM datasets WHERE id = ?1)) "
        "GROUP BY rule",
        dataset.id,
    )
