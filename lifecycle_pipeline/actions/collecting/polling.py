"""Polling a dataset's sources, and collecting from them. One that fails holds up no other."""

from collections.abc import Iterator
from concurrent.futures import Future

from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.engine.sources import backlogs_after, explained, sources_of
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Source, SourceError, SourceStoppedError, Step
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog import source_states
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Collecting, collecting, pausing_lock_order


class SourceFailure(Report):
    def __str__(self) -> str:
        verb = "has stopped" if isinstance(self.refusal, SourceStoppedError) else "failed"
        return f"The source '{self.source}' {verb}. {self.refusal and self.refusal.problem}"


def has_news(store: Store, dataset: Dataset) -> bool:
    """Asks the sources that are not stopped or backing off, all at once, and notes their lag or failure."""
    asked = [
        source
        for source in sources_of(store, dataset)
        if not source_states.read(store, dataset, source.label).is_backing_off(store.now())
        and not catalog.positions.stop_of(store, dataset, source.key)
    ]
    positions = {source.key: catalog.positions.read(store, dataset, source.key) for source in asked}
    news = False
    for source, answer in backlogs_after((source, positions[source.key]) for source in asked):
        if source_states.read(store, dataset, source.label).paused:
            _note_lag_of_paused(store, dataset, source, answer)
        elif not answer.done():
            # Only slow, perhaps. A run can wait for it, and a sensor cannot.
            news = True
        elif error := answer.exception():
            with store.transaction():
                # It holds no lock, so a collector or a person may have settled the matter meanwhile.
                if catalog.positions.read(store, dataset, source.key) == positions[source.key]:
                    _note_failure(store, dataset, source, explained(source, error))
        elif backlog := answer.result():
            source_states.update(store, dataset, source.label, backlog=backlog)
            news = True
        else:
            source_states.note_caught_up(store, dataset, source.label)
            news |= _forget_refusals_if_files_are_gone(store, dataset, source, positions[source.key])
    return news


def _note_lag_of_paused(store: Store, dataset: Dataset, source: Source, answer: Future[int]) -> None:
    """It may be paused because its server is being worked on, so no answer counts as a failure, or stops it."""
    if answer.done() and not answer.exception():
        source_states.update(store, dataset, source.label, backlog=answer.result())
    else:
        source_states.update(store, dataset, source.label, backlog=None, retry_at=store.now() + MINUTE)


def _forget_refusals_if_files_are_gone(store: Store, dataset: Dataset, source: Source, position: Position) -> bool:
    """Removing a refused file ends the trouble. Returns whether others are left, which are then judged again."""
    if not (refused := catalog.positions.refusals(store, dataset, source.key)):
        return False
    [(_, left)] = backlogs_after([(source, {key: value for key, value in position.items() if key not in refused})])
    if not left.done() or left.exception() or left.result() >= len(refused):
        return False
    with store.transaction():
        if catalog.positions.read(store, dataset, source.key) == position:
            catalog.positions.advance(store, dataset, source.key, dict.fromkeys(refused))
    return bool(left.result())


@pausing_lock_order
def collect_sources(
    store: Store, dataset: Dataset, *, overlap: Overlap | None = None, dry_run: bool = False, patient: bool = False
) -> Iterator[Report]:
    """A source's failure comes as a refusal. With `patient`, those that wait or have no backlog are not read."""
    for source in sources_of(store, dataset):
        state = source_states.read(store, dataset, source.label)
        if state.paused and not patient:
            resume = Action("resume", dataset=dataset.name)
            store.notify(store.spelled((f"The source '{source.label}' is paused. ", resume, " resumes it.")))
        is_waiting = state.is_backing_off(store.now()) or catalog.positions.stop_of(store, dataset, source.key)
        if not state.paused and not (patient and is_waiting):
            with collecting(store, dataset.name, source=source.key, dry_run=dry_run) as session:
                yield from collect_source(session, source, overlap=overlap, patient=patient)


def collect_source(
    session: Collecting, source: Source, *, overlap: Overlap | None = None, patient: bool = False
) -> Iterator[Report]:
    """The session must be the source's: two that started from one position would both take what follows it."""
    from lifecycle_pipeline.actions.collecting.deliveries import accept_all
    from lifecycle_pipeline.reading.chunk import DECODER_FAILURES

    store, dataset, dry_run = session.store, session.dataset, session.dry_run
    failure: LifecycleError | None = None
    finished = False

    def deliveries() -> Iterator[Delivery | FileDelivery | Step]:
        nonlocal failure, finished
        try:
            if stop := catalog.positions.stop_of(store, dataset, source.key):
                raise SourceStoppedError(stop)
            position = catalog.positions.read(store, dataset, source.key, retry_refused=bool(overlap))
            _check_not_renamed(store, dataset, source, position, dry_run)
            for delivery in () if patient and not source.backlog(position) else source.deliveries(position):
                if isinstance(delivery, Step) and delivery.warning:
                    _warn(store, dataset, source, delivery.warning, dry_run)
                yield delivery
                if source_states.read(store, dataset, source.label).paused:
                    return
            finished = True
        except (Exception, *DECODER_FAILURES) as error:
            # What was read before it is still committed.
            failure = explained(source, error)

    refusal = None
    for report in accept_all(session, deliveries(), source=source.key, overlap=overlap):
        refusal = report.refusal or refusal
        yield report
    if not dry_run and finished:
        source_states.note_caught_up(store, dataset, source.label)
    elif not dry_run and (stopped_by := failure or refusal):
        _note_failure(store, dataset, source, stopped_by)
    if failure:
        yield SourceFailure(source.label, refusal=failure)


def _note_failure(store: Store, dataset: Dataset, source: Source, error: LifecycleError) -> None:
    with store.transaction():
        if isinstance(error, SourceStoppedError):
            catalog.positions.set_stop(store, dataset, source.key, source.kind, error.stop)
        # Later lines quote rows.
        source_states.note_failure(store, dataset, source.label, error.problem.splitlines()[0])


def _warn(store: Store, dataset: Dataset, source: Source, warning: str, dry_run: bool) -> None:
    store.notify(warning)
    if not dry_run:
        source_states.update(store, dataset, source.label, error=warning, error_at=store.now())


def _check_not_renamed(store: Store, dataset: Dataset, source: Source, position: Position, dry_run: bool) -> None:
    """An edited URL or query must not make a source deliver its rows once more."""
    if position or not source.relies_on_position:
        return
    gone = sorted(
        {*catalog.positions.sources_read(store, dataset, source.kind)}
        - {each.key for each in sources_of(store, dataset)}
    )
    if gone and not source.name:
        raise SourceError(
            f"It has no position, and may be '{gone[0]}' under another address. Give it name: \"{gone[0]}\" to go on "
            "from where that one was, or any other name to read it from the start.",
            "Then apply the definition again.",
        )
    if not dry_run:
        catalog.positions.note_read(store, dataset, source.key, source.kind)
