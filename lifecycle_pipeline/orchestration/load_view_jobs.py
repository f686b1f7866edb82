"""Jobs that watch, stop, rebuild and take back load views, and change their schedules."""

from typing import Any

import dagster as dg
from pydantic import Field

from lifecycle_pipeline.actions.defining import schedules as view_schedules
from lifecycle_pipeline.actions.load_views.control import describe_schedules, stop_view, view_log, view_status
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.load_views import completed
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, use_case_job
from lifecycle_pipeline.store.home import Store

_WHEN = "In quotes: a daily time such as '05:00', or a cron rule such as '0 */6 * * 1-5'."
_LOG_LINES = 30


class ViewConfig(dg.Config):
    view: str = Field(description="The load view's name.")


def show_load_view(store: Store, config: ViewConfig) -> str:
    """Logs a load view's state and task, its schedules with their next runs, its latest runs and its log."""
    found = view_status(store, config.view)
    lines = (
        f"{line.at:%F %T} {line.level} run {line.run}: {line.message}"
        for line in view_log(store, config.view, _LOG_LINES)
    )
    state = f"'{found.view}' is {found.state}. {found.task}"
    return "\n".join(
        [
            state,
            _schedules(store, config),
            "",
            *map(str, found.runs),
            "",
            f"Its log, up to the newest {_LOG_LINES} lines:",
            *lines,
        ]
    ).strip()


def stop_load_view(store: Store, config: ViewConfig) -> str:
    """Ends a load view's run. Each dataset is then loaded wholly or not at all."""
    return "\n".join(map(str, stop_view(store, config.view))) or f"'{config.view}' is not running."


class RollbackConfig(ConfirmConfig, ViewConfig):
    pass


def rollback_load_view(store: Store, config: RollbackConfig) -> object:
    """Takes back a load view's latest run. The next run loads its rows again."""
    from lifecycle_pipeline.actions.load_views.rollback import rollback_view

    return completed(rollback_view(store, **config.arguments()))


class RebuildConfig(ConfirmConfig, ViewConfig):
    parameters: dict[str, str] | None = Field(None, description="Recorded, and $name in the view's 'where'.")


def rebuild_load_view(store: Store, config: RebuildConfig) -> object:
    """Recomputes a load view's history from all tiers. What they can no longer supply is kept."""
    from lifecycle_pipeline.actions.load_views.running import rebuild_view

    return completed(rebuild_view(store, **config.arguments()))


class ScheduleConfig(ViewConfig):
    schedule: Any = Field(description=_WHEN)


def add_schedule(store: Store, config: ScheduleConfig) -> str:
    """Adds a daily time or a cron rule to a load view, in the view's time zone."""
    view_schedules.add_schedule(store, config.view, _as_text("schedule", config.schedule))
    return _schedules(store, config)


class EditScheduleConfig(ScheduleConfig):
    to: Any = Field(description=f"What takes its place. {_WHEN}")


def edit_schedule(store: Store, config: EditScheduleConfig) -> str:
    """Replaces one of a load view's schedules."""
    view_schedules.edit_schedule(store, config.view, _as_text("schedule", config.schedule), _as_text("to", config.to))
    return _schedules(store, config)


def remove_schedule(store: Store, config: ScheduleConfig) -> str:
    """Removes one of a load view's schedules."""
    view_schedules.remove_schedule(store, config.view, _as_text("schedule", config.schedule))
    return _schedules(store, config)


def _as_text(key: str, schedule: object) -> str:
    """The launchpad's YAML reads a bare 8:50 as 8 × 60 + 50, so nobody can tell it from a 530 that means 05:30."""
    if type(schedule) is not int:
        return str(schedule)
    readings = (divmod(schedule, base) for base in (60, 100))
    times = dict.fromkeys(f"{hour:02}:{minute:02}" for hour, minute in readings if 0 <= hour < 24 and minute < 60)
    choices = (part for time in times for part in (" For ", time, ", give ", Action(**{key: time}), "."))
    raise InputError(
        f"'{key}' came as the number {schedule}, as YAML makes a number of a time without quotes.",
        ("Put the time in quotes.", *choices),
    )


def _schedules(store: Store, config: ViewConfig) -> str:
    return "\n".join(describe_schedules(store, config.view))


def build(blueprint: Blueprint) -> dg.Definitions:
    runs = (show_load_view, stop_load_view, rollback_load_view, rebuild_load_view)
    use_cases = (*runs, add_schedule, edit_schedule, remove_schedule) if blueprint.views else ()
    return dg.Definitions(jobs=[use_case_job(each, blueprint, choices={"view": blueprint.views}) for each in use_cases])
