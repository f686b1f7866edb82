"""Sorting a result that comes in pieces, and need not fit in memory."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lifecycle_pipeline.store.shelf import Shelf, Shelved

# So much is sorted at once, into a run. Runs wait on disk in blocks, and merging holds about two blocks of each.
RUN_BYTES = 64_000_000
_BLOCKS_IN_A_RUN = 128
_LEAST_MERGED = 32
_PLACE = "place"


@dataclass(frozen=True)
class _Order:
    descending: dict[str, bool]
    limit: int | None  # of the rows that are wanted

    def of(self, frames: list[pl.DataFrame], limit: int | None = None) -> pl.DataFrame:
        rows = pl.concat(frames).lazy()
        rows = rows.sort(list(self.descending), descending=list(self.descending.values()), nulls_last=True)
        return (rows if limit is None else rows.head(min(limit, sum(map(len, frames))))).collect()


def ordered(
    frames: Iterator[pl.DataFrame], descending: Mapping[str, bool], limit: int | None, scratch: Path
) -> Generator[pl.DataFrame, None, None]:
    """By these columns, with missing values last and ties as they came. Only the first `limit` rows are right.

    `frames` holds at least one, and so does the result.
    """
    first = next(frames)
    # Users' names could be taken for patterns.
    plain = {name: f"c{number}" for number, name in enumerate(first.columns)}
    order = _Order({plain[name]: falls for name, falls in descending.items()} | {_PLACE: False}, limit)

    def numbered(frame: pl.DataFrame | None) -> Iterator[pl.DataFrame]:
        place = 0
        while frame is not None:
            yield frame.rename(plain).with_columns(pl.int_range(place, place + frame.height).alias(_PLACE))
            place, frame = place + frame.height, next(frames, None)

    pieces = numbered(first)
    del first
    with Shelf(scratch, 0) as shelf:
        for rows in _sorted(pieces, order, shelf):
            yield rows.drop(_PLACE).rename({stored: name for name, stored in plain.items()})


def _sorted(frames: Iterator[pl.DataFrame], order: _Order, shelf: Shelf) -> Iterator[pl.DataFrame]:
    blocks: list[Shelved] = []
    first_rows: list[pl.DataFrame] = []

    def shelve(run: pl.DataFrame) -> None:
        size = run.height // _BLOCKS_IN_A_RUN + 1
        blocks.extend(map(shelf.put, run.iter_slices(size)))
        # Through a file's bytes, as a selection of text keeps all of its source in memory.
        first_rows.append(pl.read_ipc(run.gather_every(size).write_ipc(None).getvalue()))

    held: list[pl.DataFrame] = []
    for frame in frames:
        held.append(frame)
        if sum(each.estimated_size() for each in held) > RUN_BYTES:
            held = [order.of(held, order.limit)]
            if held[0].estimated_size() > RUN_BYTES / 2:
                shelve(held[0])
                held = [held[0].clear()]
    last = order.of(held, order.limit)
    if not blocks:
        yield last
        return
    shelve(last)
    del held, last
    starts = order.of([pl.concat(first_rows).with_row_index("block")])
    at_once, waiting = max(len(first_rows), _LEAST_MERGED), list[pl.DataFrame]()
    for index in range(0, starts.height, at_once):
        taken = [shelf.read(blocks[number]) for number in starts["block"].slice(index, at_once)]
        # All rows that are still on disk come after the first row of the next block.
        bound = starts.slice(index + at_once, 1).drop("block")
        rows = order.of([*waiting, *taken, bound])
        ready = rows[_PLACE].index_of(bound[_PLACE].item()) or 0 if bound.height else rows.height
        yield rows.head(ready)
        waiting = [rows.slice(ready + 1)]
