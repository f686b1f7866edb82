"""What a history table's page shows: its own rows, and its own part in the view's latest run."""

from lifecycle_pipeline.actions.load_views.in_dagster import job_name
from lifecycle_pipeline.engine.definition_file import to_yaml
from lifecycle_pipeline.model.definitions import Definitions
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.charts import badge
from lifecycle_pipeline.orchestration.facts import History
from lifecycle_pipeline.orchestration.links import asset_link, job_link
from lifecycle_pipeline.orchestration.markdown import Markup, Metadata, in_page, joined, prose, shortened
from lifecycle_pipeline.orchestration.tiers import details_key


def history_page(dataset: str, history: History) -> Metadata:
    status, run = history.status, history.run
    scopes = (
        f"{scope}: {counted(held.rows, 'row')}, standing for {held.raw_rows:,}"
        for scope, held in history.scopes.items()
    )
    page = {
        "dagster/row_count": sum(held.rows for held in history.scopes.values()),
        **in_page("state", [joined([badge(status.state), shortened(status.task)])]),
        **in_page("scopes", scopes),
        **in_page("schedules", history.schedules),
        **in_page("actions", [asset_link("dataset", details_key(dataset)), *view_actions(history)], " · "),
    }
    if run:
        page |= {
            "outcome": prose(f"Run {run.run}: {run.task.rstrip('.')}."),
            "load_run": str(run.run),
            "started_by": run.who,
            "range": f"{run.kind} of {run.range}",
            "parameters": run.parameters,
        }
    if history.counts:
        page |= {f"rows_{name}": count for name, count in history.counts._asdict().items()}
    return page


def view_actions(history: History) -> list[Markup]:
    view, definition = history.status.view, history.status.definition
    jobs: dict[str, dict[str, object]] = {"show_load_view": {}, "rebuild_load_view": {}}
    if history.status.state in ("STARTING", "STARTED"):
        jobs["stop_load_view"] = {}
    if history.can_roll_back:
        jobs["rollback_load_view"] = {}
    jobs["add_schedule"] = {"schedule": ""}
    for first in definition.schedules[:1]:
        jobs |= {"edit_schedule": {"schedule": first, "to": first}, "remove_schedule": {"schedule": first}}
    return [
        job_link("load", job_name(view), **({"parameters": definition.parameters} if definition.parameters else {})),
        *(job_link(job.removesuffix("_load_view"), job, view=view, **config) for job, config in jobs.items()),
        job_link("edit the view", "apply_definitions", yaml=to_yaml(Definitions(load_views={view: definition}))),
    ]
