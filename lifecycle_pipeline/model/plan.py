"""What a cycle will do: one pure function, shared by previews, sensors and the cycle itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from lifecycle_pipeline.model.calendar import Calendar, before
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.periods import DAY, Grain
from lifecycle_pipeline.model.resolved import CARRIED, Dataset, child_name
from lifecycle_pipeline.model.strategy import Rule


@dataclass(frozen=True)
class Step:
    number: int
    rule: Rule
    cutoff: int
    due: bool  # rows before the cutoff are in its source, or will be once the steps before it have run

    @property
    def source(self) -> str:
        return child_name(self.number - 1)

    @property
    def child(self) -> str:
        return child_name(self.number)


def delete_cutoff(dataset: Dataset, now: int) -> int:
    """A cycle now would delete the rows before this time."""
    if not dataset.rules or not dataset.rules[-1].delete:
        return EARLIEST
    return min(step.cutoff for step in plan_cycle(dataset, {}, now))


def plan_cycle(dataset: Dataset, inventory: Mapping[str, Holding], now: int) -> list[Step]:
    zone = dataset.definition.timezone
    # Today's date is not older than an hour, so even deleting from collected takes whole dates.
    grain = Grain(1, "day") if dataset.time.type == "date" else None
    steps: list[Step] = []
    arriving: list[int] = []
    for number, rule in enumerate(dataset.rules, start=1):
        grain = rule.aggregate or grain
        cutoff = max(before(now, rule.older_than, zone), EARLIEST)
        if grain:
            cutoff = Calendar(grain, zone).start(cutoff)
        held = inventory.get(child_name(number - 1), Holding()).earliest
        arriving = [time for time in (*arriving, held) if time is not None and time < cutoff]
        is_due = bool(arriving) or (rule.delete and has_expired_values(dataset, inventory, cutoff))
        steps.append(Step(number, rule, cutoff, is_due))
    return steps


def has_expired_values(dataset: Dataset, inventory: Mapping[str, Holding], cutoff: int) -> bool:
    """Whether a value was carried past a deletion, and no step from it can count any more."""
    earliest = inventory.get(CARRIED, Holding()).earliest
    return bool(
        dataset.carried and earliest is not None and earliest + dataset.carried.layout.longest_step + DAY < cutoff
    )
