"""CSV that is sent while it is made. What a slow client has not taken waits on disk, so that client holds no lock."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from itertools import chain, takewhile

import polars as pl
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.engine.output import encode
from lifecycle_pipeline.pages.rendering import HEADERS

_PIECE_BYTES = 1_000_000


class CsvDownload(StreamingResponse):
    """Make it outside the event loop, as it waits for the first rows and raises their refusal.

    A later failure breaks the connection off, so that a part is never taken for the whole.
    """

    def __init__(self, rows: Callable[[], Iterator[pl.DataFrame]], file_name: str) -> None:
        self._file, self._sent = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._changed, self._made, self._is_wanted = threading.Condition(), Future[None](), True
        threading.Thread(target=self._make, args=(rows,), daemon=True).start()
        try:
            first = self._take()
        except BaseException:
            self._end()
            raise
        headers = HEADERS | {"Content-Disposition": f'attachment; filename="{file_name}"'}
        super().__init__(chain([first], iter(self._take, b"")), headers=headers, media_type="text/csv")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._end()

    def _end(self) -> None:
        self._is_wanted = False
        self._made.add_done_callback(lambda _: self._file.close())

    def _make(self, rows: Callable[[], Iterator[pl.DataFrame]]) -> None:
        try:
            with closing(rows_from(rows())) as frames:
                for piece in takewhile(lambda _: self._is_wanted, encode(frames, "csv")):
                    with self._changed:
                        self._file.seek(0, os.SEEK_END)
                        self._file.write(piece)
                        self._changed.notify()
            self._made.set_result(None)
        except BaseException as error:
            self._made.set_exception(error)
        with self._changed:
            self._changed.notify()

    def _take(self) -> bytes:
        """Nothing at the end."""
        with self._changed:
            while True:
                has_ended = self._made.done()
                self._file.seek(self._sent)
                if piece := self._file.read(_PIECE_BYTES):
                    self._sent += len(piece)
                    return piece
                if has_ended:
                    self._made.result()
                    return b""
                # A client that keeps up needs next to no disk.
                self._sent = self._file.truncate(0)
                self._changed.wait()
