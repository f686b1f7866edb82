"""A dataset's sources, and asking them for their backlog."""

import json
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import replace

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.sources.base import Delivery, Source, SourceError, SourceStoppedError
from lifecycle_pipeline.sources.kinds import source_from
from lifecycle_pipeline.sources.secrets import scrubbed
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store

_PATIENCE_SECONDS = 5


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


def backlogs(store: Store, dataset: Dataset, sources: Iterable[Source]) -> list[tuple[Source, Future[int]]]:
    return backlogs_after([(source, catalog.positions.read(store, dataset, source.key)) for source in sources])


def backlogs_after(positions: Iterable[tuple[Source, Position]]) -> list[tuple[Source, Future[int]]]:
    """Asks all at once. The answer of a slow one is not done yet."""
    asked = [(source, _ask(source, position)) for source, position in positions]
    wait([answer for _, answer in asked], _PATIENCE_SECONDS)
    return asked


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
    if isinstance(error, SourceStoppedError):
        return SourceStoppedError(replace(error.stop, problem=problem))
    advice = known.next_steps or ("It is tried again later; ", Action("source_status"), " shows when.")
    return SourceError(" ".join(problem.split())[:1000], advice)
