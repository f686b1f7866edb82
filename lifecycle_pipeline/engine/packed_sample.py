"""How large children's rows would be, found by summarising and packing some of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from lifecycle_pipeline.engine.merging import Merging, Stored, all_tiers
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.layout import ROWS, Layout, Table
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.store.maintenance.table_packing import bucket_sizes, packed_bytes
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows

_CELLS = 2_000_000
_STRETCHES = 4
# A file's header and its blocks that are partly empty, which do not grow with its rows.
_PADDING = 130_000
# A series that repeats itself less often compresses worse than the whole would.
_FEWEST_BUCKETS = 48


@dataclass(frozen=True)
class FutureChild:
    """Its own rows from `start` on, and those of the tiers before it from there up to `end`."""

    sources: Snapshot  # which holds no later tier
    table: Table
    start: int
    end: int

    @cached_property
    def first_arrival(self) -> int | None:
        """No earlier bucket gets a row."""
        feeding = [held for name, held in self.sources.held.items() if name != self.table.name]
        times = [held.earliest for held in feeding if held.earliest is not None and held.overlaps(self.start, self.end)]
        return max(self.start, self.table.calendar.start(min(times))) if times and self.start < self.end else None

    @cached_property
    def buckets(self) -> pl.DataFrame:
        """In order, the `start` of each with its `rows` and `raw_rows`. Only those that rows arrive in are grouped."""
        layout, first = replace(self.table.layout, results=()), self.first_arrival
        own = [Rows(self.start)] if first is None else [Rows(self.start, first), Rows(self.end)]
        parts = [pl.DataFrame(schema=dict.fromkeys(("start", "rows", "raw_rows"), pl.Int64))]
        if self.sources.holding(self.table).rows:
            with self.sources.database() as database:
                parts += (bucket_sizes(database, self.table, rows) for rows in own)
        for piece in () if first is None else self._states(layout, first, self.end):
            parts.append(piece.group_by(start=instants(layout.time)).agg(rows=pl.len(), raw_rows=pl.sum(ROWS)))
        return pl.concat(parts, how="vertical_relaxed").sort("start")

    @property
    def rows(self) -> int:
        return int(self.buckets["rows"].sum())

    @property
    def raw_rows(self) -> int:
        return int(self.buckets["raw_rows"].sum())

    def _states(self, layout: Layout, start: int, end: int) -> Iterator[pl.DataFrame]:
        if start < self.end:
            yield from Merging(all_tiers(self.sources), layout, start, min(end, self.end)).states()
        if end > self.end:
            yield from Merging([Stored(self.sources, self.table)], layout, max(start, self.end), end).states()

    def sample(self) -> pl.DataFrame:
        """All its rows if they are few, or else stretches from all over its time, of some of its series."""
        layout, parts = self.table.layout, list[pl.DataFrame]()
        wanted, keys, stretches = _CELLS // len(state_schema(layout)), layout.group_ids[1:], self._stretches()
        one_series_in = max(1, sum(rows for *_, rows in stretches) // wanted)
        for start, end, _ in stretches:
            for piece in self._states(layout, start, end):
                parts.append(piece.filter(piece[keys].hash_rows() % one_series_in == 0) if keys else piece)
        return pl.concat(parts)

    def _stretches(self) -> list[tuple[int, int, int]]:
        """Each with its rows. They lie in the middles of parts that have equally many."""
        times, counts = [*self.buckets["start"], LATEST], self.buckets["rows"]
        share = _CELLS / len(state_schema(self.table.layout)) / self.rows
        length = max(_FEWEST_BUCKETS, round(len(counts) * share / _STRETCHES))
        if length * _STRETCHES >= len(counts):
            return [(times[0], LATEST, self.rows)]
        stretches, last = [], 0
        middles = [int(self.rows * (part + 0.5) / _STRETCHES) for part in range(_STRETCHES)]
        for middle in counts.cum_sum().search_sorted(pl.Series(middles)):
            first = max(last, middle - length // 2)
            if first < (last := min(len(counts), first + length)):
                stretches.append((times[first], times[last], int(counts[first:last].sum())))
        return stretches


def packed_file_bytes(snapshot: Snapshot, children: Sequence[FutureChild]) -> int | None:
    """Of data.duckdb after clean-up. None if the disk has no room for a sample."""
    store, dataset, whole, beyond = snapshot.store, snapshot.dataset, {}, 0.0
    for child in (each for each in children if each.rows):
        if (sample := child.sample()).height == child.rows:
            whole[child.table] = sample
        elif size := packed_bytes(store, dataset, {child.table: sample}):
            beyond += (size - min(_PADDING, size / 2)) * child.rows / max(1, sample.height)
        else:
            return None
    # Small tables share their blocks, so they are packed together.
    size = packed_bytes(store, dataset, whole) if whole else _PADDING
    return size and round(size + beyond)
