"""Each task's rows, from segments that are read once, however many tasks have rows in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from lifecycle_pipeline.engine.time_ranges import Task, held_in
from lifecycle_pipeline.model.batch_ranges import intersect
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.raw_rows import Places, RawRows, values_of
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import BATCH, read_segment
from lifecycle_pipeline.store.shelf import Shelf, Shelved
from lifecycle_pipeline.store.tables.row_filter import RowFilter

HELD_BYTES = 300_000_000
_FILTERED_PARTS = 3


def rows_of(tasks: Sequence[Task], row_filter: RowFilter | None = None) -> Iterator[tuple[Task, RawRows | None]]:
    """All tasks have one layout. Rows that wait for a later one go to disk beyond a budget."""
    wanted_by: dict[Segment, list[int]] = defaultdict(list)
    for number, task in enumerate(tasks):
        for segment in task.segments:
            wanted_by[segment].append(number)

    def read(group: list[Segment]) -> list[tuple[int, pl.DataFrame, Places]]:
        return [
            part for segment in group for part in _split(segment, {n: tasks[n] for n in wanted_by[segment]}, row_filter)
        ]

    groups = list(_in_groups(list(wanted_by)))
    if not groups:
        return
    with Shelf(groups[0][0].folder, HELD_BYTES) as shelf:
        waiting, done = _Waiting(tasks, shelf), 0
        for number, parts in enumerate(in_parallel(read, groups), start=1):
            ready = wanted_by[groups[number][0]][0] if number < len(groups) else len(tasks)
            waiting.add(parts, ready)
            del parts
            yield from ((tasks[each], waiting.take(each)) for each in range(done, ready))
            done = ready


def _in_groups(segments: list[Segment]) -> Iterator[list[Segment]]:
    """A small segment is not worth a thread's turn."""
    group: list[Segment] = []
    for segment in segments:
        group.append(segment)
        if sum(each.rows for each in group) > 20_000 or len(group) == 50:
            yield group
            group = []
    if group:
        yield group


def _split(
    segment: Segment, tasks: dict[int, Task], row_filter: RowFilter | None
) -> Iterator[tuple[int, pl.DataFrame, Places]]:
    first, last = next(iter(tasks.values())), next(reversed(tasks.values()))
    layout, time = first.layout, instants(first.layout.time)
    columns = list(dict.fromkeys([*layout.inputs, *(row_filter.keys if row_filter else ())]))
    read = partial(read_segment, segment, layout.time, columns, first.start, last.end)
    if (rows := row_filter.narrowed(segment, partial(read, look_up=True)) if row_filter else read()) is None:
        return
    frame, held = rows.frame, held_in(segment)._replace(start=rows.earliest, end=rows.latest + 1)
    if (chosen := intersect(first.chosen, held)) != (held,):
        frame = frame.filter(
            pl.any_horizontal(
                False,
                *(pl.col(BATCH).is_between(a, b) & time.is_between(start, end - 1) for a, b, start, end in chosen),
            )
        )
    whole = frame.select(column.id for column in layout.inputs).collect(engine="in-memory")
    if len(tasks) == 1:
        parts = {next(iter(tasks)): whole}
    elif len(tasks) <= _FILTERED_PARTS:
        parts = {number: whole.filter(time.is_between(task.start, task.end - 1)) for number, task in tasks.items()}
    else:
        parts = dict(
            zip(tasks, _between(whole.rechunk(), whole.select(time).to_series(), list(tasks.values())), strict=True)
        )
    yield from ((number, part, rows.places) for number, part in parts.items() if part.height)


def _between(rows: pl.DataFrame, times: pl.Series, tasks: list[Task]) -> Iterator[pl.DataFrame]:
    """Each task's rows. Small numbers sort in linear time."""
    later_starts = pl.Series([task.start for task in tasks[1:]])
    places = later_starts.search_sorted(times, "right").to_numpy().astype(np.min_scalar_type(len(tasks)))
    order = np.argsort(places, kind="stable").astype(np.uint32)
    return (rows[pl.Series(own)] for own in np.split(order, np.bincount(places, minlength=len(tasks)).cumsum()[:-1]))


class _Waiting:
    def __init__(self, tasks: Sequence[Task], shelf: Shelf) -> None:
        self._tasks, self._shelf = tasks, shelf
        self._parts: dict[int, list[tuple[Shelved, Places]]] = defaultdict(list)

    def add(self, parts: list[tuple[int, pl.DataFrame, Places]], ready: int) -> None:
        for number, part, places in parts:
            self._parts[number].append((self._shelf.put(part, is_needed_soon=number <= ready), places))

    def take(self, number: int) -> RawRows | None:
        task, parts = (
            self._tasks[number],
            [(self._shelf.take(part), places) for part, places in self._parts.pop(number, ())],
        )
        if not parts:
            return None
        shared = dict(set.intersection(*(set(places.items()) for _, places in parts)))
        # A column that some segments hold in another way is taken plain from all.
        differing = [
            each
            for each in task.layout.inputs
            if each.id not in shared and any(each.id in places for _, places in parts)
        ]
        frames = [
            part.with_columns(values_of(each, places) for each in differing) if differing else part
            for part, places in parts
        ]
        categories = {name for frame in frames for name, dtype in frame.schema.items() if dtype == pl.Categorical}
        texts = [[name for name in categories if frame.schema[name] != pl.Categorical] for frame in frames]
        frames = [
            frame.with_columns(pl.col(own).cast(pl.Categorical)) if own else frame
            for frame, own in zip(frames, texts, strict=True)
        ]
        return RawRows(pl.concat(frames, how="vertical_relaxed").lazy(), task.start, task.end - 1, shared)
