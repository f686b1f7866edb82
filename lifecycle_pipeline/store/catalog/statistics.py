"""History by the hour: in `levels` what each tier held, and in `inflow` and `rule_work`, which triggers write, sums."""

from collections import defaultdict
from typing import Literal, NamedTuple

from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.periods import DAY, HOUR
from lifecycle_pipeline.model.resolved import Dataset, is_history
from lifecycle_pipeline.store.catalog import kept_files, tables
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.home import Store

# Each figure's table, with its columns of group and value.
_FIGURES = {
    "accepted": ("inflow", "dataset", "rows"),
    "rejected": ("inflow", "dataset", "rejected"),
    "moved": ("rule_work", "rule", "rows"),
    "seconds": ("rule_work", "rule", "seconds"),
}
_FOLDED = {"inflow": ("", "rejected"), "rule_work": (", rule", "seconds")}
Figure = Literal["accepted", "rejected", "moved", "seconds"]


class Level(NamedTuple):
    rows: int = 0
    bytes: int | None = 0  # None where it was not recorded


def sums(
    store: Store, dataset: Dataset, figure: Figure, start: int, step: int, steps: int
) -> dict[object, list[float]]:
    """In each step, by the rule's number or the dataset's id."""
    table, group, value = _FIGURES[figure]
    found: dict[object, list[float]] = defaultdict(lambda: [0] * steps)
    for name, index, total in store.rows(
        f"SELECT {group}, (hour - ?2) / ?3, sum({value}) FROM {table} "
        f"WHERE dataset = ?1 AND hour >= ?2 AND hour < ?4 GROUP BY 1, 2",
        *(dataset.id, start, step, start + step * steps),
    ):
        found[name][index] = total
    return found


def levels_before(store: Store, dataset: Dataset, instant: int) -> dict[str, Level]:
    """By the tier's name, also of tiers that are gone."""
    # From one tier's name to the next, so that a long history is not read.
    following = "SELECT min(tier) FROM levels WHERE dataset = ?1 AND tier > name"
    last = "SELECT max(hour) FROM levels WHERE dataset = ?1 AND tier = name AND hour < ?2"
    found = store.rows(
        f"WITH RECURSIVE tiers (name) AS (SELECT '' UNION ALL SELECT ({following}) FROM tiers WHERE name NOT NULL) "
        f"SELECT name, rows, bytes FROM tiers CROSS JOIN levels ON dataset = ?1 AND tier = name AND hour = ({last})",
        *(dataset.id, instant),
    )
    return {tier: Level(rows, size) for tier, rows, size in found}


def levels_now(store: Store, dataset: Dataset) -> dict[str, Level]:
    held = tables.inventory(store, dataset)
    held |= {kept_name(name): each for name, each in kept_files.by_entry(store, dataset).items()}
    return {name: Level(each.rows, each.bytes) for name, each in held.items() if not is_history(name)}


def record_levels(store: Store, dataset: Dataset) -> None:
    """In the transaction that changes a tier's rows or bytes."""
    hour = store.now() // HOUR * HOUR
    for tier, level in _unrecorded(store, dataset).items():
        # The dataset may just have been removed.
        row = "SELECT id, ?, ?, ?, ? FROM datasets WHERE id = ?"
        store.execute(f"INSERT OR REPLACE INTO levels {row}", tier, hour, *level, dataset.id)


def update_levels(store: Store, dataset: Dataset) -> None:
    """After work that may have changed them. It writes only if it did, and a full disk does not fail that work."""
    if _unrecorded(store, dataset):
        with if_writable(), store.transaction():
            record_levels(store, dataset)


def _unrecorded(store: Store, dataset: Dataset) -> dict[str, Level]:
    was, now = levels_before(store, dataset, store.now() + 1), levels_now(store, dataset)
    return {tier: now.get(tier, Level()) for tier in was | now if now.get(tier, Level()) != was.get(tier, Level())}


def fold_into_days(store: Store, dataset: Dataset, before: int) -> None:
    """Sums go to their day's first hour, and of the levels its last stays."""
    chosen = f"dataset = ?1 AND hour < ?2 AND hour % {DAY} != 0"
    for table, (group, other) in _FOLDED.items():
        store.execute(
            f"INSERT INTO {table} SELECT dataset, hour - hour % {DAY}{group}, rows, {other} FROM {table} "
            f"WHERE {chosen} ON CONFLICT DO UPDATE "
            f"SET rows = rows + excluded.rows, {other} = {other} + excluded.{other}",
            *(dataset.id, before),
        )
        store.execute(f"DELETE FROM {table} WHERE {chosen}", dataset.id, before)
    last = f"SELECT tier, max(hour) FROM levels WHERE dataset = ?1 GROUP BY tier, hour / {DAY}"
    store.execute(
        f"DELETE FROM levels WHERE dataset = ?1 AND hour < ?2 AND (tier, hour) NOT IN ({last})", dataset.id, before
    )
