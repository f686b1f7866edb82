"""The whole history as plain Parquet, for other tools.

There is one file for each month, or for each quarter or year where a rule aggregates to that. So ageing never takes
a row from one file to another, and replacing single files is enough for readers to see each row once.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import polars as pl

from lifecycle_pipeline.engine.publish_due import defined_target
from lifecycle_pipeline.engine.publish_target import target_at
from lifecycle_pipeline.engine.published_periods import Periods, periods_at
from lifecycle_pipeline.engine.results import results_over, whole_history_layout
from lifecycle_pipeline.engine.steps.reading import carried_in, cuts_of
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.calendar import Calendar, offset_at
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.eras import Era, eras_of
from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import STORAGE_ERRORS
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Published:
    target: str
    written: tuple[str, ...]
    removed: tuple[str, ...]
    unchanged: int
    noun: str = "file"

    def __str__(self) -> str:
        return (
            f"Published to {self.target}: {counted(len(self.written), self.noun)} written, "
            f"{len(self.removed)} removed, {self.unchanged} unchanged."
        )


def publish(store: Store, name: str, place: str | Path) -> Published:
    with reading(store, name, to_publish=True) as snapshot:
        target = periods_at(place)
        with _noting_failure(store, snapshot.dataset, str(target)):
            try:
                published = _publish(snapshot, target)
            except OSError as error:
                problem = f"Publishing '{name}' to {place} failed: {error.strerror or error}."
                raise RefusedError(problem, "Publish again.", changed=target.assurance) from None
    if published.written or published.removed:
        catalog.log.add(store, snapshot.dataset.id, str(published), is_routine=True)
    return published


@contextmanager
def _noting_failure(store: Store, dataset: Dataset, target: str) -> Iterator[None]:
    """For the dataset's check, and so that it is tried again. A copy made by hand has neither."""
    try:
        yield
    except LifecycleError as error:
        if target == defined_target(dataset):
            with suppress(LifecycleError, *STORAGE_ERRORS):
                catalog.published.save_failure(store, dataset, target, error.problem)
        raise
    catalog.published.clear_failure(store, dataset, target)


def publish_unless_copied(store: Store, dataset: Dataset, place: str) -> Published | None:
    """For publishing that nobody has asked for by name."""
    if home := catalog.published.targets(store, dataset).get(target := str(target_at(place))):
        message = f"Not published: {target} was written by the store at {home}, of which this one may be a copy. "
        message += store.spelled((Action("publish", dataset=dataset.name), " takes it over."))
        catalog.log.add(store, dataset.id, message, "WARNING")
        store.notify(message)
        return None
    return publish(store, dataset.name, place)


def published_copies(store: Store, dataset: Dataset) -> dict[str, bool]:
    """Each with whether it is this store's to write: not if it is gone, or was written by the store's original."""
    targets = catalog.published.targets(store, dataset).items()
    return {target: not home and ("://" in target or Path(target).exists()) for target, home in targets}


def republish(store: Store, dataset: Dataset, *, only_automatic: bool = False) -> list[str]:
    """After rows were taken back or erased. Returns what went wrong. `only_automatic` spares copies made by hand."""
    problems = []
    for target, is_own in published_copies(store, dataset).items():
        try:
            if is_own and (not only_automatic or target == defined_target(dataset)):
                publish(store, dataset.name, target)
        except LifecycleError as error:
            problems.append(error.problem)
            catalog.log.add(store, dataset.id, error.problem, "ERROR")
            store.notify(error.problem)
    return problems


def _publish(snapshot: Snapshot, target: Periods) -> Published:
    store, dataset = snapshot.store, snapshot.dataset
    layout, own = whole_history_layout(dataset), (store, dataset, str(target))
    known = catalog.published.fingerprints(*own)
    period = max([Grain(1, "month"), *(child.grain for child in dataset.children)], key=lambda grain: grain.length)
    calendar = Calendar(period, layout.zone)
    contents = _contents(snapshot, calendar)
    if layout.has_steps:
        contents = _with_neighbours(snapshot, contents, calendar, layout)
    starts = {_period_name(dataset, calendar, start) + target.suffix: start for start in sorted(contents)}
    present = target.present(starts)
    # Removing comes first: when months give way to years, a reader may miss rows but never sees them twice.
    removed = tuple(sorted(known.keys() - starts.keys()))
    for name in removed:
        target.remove(name)
        catalog.published.remove(*own, name)
    written, foreign = [], sorted((starts.keys() & present) - known.keys())
    for name, start in starts.items():
        end = calendar.end(start)
        eras = [
            Era(max(era.start, start), min(era.end, end), era.grain)
            for era in eras_of(dataset, snapshot.held, "raw", start, end)
        ]
        fingerprint = hashlib.sha256(repr((layout, eras, sorted(contents[start]))).encode()).hexdigest()
        if name not in foreign and (known.get(name) != fingerprint or name not in present):
            # Listed before it is written, so that an interruption leaves no file that we do not know of.
            catalog.published.save(*own, name, "")
            target.replace(name, results_over(snapshot, layout, eras), layout)
            catalog.published.save(*own, name, fingerprint)
            written.append(name)
    catalog.published.take_over(*own)
    if foreign:
        raise RefusedError(
            f"{target} has {counted(len(foreign), target.noun)} that this dataset did not publish, "
            f"such as {foreign[0]}.",
            "Move them away, or publish to another place.",
            changed="They were left as they are, and all other periods were published.",
        )
    return Published(str(target), tuple(written), removed, len(starts) - len(written), target.noun)


def _period_name(dataset: Dataset, calendar: Calendar, start: int) -> str:
    local = to_datetime(start + offset_at(calendar.zone, start))
    part = {"month": f"-{local.month:02}", "quarter": f"-Q{(local.month + 2) // 3}", "year": ""}[calendar.grain.unit]
    return f"{dataset.name}-{local.year}{part}"


def _contents(snapshot: Snapshot, calendar: Calendar) -> dict[int, list[str]]:
    """By the start of each period that has rows, marks that change whenever its rows do."""
    time, layout = snapshot.dataset.time, snapshot.dataset.layout(calendar.grain)
    marks: dict[int, list[str]] = defaultdict(list)
    for segment in snapshot.segments:
        counts = [(calendar.start(segment.latest), segment.live_rows)]
        if segment.live_from < counts[0][0]:
            rows = read_segment(segment, time, [])
            period = bucket_starts(instants(time), layout, rows.earliest, rows.latest)
            counts = rows.frame.group_by(period).len().collect().rows()
        for start, count in counts:
            marks[start].append(f"segment {segment.checksum} {count}")
    for child in snapshot.dataset.children:
        held = snapshot.holding(child)
        if held.earliest is None or held.latest is None:
            continue
        with snapshot.database() as database:
            buckets = database.buckets(child)
        period = bucket_starts(instants(time), layout, held.earliest, held.latest)
        for start, count, version in buckets.group_by(period).agg(pl.sum("rows"), pl.max("version")).rows():
            marks[start].append(f"{child.name} {count} {version}")
    return marks


def _with_neighbours(
    snapshot: Snapshot, contents: dict[int, list[str]], calendar: Calendar, layout: Layout
) -> dict[int, list[str]]:
    """A period also changes with all that a step could reach, and steps may cross one that has no rows."""
    carried = carried_in(snapshot, snapshot.dataset.carried, replace(layout, has_span=True))
    cuts = cuts_of(carried, layout).values()
    marks = {start: [f"carried {sorted(cuts)} {carried.height}"] for start in map(calendar.start, cuts)}
    marks |= {start: own + marks.get(start, []) for start, own in contents.items()}
    starts, reach = sorted(marks), layout.longest_step
    crossed = (
        between
        for start, following in pairwise(starts)
        if following - calendar.end(start) < reach
        for between in calendar.starts(start, following)
    )
    return {
        start: [
            mark
            for near in starts
            if start - reach < calendar.end(near) and near <= calendar.end(start) + reach
            for mark in marks[near]
        ]
        for start in {*starts, *crossed}
    }
