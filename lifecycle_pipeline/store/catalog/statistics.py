"""History by the hour. Triggers write `inflow`, `rule_work` and `gains`."""

from collections import defaultdict
from typing import Literal

from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

# Each figure's table, with its columns of group and value.
_FIGURES = {
    "rows gained": ("gains", "tier", "rows"),
    "size gained": ("gains", "tier", "size"),
    "accepted": ("inflow", "dataset", "rows"),
    "rejected": ("inflow", "dataset", "rejected"),
    "moved": ("rule_work", "rule", "rows"),
    "seconds": ("rule_work", "rule", "seconds"),
}
_FOLDED = {"inflow": ("", "rejected"), "rule_work": (", rule", "seconds"), "gains": (", tier", "size")}
Figure = Literal["rows gained", "size gained", "accepted", "rejected", "moved", "seconds"]


def sums(
    store: Store, dataset: Dataset, figure: Figure, start: int, step: int, steps: int
) -> dict[object, list[float]]:
    """In each step, by the tier's name, the rule's number or the dataset's id."""
    table, group, value = _FIGURES[figure]
    found: dict[object, list[float]] = defaultdict(lambda: [0] * steps)
    for name, index, total in store.rows(
        f"SELECT {group}, (hour - ?2) / ?3, sum({value}) FROM {table} "
        f"WHERE dataset = ?1 AND hour >= ?2 AND hour < ?4 GROUP BY 1, 2",
        *(dataset.id, start, step, start + step * steps),
    ):
        found[name][index] = total
    return found


def fold_into_days(store: Store, dataset: Dataset, before: int) -> None:
    chosen = f"dataset = ?1 AND hour < ?2 AND hour % {DAY} != 0"
    for table, (group, other) in _FOLDED.items():
        store.execute(
            f"INSERT INTO {table} SELECT dataset, hour - hour % {DAY}{group}, rows, {other} FROM {table} "
            f"WHERE {chosen} ON CONFLICT DO UPDATE "
            f"SET rows = rows + excluded.rows, {other} = {other} + excluded.{other}",
            *(dataset.id, before),
        )
        store.execute(f"DELETE FROM {table} WHERE {chosen}", dataset.id, before)
