"""Rows sent by POST, or over a WebSocket."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import JSONResponse

from lifecycle_pipeline.actions.collecting.stream import PausedError, Post, accept_posts
from lifecycle_pipeline.api.access import sender
from lifecycle_pipeline.api.bodies import check_size, read_post
from lifecycle_pipeline.api.problems import explained
from lifecycle_pipeline.api.stream_queue import POST_BYTES, POST_OVERHEAD, StreamQueue, queue_of
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.sizes import listed_causes
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

_UNANSWERED_MESSAGES = 1000
_NOT_ALLOWED = 1008
_BODY = {"required": True, "content": {"application/json": {"schema": {"type": ["object", "array"]}}}}
_KEY = {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}

router = APIRouter(tags=["Stream"])


@router.post("/stream/{dataset}", openapi_extra={"requestBody": _BODY, "parameters": [_KEY]})
async def post_rows(request: Request, dataset: str, overlap: Overlap | None = None) -> Response:
    """Takes one JSON record, an array or lines, and answers once they are on disk. A WebSocket works here too.

    The same body counts once, unless it comes with another `Idempotency-Key`. With `overlap`, the rows are judged
    against the stored ones, as those of a file are.
    """
    store, queue = await sender(request, dataset), queue_of(request)
    with ExitStack() as room:
        post = Post(await read_post(request, room, POST_BYTES), request.headers.get("idempotency-key", ""), overlap)
        status, answer = await _accept(queue, store, dataset, post)
    return JSONResponse(answer, status)


@router.websocket("/stream/{dataset}")
async def socket_rows(socket: WebSocket, dataset: str, overlap: Overlap | None = None) -> None:
    """Each message is a post. Answers come in order, and a sender need not wait for them."""
    store, queue = await sender(socket, dataset), queue_of(socket)
    load_dataset(store, dataset)
    await socket.accept()
    answers: asyncio.Queue[asyncio.Task[dict[str, Any]]] = asyncio.Queue(_UNANSWERED_MESSAGES)

    async def answer_in_order() -> None:
        while True:
            answer = await (await answers.get())
            # After a hang-up it goes on taking answers, so that the receiving loop never waits for room.
            with suppress(WebSocketDisconnect, RuntimeError):
                await socket.send_json(answer)

    answering = asyncio.create_task(answer_in_order())
    try:
        while (message := await socket.receive())["type"] == "websocket.receive":
            await sender(socket, dataset)  # a socket must not outlast its user or token
            body = message.get("bytes") or (message.get("text") or "").encode()
            await answers.put(asyncio.create_task(_answer_message(queue, store, dataset, Post(body, overlap=overlap))))
    except HTTPException:
        await socket.close(_NOT_ALLOWED, "The login no longer counts.")
    finally:
        answering.cancel()


async def _answer_message(queue: StreamQueue, store: Store, dataset: str, post: Post) -> dict[str, Any]:
    try:
        check_size(len(post.body))
        with queue.room_for(POST_OVERHEAD + len(post.body)):
            status, answer = await _accept(queue, store, dataset, post)
    except Exception as error:
        status, cause, advice = explained(error)
        answer = {"error": cause, "advice": advice}
    return {"status": status, **answer}


async def _accept(queue: StreamQueue, store: Store, dataset: str, post: Post) -> tuple[int, dict[str, Any]]:
    if not post.body.strip():
        raise InputError("The post is empty.", "Send one JSON record, an array of them, or lines.")
    try:
        report = await queue.submit(store, dataset, accept_posts, post)
    except PausedError as paused:
        raise HTTPException(503, f"{paused.problem} {paused.advice}", {"Retry-After": "60"}) from None
    if report.refusal:
        raise report.refusal
    answer: dict[str, Any] = {
        "batch": report.batch,
        "accepted": report.rows,
        "replacing": report.replacing,
        "skipped": report.skipped,
        "rejected": report.rejected,
        "repeat": report.repeat,
    }
    if not report.rejected:
        return 200, answer
    if report.rows or report.replacing or report.skipped:
        return 200, answer | {"causes": report.causes}
    return 422, answer | {"error": f"No row was accepted: {listed_causes(report.causes)}.", "advice": "See 'rejected'."}
