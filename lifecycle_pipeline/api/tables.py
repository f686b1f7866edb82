"""Rows as a response: streamed whole, or a page at a time."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain

import polars as pl
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from lifecycle_pipeline.actions.output import FileFormat, encode

MEDIA_TYPES: dict[FileFormat, str] = {
    "json": "application/json",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
_PIECE_ROWS = 50_000


class _Streamed(StreamingResponse):
    def __init__(self, frames: Generator[pl.DataFrame, None, None], file_format: FileFormat) -> None:
        # The first frame comes now, while a refusal can still have its own status.
        super().__init__(encode(chain([next(frames)], frames), file_format), media_type=MEDIA_TYPES[file_format])
        self._frames = frames

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A client that hangs up must not leave the dataset's reading lock held.
        with closing(self._frames):
            await super().__call__(scope, receive, send)


def streamed(frames: Iterable[pl.DataFrame], file_format: FileFormat, offset: int = 0) -> Response:
    """`frames` holds at least one. Call this outside the event loop."""
    return _Streamed(_pieces(frames, offset), file_format)


def page(
    request: Request, frames: Iterator[pl.DataFrame], file_format: FileFormat, offset: int, limit: int
) -> Response:
    """Where more rows follow, the Link header leads to them."""
    taken, rows = [], 0
    with closing(_pieces(frames, offset)) as pieces:
        for piece in pieces:
            taken.append(piece.head(limit - rows))
            if (rows := rows + piece.height) > limit:
                break
    following = request.url.include_query_params(offset=offset + limit)
    headers = {"Link": f'<{following}>; rel="next"'} if rows > limit else {}
    return Response(b"".join(encode(taken, file_format)), headers=headers, media_type=MEDIA_TYPES[file_format])


def _pieces(frames: Iterable[pl.DataFrame], offset: int) -> Generator[pl.DataFrame, None, None]:
    try:
        for frame in frames:
            rest, offset = frame.slice(min(offset, frame.height)), max(0, offset - frame.height)
            yield from rest.iter_slices(_PIECE_ROWS) if rest.height else [rest]
    finally:
        if isinstance(frames, Generator):
            frames.close()
