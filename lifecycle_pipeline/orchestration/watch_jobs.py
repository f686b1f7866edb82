"""Jobs that only look: their answer is the run's log."""

from typing import Literal

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.actions.watching.logs import logs
from lifecycle_pipeline.actions.watching.statistics import stats
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.use_cases import DatasetConfig, use_case_job
from lifecycle_pipeline.store.home import Store


class PlanConfig(DatasetConfig):
    as_of: str | None = Field(None, description="Take this time, in quotes, as the present.")


def show_plan(store: Store, config: PlanConfig) -> object:
    """Logs what a cycle would move and delete, and what each tier would hold after it."""
    from lifecycle_pipeline.actions.ageing.preview import plan

    return plan(store, config.dataset, as_of=config.as_of)


class StatisticsConfig(DatasetConfig):
    period: str = Field("1 week", description="It is set beside the period before it.")


def show_statistics(store: Store, config: StatisticsConfig) -> object:
    """Logs a dataset's statistics over any period."""
    return stats(store, config.dataset, period=config.period)


class LogsConfig(dg.Config):
    dataset: str | None = Field(None, description="Without it, all datasets.")
    rule: int | None = None
    since: str = Field("24 hours", description="An age, or a time in quotes.")
    level: Literal["INFO", "WARNING", "ERROR"] = Field("INFO", description="This level and worse.")
    limit: int = Field(1000, description="Only the newest so many entries.")


def show_log(store: Store, config: LogsConfig) -> str:
    """Logs what was done to a dataset or by a rule, and by whom."""
    entries = logs(store, **config.model_dump(exclude={"limit"}), limit=max(config.limit, 0) + 1)
    shown = entries[1:] if len(entries) > config.limit else entries
    more = [f"Older entries are left out: these are the newest {len(shown):,}. For more, raise 'limit'."]
    return "\n".join([*more * (shown is not entries), *map(str, shown)]) or "Nothing was logged in that time."


def build(blueprint: Blueprint) -> dg.Definitions:
    return dg.Definitions(
        jobs=[
            use_case_job(show_plan, blueprint),
            use_case_job(show_statistics, blueprint),
            use_case_job(show_log, blueprint),
        ]
    )
