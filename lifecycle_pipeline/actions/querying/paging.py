"""A part of a result that comes in pieces."""

from collections.abc import Generator, Iterable

import polars as pl

_PIECE_ROWS = 50_000


def rows_from(
    frames: Iterable[pl.DataFrame], offset: int = 0, limit: int | None = None
) -> Generator[pl.DataFrame, None, None]:
    """In small pieces, at least one for each frame that it takes. It ends a generator, whose locks that frees."""
    try:
        for frame in frames:
            rest, offset = frame.slice(min(offset, frame.height), limit), max(0, offset - frame.height)
            # An empty slice would keep all of its frame in memory.
            yield from rest.iter_slices(_PIECE_ROWS) if rest.height else [frame.clear()]
            if limit is not None and not (limit := limit - rest.height):
                return
    finally:
        if isinstance(frames, Generator):
            frames.close()
