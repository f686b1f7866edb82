"""All tiers of a dataset at one moment, for as long as a reader likes. It holds up no cycle and no collector."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lifecycle_pipeline.actions.crash_recovery import recover
from lifecycle_pipeline.actions.tables import conform_now, in_shape
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.database import Database, as_of, between, open_for_reading
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, inventory, last_commit, live_segments, segment_folder
from lifecycle_pipeline.store.locks import Lock


@dataclass(frozen=True)
class Snapshot:
    store: Store
    dataset: Dataset
    commit: int
    held: Mapping[str, Holding]
    segments: list[Segment]

    @property
    def folder(self) -> Path:
        return segment_folder(self.store, self.dataset)

    def rows_between(self, start: int = EARLIEST, end: int = LATEST) -> str:
        """The SQL condition for a table's rows at this moment."""
        return f"{as_of(self.commit)} AND {between(self.dataset.time, start, end)}"

    @contextmanager
    def database(self) -> Iterator[Database]:
        """Commits wait while this is open, so keep it short."""
        with open_for_reading(self.store, self.dataset) as database:
            if self.store.value("SELECT last_rewrite FROM datasets WHERE id = ?", self.dataset.id) > self.commit:
                raise RefusedError(f"The stored rows of '{self.dataset.name}' were rewritten meanwhile.", "Ask again.")
            yield database


@contextmanager
def snapshot(store: Store, name: str) -> Iterator[Snapshot]:
    recover(store, load_dataset(store, name), wait=False)
    with Lock(store, name, "reading").shared():
        while (taken := _take(store, name)) is None:
            conform_now(store, name)
        yield taken


def _take(store: Store, name: str) -> Snapshot | None:
    with store.transaction(read_only=True):
        dataset = load_dataset(store, name)
        if not in_shape(store, dataset):
            return None
        commit = last_commit(store, dataset)
        return Snapshot(store, dataset, commit, inventory(store, dataset), live_segments(store, dataset))
