"""The live pages, under /lifecycle. They only read, and need no Dagster."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from lifecycle_pipeline.model.advice import spelled
from lifecycle_pipeline.model.errors import DamageError, InputError, LifecycleError, NotFoundError, suggest
from lifecycle_pipeline.pages import data, log, rejected, statistics
from lifecycle_pipeline.pages.downloads import CsvDownload
from lifecycle_pipeline.pages.rendering import HEADERS, rendered
from lifecycle_pipeline.pages.visit import Visit
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import current_dataset

_OVERVIEW = "/assets/overview"
_STATUSES = {InputError: 400, NotFoundError: 404, DamageError: 500}


class _Page(NamedTuple):
    options: tuple[str, ...]
    show: Callable[[Visit], None]
    rows: Callable[[Visit], Iterator[pl.DataFrame]]


_PAGES = {
    "data": _Page(data.OPTIONS, data.show, data.rows),
    "statistics": _Page(statistics.OPTIONS, statistics.show, statistics.rows),
    "log": _Page(log.OPTIONS, log.show, log.rows),
    "rejected": _Page(rejected.OPTIONS, rejected.show, rejected.rows),
}


def build_pages(open_store: Callable[[], Store] = lambda: Store(interface="http")) -> Starlette:
    """The store is opened when it is first needed, as there may be none yet."""
    stylesheet, revalidated = Path(__file__).with_name("pages.css"), HEADERS | {"Cache-Control": "no-cache"}
    return Starlette(
        routes=[
            *(Route(path, lambda _: RedirectResponse(_OVERVIEW)) for path in ("/", "/lifecycle/")),
            Route("/lifecycle/pages.css", lambda _: FileResponse(stylesheet, headers=revalidated)),
            Route("/lifecycle/{dataset}", lambda request: RedirectResponse(f"{request.url.path}/data")),
            Route("/lifecycle/{dataset}/{page}", partial(_answer, cache(open_store))),
        ],
        exception_handlers={HTTPException: _no_such_page},
    )


def with_pages(dagster: ASGIApp, pages: ASGIApp) -> ASGIApp:
    """Both at one address."""

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope["type"] == "http" and scope["path"].split("/")[1:2] in ([""], ["lifecycle"])
        await (pages if is_ours else dagster)(scope, receive, send)

    return either


def _answer(open_store: Callable[[], Store], request: Request) -> Response:
    name, visit = request.path_params["page"], None
    try:
        if not (page := _PAGES.get(name)):
            raise NotFoundError(f"There is no page '{name}'.", suggest(name, _PAGES))
        store = open_store()
        visit = Visit(store, current_dataset(store, request.path_params["dataset"]), name, request.query_params)
        visit.check_options(page.options)
        if visit.wants_csv:
            return CsvDownload(partial(page.rows, visit), f"{visit.dataset.name}-{name}.csv")
        page.show(visit)
    except LifecycleError as error:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 409)
        return rendered(visit, status, problem=error.problem, advice=spelled(error.next_steps, "http"))
    except STORAGE_ERRORS as error:
        advice = "Check its disk, free space and permissions."
        return rendered(visit, 503, problem=f"The store cannot be used: {error}.", advice=advice)
    return rendered(visit)


def _no_such_page(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    advice = f"The pages only read, and are at /lifecycle/DATASET/ under the names {', '.join(_PAGES)}."
    return rendered(None, error.status_code, problem=f"{error.detail}.", advice=advice)
