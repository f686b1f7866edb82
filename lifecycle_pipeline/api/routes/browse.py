"""A key's latest records."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from lifecycle_pipeline.actions.querying.browse import browse as latest_records
from lifecycle_pipeline.api.access import Reader
from lifecycle_pipeline.api.tables import refuse_unknown_options, streamed
from lifecycle_pipeline.engine.output import FileFormat

router = APIRouter(tags=["Datasets"])


@router.get("/datasets/{dataset}/browse", response_class=Response)
def browse(
    request: Request,
    store: Reader,
    dataset: str,
    key: Annotated[list[str] | None, Query(description="Such as `host=web-1`. Give it once for each field.")] = None,
    limit: Annotated[int, Query(description="The most records.")] = 100,
    file_format: Annotated[FileFormat, Query(alias="format")] = "json",
) -> Response:
    """The newest records in collected that have these keys, newest first."""
    refuse_unknown_options(request)
    return streamed([latest_records(store, dataset, key or (), limit=limit)], file_format)
