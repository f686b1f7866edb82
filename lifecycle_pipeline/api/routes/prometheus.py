"""Prometheus' remote write 1.0 and remote read."""

from fastapi import APIRouter, HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool

from lifecycle_pipeline.actions.querying.prometheus.remote_read import remote_read
from lifecycle_pipeline.api.access import acting, sender
from lifecycle_pipeline.api.agents import retried_statuses, store_samples
from lifecycle_pipeline.api.bodies import read_body
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.roles import Role
from lifecycle_pipeline.model.structures import PROMETHEUS
from lifecycle_pipeline.reading.agents.remote_write import read_remote_write
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

_PROTOBUF = "application/x-protobuf"
_BODY = {"requestBody": {"required": True, "content": {_PROTOBUF: {"schema": {"type": "string", "format": "binary"}}}}}
_MOST_READ_BYTES = 1_000_000

router = APIRouter(tags=["Agents"])


@router.post("/prometheus/{dataset}/write", status_code=204, openapi_extra=_BODY)
async def prometheus_write(request: Request, dataset: str) -> Response:
    """The `url` for Prometheus' `remote_write`. It answers once the samples are on disk."""
    with retried_statuses():
        store = await sender(request, dataset)
        _check_structure(store, dataset)
        # Read as version 1, a request of version 2 would seem empty.
        if "io.prometheus.write.v2" in request.headers.get("content-type", ""):
            raise HTTPException(415, "Only remote write 1.0 is taken. Set protobuf_message: prometheus.WriteRequest.")
        await store_samples(request, store, dataset, read_remote_write)
    return Response(status_code=204)


@router.post("/prometheus/{dataset}/read", response_class=Response, openapi_extra=_BODY)
async def prometheus_read(request: Request, dataset: str) -> Response:
    """The `url` for Prometheus' `remote_read`. It gives raw samples, and for aged time some made from summaries."""
    with retried_statuses():
        store = await acting(request, Role.reader)
        _check_structure(store, dataset)
        answer = await run_in_threadpool(remote_read, store, dataset, await read_body(request, _MOST_READ_BYTES))
    return Response(answer, media_type=_PROTOBUF, headers={"Content-Encoding": "snappy"})


def _check_structure(store: Store, dataset: str) -> None:
    if load_dataset(store, dataset).definition.structure != PROMETHEUS:
        advice = f"Use a dataset with 'structure: {PROMETHEUS}'."
        raise InputError(f"'{dataset}' does not have the fields of Prometheus' samples.", advice)
