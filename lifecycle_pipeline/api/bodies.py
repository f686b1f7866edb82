"""Request bodies, read up to a limit and whatever their Content-Type says: curl -d calls JSON a form."""

import gzip
import io
import zlib
from contextlib import ExitStack
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from lifecycle_pipeline.api.stream_queue import POST_BYTES, POST_OVERHEAD, queue_of

Model = TypeVar("Model", bound=BaseModel)
_MOST_JSON_BYTES = 100_000
_GZIP = ("gzip", "x-gzip")


async def read_body(request: Request, most_bytes: int) -> bytes:
    pieces, size = [], 0
    async for piece in request.stream():
        pieces.append(piece)
        if (size := size + len(piece)) > most_bytes:
            raise HTTPException(413, f"The body is larger than the limit of {most_bytes:,} bytes.")
    return b"".join(pieces)


def check_size(size: int) -> None:
    if size > POST_BYTES:
        raise HTTPException(413, f"The post is larger than the limit of {POST_BYTES:,} bytes. Split it up.")


async def read_post(request: Request, room: ExitStack, most_unpacked: int) -> bytes:
    """Rows, which may be gzipped. They count as waiting until `room` is closed."""
    queue, encoding = queue_of(request), request.headers.get("content-encoding", "").strip().lower()
    # Snappy is a part of Prometheus' protocol, whose reader unpacks it.
    if encoding not in ("", "identity", "snappy", *_GZIP):
        raise HTTPException(415, "The body's Content-Encoding is unknown. Send it plain, or with gzip.")
    check_size(int(request.headers.get("content-length", 0)))
    room.enter_context(queue.room_for(POST_OVERHEAD))
    pieces, size = [], 0
    async for piece in request.stream():
        check_size(size := size + len(piece))
        room.enter_context(queue.room_for(len(piece)))
        pieces.append(piece)
    if encoding not in _GZIP:
        return b"".join(pieces)
    body = await queue.decoded(lambda packed: _from_gzip(packed, most_unpacked), b"".join(pieces))
    room.enter_context(queue.room_for(len(body)))
    return body


def _from_gzip(packed: bytes, most_bytes: int) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(most_bytes + 1)
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "The body is not whole gzip, though its Content-Encoding says so.") from None
    if len(body) > most_bytes:
        raise HTTPException(413, f"The post unpacks to more than the limit of {most_bytes:,} bytes. Split it up.")
    return body


async def read_json(request: Request, model: type[Model]) -> Model:
    """No body reads as {}."""
    try:
        return model.model_validate_json((await read_body(request, _MOST_JSON_BYTES)).strip() or b"{}")
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def documented(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `read_json`."""
    schema = model.model_json_schema()
    # Without an example, /docs would fill in every optional key with "string" or 0.
    content = {"schema": schema} if "required" in schema else {"schema": schema, "example": {}}
    return {"requestBody": {"required": "required" in schema, "content": {"application/json": content}}}
