"""InfluxDB's routes for writing, of its versions 1 and 2."""

import re
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from lifecycle_pipeline.api.access import acting, sender
from lifecycle_pipeline.api.agents import retried_statuses, store_samples
from lifecycle_pipeline.api.bodies import read_body
from lifecycle_pipeline.model.errors import InputError, NotFoundError
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.model.sizes import listed_causes
from lifecycle_pipeline.reading.agents.line_protocol import read_lines
from lifecycle_pipeline.store.catalog.definitions import check_exists

# Clients choose their protocol by this. 1.8 has both routes for writing.
_VERSION = {"X-Influxdb-Version": "1.8.10"}
_LINES = {"requestBody": {"required": True, "content": {"text/plain": {"schema": {"type": "string"}}}}}
_MOST_QUERY_BYTES = 10_000

Precision = Annotated[str, Query(description="The unit of the stamps: ns, us, ms, s, m or h.")]
router = APIRouter(tags=["Agents"])


@router.post("/write", status_code=204, openapi_extra=_LINES)
async def write_lines(request: Request, db: str = "", precision: Precision = "ns") -> Response:
    """Takes InfluxDB's line protocol for the dataset `db`, and answers once it is on disk."""
    try:
        return await _write(request, db, precision)
    except NotFoundError as error:
        # At these words Telegraf keeps its metrics and tries again, where it would drop them.
        raise NotFoundError(f"database not found: {error.problem}", error.next_steps) from None


@router.post("/api/v2/write", status_code=204, openapi_extra=_LINES)
async def write_lines_to_bucket(request: Request, bucket: str = "", precision: Precision = "ns") -> Response:
    """Takes InfluxDB's line protocol for the dataset `bucket`, and answers once it is on disk."""
    # A bucket may be named DATABASE/RETENTION_POLICY.
    return await _write(request, bucket.partition("/")[0], precision)


async def _write(request: Request, dataset: str, precision: str) -> Response:
    with retried_statuses():
        store = await sender(request, dataset)
        if not dataset:
            raise InputError("The request names no dataset.", "Use /write?db=DATASET or /api/v2/write?bucket=DATASET.")
        check_exists(store, dataset)
        now = store.now()
        samples = await store_samples(request, store, dataset, lambda body: read_lines(body, precision or "ns", now))
    if samples.unreadable.height and not samples.cells.height:
        causes = listed_causes(dict(samples.unreadable["cause"].value_counts().sort("cause").rows()))
        raise InputError(f"No line can be read: {causes}.", "See 'rejected'.", changed="No row was accepted.")
    return Response(status_code=204, headers=_VERSION)


@router.api_route("/ping", methods=["GET", "HEAD"], include_in_schema=False)
async def ping() -> Response:
    return Response(status_code=204, headers=_VERSION)


@router.api_route("/query", methods=["GET", "POST"], include_in_schema=False)
async def create_database(request: Request) -> Response:
    """Agents send CREATE DATABASE when they start. It changes nothing: `apply` makes datasets."""
    with retried_statuses():
        await acting(request, Role.writer)
    form = parse_qs((await read_body(request, _MOST_QUERY_BYTES)).decode(errors="replace"))
    if not re.match(r"\s*CREATE\s+DATABASE\s", request.query_params.get("q", form.get("q", [""])[0]), re.IGNORECASE):
        raise InputError("Of InfluxQL, only CREATE DATABASE is answered.", "Ask at /datasets/NAME/query.")
    return JSONResponse({"results": [{"statement_id": 0}]}, headers=_VERSION)
