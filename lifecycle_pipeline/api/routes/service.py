"""For load balancers and monitoring."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, PlainTextResponse

from lifecycle_pipeline.actions.watching.metrics import metrics
from lifecycle_pipeline.api.access import Reader
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store

router = APIRouter(tags=["Service"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", openapi_extra={"security": []}, responses={503: {"description": "The store does not answer."}})
def health(request: Request) -> JSONResponse:
    """Whether the store answers. It needs no user, and tells nothing of the data."""
    try:
        # Opened anew, as a connection goes on reading a file that is gone.
        catalog.datasets.progress(Store(request.app.state.store.home))
    except (LifecycleError, *STORAGE_ERRORS):
        return JSONResponse({"status": "unavailable"}, 503)
    return JSONResponse({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
def store_metrics(store: Reader) -> PlainTextResponse:
    """Each dataset's rows, bytes, lag and checks, in Prometheus' text format."""
    return PlainTextResponse(metrics(store), media_type="text/plain; version=0.0.4")
