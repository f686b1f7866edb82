"""The life of a load view's run: STARTING, STARTED once it has its turn, then STOPPED or ERROR."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from lifecycle_pipeline.model.errors import RefusedError, reason_of
from lifecycle_pipeline.store.catalog import load_runs
from lifecycle_pipeline.store.catalog.load_runs import LoadRun, RunKind
from lifecycle_pipeline.store.catalog.log import Level
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock

_DEAD = "Its process is gone. The next run loads what it did not"


class StoppedError(Exception):
    """Someone has asked the run to stop."""


@dataclass(frozen=True)
class Running:
    store: Store
    id: int
    view: str

    def check(self) -> None:
        """Called wherever the run can end with nothing half done."""
        if load_runs.numbered(self.store, self.id).state != "STARTED":
            raise StoppedError

    def task(self, text: str) -> None:
        self.check()
        load_runs.update(self.store, self.id, task=text)

    def log(self, message: str, level: Level = "INFO") -> None:
        load_runs.log(self.store, self.id, message, level)
        self.store.notify(message)


def _alive(store: Store, view: str) -> Lock:
    """Shared by the processes that have a run of this view under way."""
    return Lock(store, "store", "alive", view)


def runs_under_way(store: Store) -> list[LoadRun]:
    """Those whose process is gone end here, in error."""
    for run in load_runs.unended(store):
        if _alive(store, run.view).is_free():
            load_runs.end(store, run.run, "ERROR", _DEAD)
    return load_runs.unended(store)


@contextmanager
def starting(
    store: Store, view: str, kind: RunKind, load_range: str, parameters: Mapping[str, str], *, alone: bool = False
) -> Iterator[int]:
    """A new run, which counts as alive inside the block. With `alone` it is refused while another is under way."""
    runs_under_way(store)
    with _alive(store, view).shared():
        with store.transaction():
            if alone and (others := load_runs.unended(store)):
                problem = f"The load view '{others[-1].view}' is {others[-1].state}, and only one runs at a time."
                raise RefusedError(problem, "Start again when it has ended.")
            run = load_runs.add(store, view, kind, load_range, parameters)
        yield run


@contextmanager
def taking_turn(store: Store, run: int) -> Iterator[Running | None]:
    """Waits until no other view runs, and records how the block ends. None if the run was stopped meanwhile."""
    asked = load_runs.numbered(store, run)
    try:
        with (
            _alive(store, asked.view).shared(),
            Lock(store, "store", "load").exclusive(f"load view '{asked.view}'"),
            _recording_the_end(store, run),
        ):
            yield _begin(store, asked)
    finally:
        load_runs.end(store, run, "STOPPED", "Interrupted before it began")


def _begin(store: Store, asked: LoadRun) -> Running | None:
    with store.transaction():
        for other in load_runs.unended(store):
            if other.state != "STARTING":
                load_runs.end(store, other.run, "ERROR", _DEAD)
        if load_runs.numbered(store, asked.run).state != "STARTING":
            return None
        load_runs.update(store, asked.run, state="STARTED")
        given = "".join(f", {name} = {value!r}" for name, value in asked.parameters.items())
        load_runs.log(store, asked.run, f"{asked.who} started a {asked.kind} of {asked.range}{given}.")
    return Running(store, asked.run, asked.view)


@contextmanager
def _recording_the_end(store: Store, run: int) -> Iterator[None]:
    try:
        yield
    except StoppedError:
        load_runs.end(store, run, "STOPPED", "Stopped")
    except BaseException as error:
        reason = reason_of(error)
        load_runs.end(store, run, "ERROR" if reason else "STOPPED", f"Failed: {reason}" if reason else "Interrupted")
        raise
    else:
        load_runs.end(store, run, "STOPPED", "Done", is_complete=True)
