"""Accepting agents' writes. Those that wait together become one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import xxhash

from lifecycle_pipeline.actions.collecting.agents.fields import SamplesReader, add_fields
from lifecycle_pipeline.actions.collecting.agents.newest_times import NewestTimes
from lifecycle_pipeline.actions.collecting.agents.resent_samples import ResentSamples
from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.actions.collecting.stream import streaming
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.agents.samples import MOST_CELLS, Samples
from lifecycle_pipeline.sources.base import Delivery
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Collecting


@dataclass(frozen=True)
class Write:
    samples: Samples
    # What the server remembers of the dataset's series.
    newest: NewestTimes


def accept_writes(store: Store, name: str, writes: Sequence[Write]) -> list[Report]:
    """For each, the report of its batch, once that is on disk."""
    with streaming(store, name) as (session, label):
        if session.dataset.definition.keys:
            raise InputError(
                f"'{name}' has 'keys', so its records replace each other, while an agent's samples add up.",
                "Send them to a dataset without 'keys'.",
            )
        session.is_one_of_many = True
        return [report for group in _in_groups(writes) for report in [_accept(session, label, group)] * len(group)]


def _in_groups(writes: Sequence[Write]) -> Iterator[list[Write]]:
    group, rows, names = list[Write](), 0, set[str]()
    for write in writes:
        cells = write.samples.cells
        if group and (rows + cells.height) * len(names.union(cells.columns)) > MOST_CELLS:
            yield group
            group, rows, names = [], 0, set()
        group.append(write)
        rows, names = rows + cells.height, names.union(cells.columns)
    yield group


def _content_hash(session: Collecting, known_by: str) -> str:
    """After an erase the same bodies are no repeat as a whole, so each of their samples is judged."""
    while True:
        known_by = xxhash.xxh3_128_hexdigest(known_by.encode())
        earlier = catalog.batches.with_content(session.store, session.dataset, known_by)
        if not (earlier and earlier.is_erased_from):
            return known_by


def _accept(session: Collecting, label: str, writes: list[Write]) -> Report:
    parts, newest = [write.samples for write in writes], writes[0].newest
    samples = Samples(
        pl.concat([each.cells for each in parts], how="diagonal", rechunk=True),
        pl.concat([each.lines for each in parts]),
        pl.concat([each.unreadable for each in parts]),
        _content_hash(session, "".join(each.content_hash for each in parts)),
    )
    add_fields(session, samples.cells.columns)
    reader = SamplesReader(samples, session.dataset)
    delivery = Delivery(f"{label}, {counted(len(writes), 'write')}", reader, samples.content_hash, tolerant=True)
    # The filter judges each field, in place of the one that judges whole rows.
    judge = ResentSamples(session, newest, reader.naming_fields)
    [report] = accept_all(session, [delivery], filters=[judge], overlap="keep", is_judged=True)
    if report.batch and not report.repeat:
        newest.note_batch(report.batch)
    return report
