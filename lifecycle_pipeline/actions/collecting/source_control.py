"""Seeing, pausing and following sources."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from lifecycle_pipeline.actions.collecting.polling import collect_sources, has_news
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.engine.sources import sources_of
from lifecycle_pipeline.model.errors import InputError, NotFoundError, suggest
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.sources.base import Source
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store


@dataclass(frozen=True)
class SourceStatus:
    dataset: str
    source: str
    state: str  # paused, failing, behind, current, or new until it is first asked
    lag: str | None
    caught_up: datetime | None
    failures: int
    next_try: datetime | None
    last_error: str | None
    last_error_at: datetime | None


def source_status(store: Store, dataset: str | None = None, *, check: bool = False) -> list[SourceStatus]:
    """As each source was last seen. With `check`, they are asked first."""
    datasets = [load_dataset(store, name) for name in ([dataset] if dataset else catalog.definitions.names(store))]
    for each in datasets if check else ():
        has_news(store, each)
    return [status_of_source(store, each, source) for each in datasets for source in sources_of(store, each)]


def status_of_source(store: Store, dataset: Dataset, source: Source) -> SourceStatus:
    state = catalog.source_states.read(store, dataset, source.label)
    stop = catalog.positions.stop_of(store, dataset, source.key)
    refused = next(iter(catalog.positions.refusals(store, dataset, source.key).items()), None)
    error = f"{refused[0]} was refused. {refused[1]}" if refused and not state.failures else state.error
    working = "new" if state.backlog is None else "behind" if state.backlog else "current"
    caught_up, next_try, error_at = (
        None if instant is None else to_datetime(instant)
        for instant in (state.caught_up_at, state.retry_at, state.error_at)
    )
    return SourceStatus(
        dataset.name,
        source.label,
        "paused" if state.paused else "failing" if state.failures or stop or refused else working,
        None if state.backlog is None or stop else counted(state.backlog, source.unit),
        caught_up,
        state.failures,
        None if stop else next_try,
        f"{stop.problem} {store.spelled(stop.advice)}" if stop else error,
        error_at,
    )


def pause(store: Store, dataset: str, source: str | None = None) -> list[str]:
    """Pauses the source of that name or kind, or all. A collection under way ends after its current batch."""
    return _set_paused(store, dataset, source, True)


def resume(store: Store, dataset: str, source: str | None = None) -> list[str]:
    """The source goes on from its position, without waiting out a back-off."""
    return _set_paused(store, dataset, source, False)


def _set_paused(store: Store, name: str, wanted: str | None, paused: bool) -> list[str]:
    dataset = load_dataset(store, name)
    sources = chosen_sources(store, dataset, wanted)
    labels = [source.label for source in sources]
    with store.transaction():
        for label in labels:
            if catalog.source_states.read(store, dataset, label).paused != paused:
                catalog.log.add(store, dataset.id, f"{'Paused' if paused else 'Resumed'} the source '{label}'.")
            catalog.source_states.update(store, dataset, label, paused=paused, retry_at=None)
    for source in () if paused else sources:
        if stop := catalog.positions.stop_of(store, dataset, source.key):
            store.notify(f"The source '{source.label}' has stopped. {stop.problem} {store.spelled(stop.advice)}")
    return labels


def chosen_sources(store: Store, dataset: Dataset, wanted: str | None) -> list[Source]:
    if not (sources := sources_of(store, dataset)):
        raise InputError(f"'{dataset.name}' has no sources.", "Add 'sources' to its definition.")
    if not (chosen := [source for source in sources if not wanted or wanted in (source.label, source.kind)]):
        advice = suggest(str(wanted), [source.label for source in sources])
        raise NotFoundError(f"'{dataset.name}' has no source '{wanted}'.", advice)
    return chosen


def follow(store: Store, dataset: str, *, every: float = 1) -> Iterator[Report]:
    """Collects from the sources until the caller stops, with `every` seconds between polls. It outlasts failures."""
    chosen_sources(store, load_dataset(store, dataset), None)
    while True:
        yield from collect_sources(store, load_dataset(store, dataset), patient=True)
        time.sleep(every)
