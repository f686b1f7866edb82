"""Starting, stopping and watching load views."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from lifecycle_pipeline.actions.load_views.control import ViewStatus, status_given, stop_view, view_log, view_status
from lifecycle_pipeline.actions.load_views.in_dagster import in_dagster
from lifecycle_pipeline.actions.load_views.rollback import rollback_view
from lifecycle_pipeline.actions.load_views.running import rebuild_view
from lifecycle_pipeline.api.access import Admin, Reader, Writer
from lifecycle_pipeline.api.bodies import documented, read_json
from lifecycle_pipeline.api.launching import start_load, stop_loads
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.load_runs import LoadRun, LogLine


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await run_in_threadpool(stop_loads)


router = APIRouter(prefix="/zsa/api/v1/loadviews", tags=["Load views"], lifespan=_lifespan)

Limit = Annotated[int, Query(ge=1, le=10_000, description="The newest so many.")]
Confirm = Annotated[bool, Query(description="Where it is needed and not given, the answer is 409 with the plan.")]


class Start(BaseModel):
    """By default, the new rows."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    all_rows: bool = Field(False, alias="all")
    start: str | None = Field(None, alias="from", description="Inclusive.")
    end: str | None = Field(None, alias="to", description="Exclusive.")
    batch: int | None = None
    parameters: dict[str, str] = {}


@router.get("")
def list_views(store: Reader) -> list[ViewStatus]:
    """Every load view, with its latest run."""
    dagster = in_dagster(store)
    return [status_given(store, view, 1, dagster) for view in catalog.definitions.views(store)]


@router.get("/{view}/status")
def status(store: Reader, view: str, limit: Limit = 10) -> ViewStatus:
    """Its state, its current task, its next runs, and its latest runs with their counts."""
    return view_status(store, view, limit)


@router.get("/{view}/logs")
def logs(store: Reader, view: str, limit: Limit = 100) -> list[LogLine]:
    """Oldest first."""
    return view_log(store, view, limit)


@router.post("/{view}/start", status_code=202, openapi_extra=documented(Start))
async def start(request: Request, store: Writer, view: str) -> LoadRun:
    """Answers at once, and needs no body. While any load view runs or is queued, the answer is 409."""
    asked = LoadRequest(**(await read_json(request, Start)).model_dump())
    return await run_in_threadpool(start_load, store, view, asked)


@router.post("/{view}/stop", status_code=202)
def stop(store: Writer, view: str) -> list[LoadRun]:
    """Asks its runs to end. Each dataset is then loaded wholly or not at all."""
    return stop_view(store, view, wait=False)


@router.post("/{view}/rollback")
def rollback(store: Admin, view: str, confirm: Confirm = False) -> LoadRun:
    """Takes back the latest run, and answers when that is done."""
    return rollback_view(store, view, yes=confirm)


@router.post("/{view}/rebuild")
def rebuild(store: Admin, view: str, confirm: Confirm = False) -> LoadRun:
    """Recomputes the history from all tiers, and answers when that is done."""
    return rebuild_view(store, view, yes=confirm)
