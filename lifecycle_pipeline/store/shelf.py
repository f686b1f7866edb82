"""Frames that wait their turn: in memory up to a budget, and beyond it in a scratch file."""

from contextlib import ExitStack
from io import SEEK_END
from pathlib import Path
from typing import IO

import polars as pl

from lifecycle_pipeline.store.disk import scratch_file

# A frame, or its place and size in the file.
Shelved = pl.DataFrame | tuple[int, int]


class Shelf(ExitStack):
    def __init__(self, folder: Path, budget: int) -> None:
        super().__init__()
        self._folder, self._room = folder, budget
        self._file: IO[bytes] | None = None

    def put(self, frame: pl.DataFrame, *, is_needed_soon: bool = False) -> Shelved:
        if is_needed_soon or self._room > 0:
            self._room -= int(frame.estimated_size())
            return frame
        self._file = self._file or self.enter_context(scratch_file(self._folder))
        offset, content = self._file.seek(0, SEEK_END), frame.write_ipc(None, compression="lz4")
        return offset, self._file.write(content.getbuffer())

    def read(self, shelved: Shelved) -> pl.DataFrame:
        if isinstance(shelved, pl.DataFrame):
            return shelved
        assert self._file
        self._file.seek(shelved[0])
        return pl.read_ipc(self._file.read(shelved[1]))

    def take(self, shelved: Shelved) -> pl.DataFrame:
        """Reads it for the last time."""
        self._room += int(shelved.estimated_size()) if isinstance(shelved, pl.DataFrame) else 0
        return self.read(shelved)
