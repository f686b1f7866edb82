"""Rows as a response: streamed whole, or a page at a time. Call these outside the event loop."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from tempfile import SpooledTemporaryFile
from typing import IO

import polars as pl
from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.engine.output import FileFormat, encode
from lifecycle_pipeline.model.errors import InputError, suggest

MEDIA_TYPES: dict[FileFormat, str] = {
    "json": "application/json",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
_PIECE_BYTES = 1_000_000


def refuse_unknown_options(request: Request) -> None:
    """A misspelt filter must not quietly give more rows."""
    known = [option.alias for option in request.scope["route"].dependant.query_params]
    for name in request.query_params.keys() - known:
        raise InputError(f"There is no option '{name}'.", suggest(name, known))


def streamed(frames: Iterable[pl.DataFrame], file_format: FileFormat, offset: int = 0, zone: str = "UTC") -> Response:
    """`frames` holds at least one.

    A large answer waits on disk. So a slow client holds no lock, and a failure part of the way has its own status.
    """
    with ExitStack() as unless_sent, closing(rows_from(frames, offset)) as pieces:
        answer = unless_sent.enter_context(SpooledTemporaryFile(8 * _PIECE_BYTES))
        for encoded in encode(pieces, file_format, zone):
            answer.write(encoded)
        unless_sent.pop_all()
    headers = {"Content-Length": str(answer.tell())}
    return StreamingResponse(_sent(answer), headers=headers, media_type=MEDIA_TYPES[file_format])


def page(
    request: Request,
    frames: Iterable[pl.DataFrame],
    file_format: FileFormat,
    offset: int,
    limit: int,
    zone: str,
    pinned: Mapping[str, str],
) -> Response:
    """Where more rows follow, the Link header leads to them, with the `pinned` options in place of those given."""
    taken = pl.concat(rows_from(frames, offset, limit + 1))
    response = streamed([taken.head(limit)], file_format, zone=zone)
    if taken.height > limit:
        response.headers["Link"] = f'<{request.url.include_query_params(**pinned, offset=offset + limit)}>; rel="next"'
    return response


def _sent(answer: IO[bytes]) -> Iterator[bytes]:
    with answer:
        answer.seek(0)
        yield from iter(lambda: answer.read(_PIECE_BYTES), b"")
