"""Raw rows and stored summaries, merged into one layout and handed out in order of time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.engine.summarising import summarise_here
from lifecycle_pipeline.engine.time_ranges import tasks_for
from lifecycle_pipeline.model.batch_ranges import ALL_ROWS, Ranges
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import SPAN_START, Layout, Table
from lifecycle_pipeline.rollup.buckets import bucket_of
from lifecycle_pipeline.rollup.operations import state_schema
from lifecycle_pipeline.rollup.summaries import adapt, combine, merge
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter
from lifecycle_pipeline.store.tables.rows import Rows

_PIECE_BYTES = 50_000_000


class Raw(NamedTuple):
    segments: Sequence[Segment]
    chosen: Ranges = ALL_ROWS


class Stored(NamedTuple):
    """The buckets that start from `start` up to `end`."""

    snapshot: Snapshot
    table: Table
    start: int = EARLIEST
    end: int = LATEST


Source = Raw | Stored


def all_tiers(snapshot: Snapshot) -> list[Source]:
    return [Raw(snapshot.segments), *(Stored(snapshot, child) for child in snapshot.dataset.children)]


class _Input(NamedTuple):
    """Each source gives its states one input after another."""

    earliest: int
    source: Iterator[pl.DataFrame]
    is_merged: bool = True


@dataclass(frozen=True)
class Merging:
    """No stored bucket may straddle `start` or `end`, or be coarser than the layout's.

    Steps can be merged only in order of time, so a layout with them needs all keys and the span.
    """

    sources: Sequence[Source]
    layout: Layout
    start: int
    end: int
    row_filter: RowFilter | None = None

    def states(self) -> Iterator[pl.DataFrame]:
        """Each piece holds whole buckets, later than those of the piece before."""
        inputs, layout = sorted(self._inputs(), key=lambda each: each.earliest), self.layout
        parts, finer, size, limit = list[pl.DataFrame](), list[pl.DataFrame](), 0, _PIECE_BYTES
        for done, each in enumerate(inputs, start=1):
            (parts if each.is_merged else finer).append(states := next(each.source))
            if (size := size + int(states.estimated_size())) > limit and done < len(inputs):
                states, finer = self._merged(parts, finer, inputs[done].earliest)
                is_whole = instants(layout.time) < bucket_of(inputs[done].earliest, layout)
                parts, states = [states.filter(~is_whole)], states.filter(is_whole)
                yield states
                size = sum(int(part.estimated_size()) for part in (*parts, *finer))
                limit = max(_PIECE_BYTES, 2 * size)
        yield self._merged(parts, finer, LATEST)[0]

    def _merged(
        self, parts: list[pl.DataFrame], finer: list[pl.DataFrame], next_input: int
    ) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """With the finer states that must wait, as rows of the next input may come before them."""
        if not finer:
            return combine(parts, self.layout), []
        states, waits = pl.concat(finer), instants(self.layout.time) + pl.col(SPAN_START) >= next_input
        waiting = states.filter(waits)
        return merge(pl.concat([*parts, states.filter(~waits)]), self.layout), [waiting] * (not waiting.is_empty())

    def _inputs(self) -> Iterator[_Input]:
        layout, stored_until = self.layout, self.start
        for source in (each for each in self.sources if isinstance(each, Stored)):
            # Only a filter that lets DuckDB skip blocks is worth applying twice.
            narrowing = self.row_filter if self.row_filter and self.row_filter.known_values else None
            rows = Rows(max(self.start, source.start), min(self.end, source.end), narrowing)
            if rows.start < rows.end and source.snapshot.holding(source.table).overlaps(rows.start, rows.end):
                with source.snapshot.database() as database:
                    slices = database.slices(source.table, rows)
                states = in_parallel(partial(self._read, source), slices)
                yield from (_Input(each.start, states, not layout.has_steps) for each in slices)
                if layout.has_steps and slices:
                    stored_until = max(stored_until, min(self.end, source.table.bucket_at(slices[-1].end - 1)[1]))
        for raw in (each for each in self.sources if isinstance(each, Raw)):
            # Late rows may lie on both sides of a summary, so each stays apart until its turn.
            yield from self._raw_inputs(raw, replace(layout, grain="raw"), self.start, stored_until, False)
            yield from self._raw_inputs(raw, layout, stored_until, self.end, True)

    def _raw_inputs(self, raw: Raw, layout: Layout, start: int, end: int, is_merged: bool) -> Iterator[_Input]:
        tasks = tasks_for(raw.segments, layout, start, end, raw.chosen) if start < end else []
        states = (summary.states for summary in summarise_here(tasks, self.row_filter))
        return (_Input(task.start, states, is_merged) for task in tasks)

    def _read(self, source: Stored, rows: Rows) -> pl.DataFrame:
        layout, schema = source.table.layout, state_schema(self.layout)
        with source.snapshot.database() as database:
            stored = database.read(
                source.table, replace(rows, where=self.row_filter), state_schema(layout).keys() & schema
            )
        states = adapt(stored, layout, self.layout)
        return states.select(schema.keys()) if self.layout.has_steps else merge(states, self.layout)
