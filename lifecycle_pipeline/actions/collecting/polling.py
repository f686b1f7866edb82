"""Polling a dataset's sources, and collecting from them. One that fails holds up no other."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager

import xxhash

from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Source, SourceError, Step
from lifecycle_pipeline.sources.kinds import source_from
from lifecycle_pipeline.sources.secrets import scrubbed
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.positions import Position, read_position
from lifecycle_pipeline.store.source_states import note_caught_up, note_failure, read_state, set_state

_PATIENCE_SECONDS = 5
_ADVICE = "It is tried again later; 'lifecycle sources' shows when."


class SourceFailure(Report):
    def __str__(self) -> str:
        return f"The source '{self.source}' failed. {self.refusal and self.refusal.problem}"


class _Unloadable(Source):
    """Stands in for a kind whose package is gone, so that it fails like any other source."""

    problem: str

    @property
    def identity(self) -> str:
        return self.kind

    def backlog(self, position: Position) -> int:
        raise SourceError(self.problem)

    def deliveries(self, position: Position) -> Iterator[Delivery]:
        raise SourceError(self.problem)


def sources_of(store: Store, dataset: Dataset) -> list[Source]:
    sources = []
    for written in dataset.definition.sources:
        try:
            source = source_from(written)
        except ValueError as error:
            source = _Unloadable(kind=str(written.get("kind")), problem=f"Its definition cannot be read: {error}")
        sources.append(source.feeding(dataset.definition, store.now()))
    return sources


def has_news(store: Store, dataset: Dataset) -> bool:
    """Asks the sources that are neither paused nor backing off, all at once, and notes their lag or failure."""
    asked = [
        (source, _ask(source, read_position(store, dataset, source.key)))
        for source in sources_of(store, dataset)
        if not (state := read_state(store, dataset, source.label)).paused and not state.is_backing_off(store.now())
    ]
    wait([answer for _, answer in asked], _PATIENCE_SECONDS)
    news = False
    for source, answer in asked:
        if not answer.done():
            # Only slow, perhaps. A run can wait for it, and a sensor cannot.
            news = True
        elif error := answer.exception():
            note_failure(store, dataset, source.label, explained(source, error).problem)
        elif backlog := answer.result():
            set_state(store, dataset, source.label, backlog=backlog)
            news = True
        else:
            note_caught_up(store, dataset, source.label)
    return news


def _ask(source: Source, position: Position) -> Future[int]:
    answer: Future[int] = Future()

    def work() -> None:
        try:
            answer.set_result(source.backlog(position))
        except BaseException as error:
            answer.set_exception(error)

    # A pool's threads would keep the process alive until a silent source answers.
    threading.Thread(target=work, daemon=True).start()
    return answer


def explained(source: Source, error: BaseException) -> SourceError:
    """Clients quote what they were given, secrets included."""
    known = error if isinstance(error, LifecycleError) else SourceError(f"{type(error).__name__}: {error}")
    problem = scrubbed(known.problem, json.dumps(source.model_dump(mode="json")))
    return SourceError(" ".join(problem.split())[:1000], known.advice or _ADVICE)


def collect_sources(
    store: Store, dataset: Dataset, *, dry_run: bool = False, patient: bool = False
) -> Iterator[Report]:
    """A source's failure comes as a refusal. With `patient`, those backing off or with no backlog are not read."""
    for source in sources_of(store, dataset):
        state = read_state(store, dataset, source.label)
        if state.paused and not patient:
            store.notify(f"The source '{source.label}' is paused. 'lifecycle resume {dataset.name}' resumes it.")
        if not state.paused and not (patient and state.is_backing_off(store.now())):
            with reading_source(store, dataset, source):
                yield from collect_source(store, dataset, source, dry_run=dry_run, patient=patient)


def reading_source(store: Store, dataset: Dataset, source: Source) -> AbstractContextManager[None]:
    """Two collectors that started from one position would both take what follows it."""
    name = f"source-{xxhash.xxh32_hexdigest(source.key.encode())}"
    return Lock(store, dataset.name, name).exclusive(f"collecting from {source.label}")


def collect_source(
    store: Store, dataset: Dataset, source: Source, *, dry_run: bool = False, patient: bool = False
) -> Iterator[Report]:
    """Call it within `reading_source`."""
    from lifecycle_pipeline.actions.collecting.deliveries import accept_all

    failure: LifecycleError | None = None
    finished = False

    def deliveries() -> Iterator[Delivery | FileDelivery | Step]:
        nonlocal failure, finished
        try:
            position = read_position(store, dataset, source.key)
            _check_not_renamed(store, dataset, source, position, dry_run)
            for delivery in () if patient and not source.backlog(position) else source.deliveries(position):
                if isinstance(delivery, Step) and delivery.warning:
                    _warn(store, dataset, source, delivery.warning, dry_run)
                yield delivery
                if read_state(store, dataset, source.label).paused:
                    return
            finished = True
        except Exception as error:
            # What was read before it is still committed.
            failure = explained(source, error)

    refusal = None
    for report in accept_all(store, dataset, deliveries(), source=source.key, dry_run=dry_run):
        refusal = report.refusal or refusal
        yield report
    if not dry_run and finished:
        note_caught_up(store, dataset, source.label)
    elif not dry_run and (stopped_by := failure or refusal):
        # Later lines quote rows.
        note_failure(store, dataset, source.label, stopped_by.problem.splitlines()[0])
    if failure:
        yield SourceFailure(source.label, refusal=failure)


def _warn(store: Store, dataset: Dataset, source: Source, warning: str, dry_run: bool) -> None:
    store.notify(warning)
    if not dry_run:
        set_state(store, dataset, source.label, error=warning, error_at=store.now())


def _check_not_renamed(store: Store, dataset: Dataset, source: Source, position: Position, dry_run: bool) -> None:
    """An edited URL or query must not make a source deliver its rows once more."""
    if position or not source.relies_on_position:
        return
    earlier = store.rows(
        "SELECT source FROM sources_read AS read WHERE dataset = ? AND kind = ? "
        "AND EXISTS (SELECT 1 FROM positions WHERE dataset = read.dataset AND source = read.source)",
        *(dataset.id, source.kind),
    )
    gone = sorted({key for (key,) in earlier} - {each.key for each in sources_of(store, dataset)})
    if gone and not source.name:
        raise SourceError(
            f"It has no position, and may be '{gone[0]}' under another address. Give it name: \"{gone[0]}\" to go on "
            "from where that one was, or any other name to read it from the start.",
            "Then apply the definition again.",
        )
    if not dry_run:
        store.execute("INSERT OR IGNORE INTO sources_read VALUES (?, ?, ?)", dataset.id, source.key, source.kind)
