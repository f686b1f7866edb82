"""The whole history as plain Parquet, for other tools.

There is one file for each month, or for each quarter or year where a rule aggregates to that. So ageing never takes
a row from one file to another, and replacing single files is enough for readers to see each row once.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from lifecycle_pipeline.actions.querying.output import encode
from lifecycle_pipeline.actions.querying.publish_target import target_at
from lifecycle_pipeline.actions.querying.results import results_over
from lifecycle_pipeline.actions.snapshot import Snapshot, snapshot
from lifecycle_pipeline.model.calendar import Calendar, offset_at
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.eras import Era, eras_of
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.layout import ROWS, Layout, Result
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.rollup.operations import shown_columns
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.database import table_sql
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.segments import read_segment

_WEIGHT_OF = {"AVG": "COUNT", "STDDEV": "COUNT", "VARIANCE": "COUNT", "WAVG": "WEIGHT"}


@dataclass(frozen=True)
class Published:
    target: str
    written: tuple[str, ...]
    removed: tuple[str, ...]
    unchanged: int

    def __str__(self) -> str:
        return (
            f"Published to {self.target}: {counted(len(self.written), 'file')} written, {len(self.removed)} removed, "
            f"{self.unchanged} unchanged."
        )


def publish(store: Store, dataset: str, to: str | Path | None = None) -> Published:
    """Brings the files in `to` (default: the definition's `publish`) up to date."""
    resolved = load_dataset(store, dataset)
    if not (place := to or resolved.definition.publish):
        raise InputError(f"'{dataset}' has no 'publish' folder in its definition.", "Name a folder.")
    with (
        Lock(store, resolved.name, "publish").exclusive("publishing"),
        snapshot(store, dataset) as moment,
    ):
        try:
            published = _publish(moment, place)
        except OSError as error:
            problem = f"Publishing '{dataset}' to {place} failed: {error.strerror or error}."
            raise RefusedError(problem, "Publish again.", changed="Each file there is whole, old or new.") from None
    if published.written or published.removed:
        log(store, moment.dataset.id, str(published))
    return published


def publish_after_cycle(store: Store, dataset: Dataset) -> None:
    target = str(target_at(dataset.definition.publish or ""))
    elsewhere = "SELECT home FROM published WHERE dataset = ? AND target = ? AND home != ?"
    if home := store.value(elsewhere, dataset.id, target, str(store.home)):
        message = (
            f"Not published: {target} was written by the store at {home}, of which this one may be a copy. "
            f"'lifecycle publish {dataset.name}' takes it over."
        )
        log(store, dataset.id, message, "WARNING")
        store.notify(message)
    else:
        publish(store, dataset.name)


def _publish(moment: Snapshot, place: str | Path) -> Published:
    store, dataset, target = moment.store, moment.dataset, target_at(place)
    layout, present, own = _layout(dataset), target.names(), (dataset.id, str(target))
    known = dict(
        map(tuple, store.rows("SELECT file, fingerprint FROM published WHERE dataset = ? AND target = ?", *own))
    )
    period = max([Grain(1, "month"), *(child.grain for child in dataset.children)], key=lambda grain: grain.length)
    calendar = Calendar(period, layout.zone)
    contents = _contents(moment, calendar)
    starts = {_file_name(dataset, calendar, start): start for start in sorted(contents)}
    # Removing comes first: when months give way to years, a reader may miss rows but never sees them twice.
    removed = tuple(sorted(known.keys() - starts.keys()))
    for name in removed:
        target.remove(name)
        store.execute("DELETE FROM published WHERE dataset = ? AND target = ? AND file = ?", *own, name)
    written, foreign = [], sorted((starts.keys() & present) - known.keys())
    record = "INSERT OR REPLACE INTO published VALUES (?, ?, ?, ?, ?)"
    for name, start in starts.items():
        end = calendar.end(start)
        eras = [
            Era(max(era.start, start), min(era.end, end), era.grain)
            for era in eras_of(dataset, moment.held, "raw", start, end)
        ]
        fingerprint = hashlib.sha256(repr((layout, eras, sorted(contents[start]))).encode()).hexdigest()
        if name not in foreign and (known.get(name) != fingerprint or name not in present):
            # Listed before it is written, so that an interruption leaves no file that we do not know of.
            store.execute(record, *own, name, "", str(store.home))
            target.replace(name, encode(results_over(moment, layout, eras), "parquet"))
            store.execute(record, *own, name, fingerprint, str(store.home))
            written.append(name)
    store.execute("UPDATE published SET home = ? WHERE dataset = ? AND target = ?", str(store.home), *own)
    if foreign:
        raise RefusedError(
            f"{target} has {counted(len(foreign), 'file')} that this dataset did not publish, such as {foreign[0]}.",
            "Move such files away, or publish to another folder.",
            changed="They were left as they are, and all other periods were published.",
        )
    return Published(str(target), tuple(written), removed, len(starts) - len(written))


def _layout(dataset: Dataset) -> Layout:
    """The dataset's results, and what it takes to weight its averages."""
    layout = dataset.layout("raw")
    taken = {name.casefold() for name in shown_columns(layout)}
    present = {(result.column, result.operation) for result in layout.results}
    weights = [
        (result.column, _WEIGHT_OF[result.operation]) for result in layout.results if result.operation in _WEIGHT_OF
    ]
    added = []
    for column, operation in dict.fromkeys(weights):
        if (column, operation) not in present:
            name = f"{column.name}_{operation}"
            added.append(Result(f"_{name}" if name.casefold() in taken else name, column, operation))
    return replace(layout, results=(*layout.results, *added))


def _file_name(dataset: Dataset, calendar: Calendar, start: int) -> str:
    local = to_datetime(start + offset_at(calendar.zone, start))
    part = {"month": f"-{local.month:02}", "quarter": f"-Q{(local.month + 2) // 3}", "year": ""}[calendar.grain.unit]
    return f"{dataset.name}-{local.year}{part}.parquet"


def _contents(moment: Snapshot, calendar: Calendar) -> dict[int, list[str]]:
    """By the start of each period that has rows, marks that change whenever its rows do."""
    time, layout = moment.dataset.time, moment.dataset.layout(calendar.grain)
    marks: dict[int, list[str]] = defaultdict(list)
    for segment in moment.segments:
        counts = [(calendar.start(segment.latest), segment.live_rows)]
        if segment.live_from < counts[0][0]:
            rows = read_segment(moment.folder, segment, time, [])
            period = bucket_starts(instants(time), layout, rows.earliest, rows.latest)
            counts = rows.frame.group_by(period).len().collect().rows()
        for start, count in counts:
            marks[start].append(f"segment {segment.checksum} {count}")
    for child in moment.dataset.children:
        held = moment.held.get(child.name, Holding())
        if held.earliest is None or held.latest is None:
            continue
        with moment.database() as database:
            buckets = database.frame(
                f"SELECT {time.id}, sum({ROWS})::BIGINT AS rows, max(_born) AS born FROM {table_sql(child)} "
                f"WHERE {moment.rows_between()} GROUP BY ALL"
            )
        period = bucket_starts(instants(time), layout, held.earliest, held.latest)
        for start, count, born in buckets.group_by(period).agg(pl.sum("rows"), pl.max("born")).rows():
            marks[start].append(f"{child.name} {count} {born}")
    return marks
