"""History by the hour. Triggers write `inflow` and `gains`."""

from collections import defaultdict
from typing import Literal

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

# Each figure's table, with its columns of time, group and value.
_FIGURES = {
    "rows gained": ("gains", "hour", "tier", "rows"),
    "size gained": ("gains", "hour", "tier", "size"),
    "accepted": ("inflow", "hour", "dataset", "rows"),
    "rejected": ("inflow", "hour", "dataset", "rejected"),
    "moved": ("rule_runs", "at", "rule", "rows_in"),
    "seconds": ("rule_runs", "at", "rule", "seconds"),
}
Figure = Literal["rows gained", "size gained", "accepted", "rejected", "moved", "seconds"]


def sums(
    store: Store, dataset: Dataset, figure: Figure, start: int, step: int, steps: int
) -> dict[object, list[float]]:
    """In each step, by the tier's name, the rule's number or the dataset's id."""
    table, time, group, value = _FIGURES[figure]
    found: dict[object, list[float]] = defaultdict(lambda: [0] * steps)
    for name, index, total in store.rows(
        f"SELECT {group}, ({time} - ?2) / ?3, sum({value}) FROM {table} "
        f"WHERE dataset = ?1 AND {time} >= ?2 AND {time} < ?4 GROUP BY 1, 2",
        *(dataset.id, start, step, start + step * steps),
    ):
        found[name][index] = total
    return found
