"""How each source fares: paused, behind or failing."""

from dataclasses import dataclass, fields

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import log
from lifecycle_pipeline.store.catalog.writer import upsert
from lifecycle_pipeline.store.home import Store

_FIRST_WAIT = 10_000_000
_LONGEST_WAIT = 600_000_000


@dataclass(frozen=True)
class SourceState:
    paused: bool = False
    backlog: int | None = None
    caught_up_at: int | None = None
    failures: int = 0
    retry_at: int | None = None
    error: str | None = None
    error_at: int | None = None

    def is_backing_off(self, now: int) -> bool:
        # A clock that was set back must not prolong the wait.
        return self.retry_at is not None and now < self.retry_at <= now + _LONGEST_WAIT


def read(store: Store, dataset: Dataset, source: str) -> SourceState:
    names = ", ".join(field.name for field in fields(SourceState))
    found = store.rows(f"SELECT {names} FROM source_states WHERE dataset = ? AND source = ?", dataset.id, source)
    return SourceState(*found[0]) if found else SourceState()


def update(store: Store, dataset: Dataset, source: str, **values: int | str | None) -> None:
    upsert(store, "source_states", {"dataset": dataset.id, "source": source}, **values)


def note_failure(store: Store, dataset: Dataset, source: str, error: str) -> None:
    with store.transaction():
        state, now = read(store, dataset, source), store.now()
        retry_at = now + min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** min(state.failures, 20))
        update(store, dataset, source, failures=state.failures + 1, retry_at=retry_at, error=error, error_at=now)
        if not state.failures or error != state.error:
            log.add(store, dataset.id, f"The source '{source}' failed: {error}", "ERROR")


def note_caught_up(store: Store, dataset: Dataset, source: str) -> None:
    with store.transaction():
        if read(store, dataset, source).failures:
            log.add(store, dataset.id, f"The source '{source}' works again.")
        update(store, dataset, source, backlog=0, caught_up_at=store.now(), failures=0, retry_at=None)
