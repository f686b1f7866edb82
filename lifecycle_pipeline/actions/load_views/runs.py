"""The life of a load view's run: STARTING, STARTED once it has its turn, then STOPPED or ERROR."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from lifecycle_pipeline.model.errors import LifecycleError, RefusedError
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_runs import (
    DONE,
    RunKind,
    end_dead_run,
    end_run,
    forget_old_runs,
    life_sign,
    log_run,
    run_numbered,
    runs_under_way,
    runs_where,
)
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.log import Level


class StoppedError(Exception):
    """Someone has asked the run to stop."""


@dataclass(frozen=True)
class Running:
    store: Store
    id: int
    view: str

    def check(self) -> None:
        """Called wherever the run can end with nothing half done."""
        if self.store.value("SELECT state FROM load_runs WHERE run = ?", self.id) != "STARTED":
            raise StoppedError

    def task(self, text: str) -> None:
        self.check()
        self.store.execute("UPDATE load_runs SET task = ? WHERE run = ?", text, self.id)

    def log(self, message: str, level: Level = "INFO") -> None:
        log_run(self.store, self.id, message, level)
        self.store.notify(message)


@contextmanager
def starting(
    store: Store, view: str, kind: RunKind, load_range: str, parameters: Mapping[str, str], *, alone: bool = False
) -> Iterator[int]:
    """A new run, which counts as alive inside the block. With `alone` it is refused while another is under way."""
    runs_under_way(store)
    with life_sign(store, view).shared():
        with store.transaction():
            if alone and (others := runs_where(store, "ended IS NULL")):
                problem = f"The load view '{others[-1].view}' is {others[-1].state}, and only one runs at a time."
                raise RefusedError(problem, "Start again when it has ended.")
            run = store.execute(
                "INSERT INTO load_runs (view, kind, range, parameters, who, at, task) VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(view, kind, load_range, json.dumps(dict(parameters)), store.who, store.now(), "Waiting for its turn"),
            )
            forget_old_runs(store, view)
        yield run


@contextmanager
def taking_turn(store: Store, run: int) -> Iterator[Running | None]:
    """Waits until no other view runs, and records how the block ends. None if the run was stopped meanwhile."""
    asked = run_numbered(store, run)
    try:
        with life_sign(store, asked.view).shared(), Lock(store, "store", "load").exclusive(f"load view '{asked.view}'"):
            for dead in runs_where(store, "ended IS NULL AND state != 'STARTING'"):
                end_dead_run(store, dead.run)
            begin = "UPDATE load_runs SET state = 'STARTED' WHERE run = ? AND state = 'STARTING' RETURNING 1"
            with _recording_the_end(store, run):
                if running := Running(store, run, asked.view) if store.value(begin, run) else None:
                    given = "".join(f", {name} = {value!r}" for name, value in asked.parameters.items())
                    log_run(store, run, f"{asked.who} started a {asked.kind} of {asked.range}{given}.")
                yield running
    finally:
        end_run(store, run, "STOPPED", "Interrupted before it began")


@contextmanager
def _recording_the_end(store: Store, run: int) -> Iterator[None]:
    try:
        yield
    except StoppedError:
        end_run(store, run, "STOPPED", "Stopped")
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt | SystemExit) or "Interrupted" in type(error).__name__:
            end_run(store, run, "STOPPED", "Interrupted")
        else:
            reason = error.problem if isinstance(error, LifecycleError) else f"{type(error).__name__}: {error}"
            end_run(store, run, "ERROR", f"Failed: {reason}")
        raise
    else:
        end_run(store, run, "STOPPED", DONE)
