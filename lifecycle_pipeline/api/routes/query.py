"""One question of a dataset's whole history."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from lifecycle_pipeline.actions.querying.query import query_batches
from lifecycle_pipeline.api.access import Reader
from lifecycle_pipeline.api.tables import MEDIA_TYPES, page, refuse_unknown_options, streamed
from lifecycle_pipeline.engine.output import FileFormat
from lifecycle_pipeline.model.query_times import pinned
from lifecycle_pipeline.store.session import current_dataset

router = APIRouter(tags=["Datasets"])
_LARGEST_PAGE = 100_000


@router.get(
    "/datasets/{dataset}/query",
    response_class=Response,
    responses={200: {"description": "The rows.", "content": {kind: {} for kind in MEDIA_TYPES.values()}}},
)
def query(
    request: Request,
    store: Reader,
    dataset: str,
    by: Annotated[
        str, Query(description="A grain such as `1 day`, `auto` to fit `points`, `all` for one total, or `raw`.")
    ],
    keys: Annotated[str | None, Query(description="With commas. Default: all that the range has. Empty: none.")] = None,
    start: Annotated[
        str | None, Query(alias="from", description="Inclusive: a time, `now-7d`, or epoch milliseconds.")
    ] = None,
    end: Annotated[str | None, Query(alias="to", description="Exclusive.")] = None,
    where: Annotated[str | None, Query(description="A SQL condition over keys.")] = None,
    columns: Annotated[str | None, Query(description="Results or fields, with commas. Default: all.")] = None,
    points: Annotated[int | None, Query(description="The most buckets of `by=auto`. Default: 1000.")] = None,
    order_by: Annotated[str | None, Query(description="Columns, with commas. `-kwh` is descending.")] = None,
    local_times: Annotated[bool, Query(description="Times in the dataset's zone, with their offset.")] = False,
    file_format: Annotated[FileFormat, Query(alias="format")] = "json",
    limit: Annotated[int | None, Query(ge=1, le=_LARGEST_PAGE, description="Rows a page. Default: all.")] = None,
    offset: Annotated[int, Query(ge=0, description="Rows to pass over.")] = 0,
) -> Response:
    """Merges all tiers, by default in order of time and keys. The `Link` header leads to the next page."""
    refuse_unknown_options(request)
    own_zone, now = current_dataset(store, dataset).definition.timezone, store.now()
    # If 'now-7d' moved on between pages, rows would be passed over.
    ends = {"from": start, "to": end}
    times = {key: pinned(time, own_zone, now, is_end=key == "to") for key, time in ends.items() if time is not None}
    # One more row tells whether another page follows.
    needed = limit and offset + limit + 1
    frames = query_batches(
        store,
        dataset,
        by,
        keys=keys,
        start=times.get("from"),
        end=times.get("to"),
        where=where,
        columns=columns,
        points=points,
        order_by=order_by,
        limit=needed,
    )
    zone = own_zone if local_times else "UTC"
    if limit is None:
        return streamed(frames, file_format, offset, zone)
    return page(request, frames, file_format, offset, limit, zone, times)
