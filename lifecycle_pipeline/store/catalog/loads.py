"""What a load view's run did to each dataset, for taking it back."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from lifecycle_pipeline.model.history_state import HistoryState
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.histories import as_json
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store

_IS_REVERSIBLE = "(dataset, run) IN (SELECT dataset, run FROM reversible_loads)"


class Load(NamedTuple):
    dataset: str
    run: int
    commit: int
    is_reversible: bool
    earlier: dict[str, HistoryState]  # of each table that it loaded


class Counts(NamedTuple):
    """One dataset's part in a run's counts."""

    read: int = 0
    loaded: int = 0
    written: int = 0


def add(
    writer: Writer, dataset: Dataset, run: int, view: str, commit: int, until: int, earlier: Mapping[str, HistoryState]
) -> None:
    """It can be taken back while the dataset's final commit is at most `until`. Older spent ones are forgotten."""
    own = "dataset = ?1 AND view = ?2"
    spent = f"run NOT IN (SELECT run FROM reversible_loads WHERE {own})"
    writer.execute(
        f"DELETE FROM loads WHERE {own} AND run < (SELECT max(run) FROM loads WHERE {own} AND {spent})",
        dataset.id,
        view,
    )
    first_batch = max(1, min(state.first_pending_batch for state in earlier.values()))
    states = json.dumps({name: as_json().dump_python(state, mode="json") for name, state in earlier.items()})
    values = {"commit_id": commit, "reversible_until": until, "first_batch": first_batch, "earlier": states}
    insert(writer, "loads", dataset=dataset.id, run=run, view=view, **values)


def count_newest(writer: Writer, run: int, counts: Counts) -> None:
    writer.execute("UPDATE loads SET read = ?, loaded = ?, written = ? WHERE run = ? AND read IS NULL", *counts, run)


def counts(store: Store, dataset: Dataset, run: int) -> Counts | None:
    """None for a load of format 1, which did not record them."""
    found = store.rows("SELECT read, loaded, written FROM loads WHERE dataset = ? AND run = ?", dataset.id, run)
    return Counts() if not found else None if found[0][0] is None else Counts(*found[0])


def datasets_of(store: Store, run: int) -> list[str]:
    """Those whose history the run has changed."""
    return store.column("SELECT name FROM loads JOIN datasets ON id = dataset WHERE run = ? ORDER BY name", run)


def latest(store: Store, view: str) -> list[Load]:
    """Those of the view's latest run that loaded anything and still stands."""
    return _where(store, "view = ?1 AND run = (SELECT max(run) FROM loads WHERE view = ?1)", view)


def all_reversible(store: Store, dataset: Dataset) -> list[Load]:
    return _where(store, f"dataset = ? AND {_IS_REVERSIBLE}", dataset.id)


def _where(store: Store, condition: str, parameter: int | str) -> list[Load]:
    columns = f"name, run, commit_id, {_IS_REVERSIBLE}, earlier"
    found = store.rows(
        f"SELECT {columns} FROM loads JOIN datasets ON id = dataset WHERE {condition} ORDER BY name", parameter
    )
    return [
        Load(
            name,
            run,
            commit,
            bool(reversible),
            {table: as_json().validate_python(state) for table, state in json.loads(earlier).items()},
        )
        for name, run, commit, reversible, earlier in found
    ]


def make_irreversible(writer: Writer, dataset: Dataset, run: int) -> None:
    writer.execute("UPDATE loads SET reversible_until = -1 WHERE dataset = ? AND run = ?", dataset.id, run)


def reversible(store: Store, dataset: Dataset) -> dict[str, int]:
    """By view, the latest run that can still be taken back."""
    return store.mapping("SELECT view, max(run) FROM reversible_loads WHERE dataset = ? GROUP BY view", dataset.id)


def remove(writer: Writer, dataset: Dataset, run: int) -> None:
    writer.execute("DELETE FROM loads WHERE dataset = ? AND run = ?", dataset.id, run)


def remove_orphaned(writer: Writer) -> None:
    """Those whose run is forgotten, or whose history is gone."""
    gone = "(dataset, view) NOT IN (SELECT dataset, view FROM histories) OR run NOT IN (SELECT run FROM load_runs)"
    writer.execute(f"DELETE FROM loads WHERE {gone}")
