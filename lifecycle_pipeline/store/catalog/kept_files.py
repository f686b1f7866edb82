"""The files of kept rows in the store."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from typing import NamedTuple

from lifecycle_pipeline.model.instants import LATEST
from lifecycle_pipeline.model.inventory import Holding
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog import exports
from lifecycle_pipeline.store.catalog.segments import Segment, SegmentFile
from lifecycle_pipeline.store.catalog.writer import Writer, insert
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import kept_folder

_OF_FILE = [field.name for field in fields(SegmentFile)]


class Keeping(NamedTuple):
    """Why a file is kept. The schema explains each."""

    name: str
    commit: int
    copied_to: tuple[str, ...]


class KeptFile(NamedTuple):
    keeping: Keeping
    segment: Segment  # all of its rows are live, and they belong to no batch
    expires_from: int


def listed(
    store: Store, dataset: Dataset, name: str | None = None, expiring_before: int = LATEST + 1
) -> list[KeptFile]:
    """Oldest first."""
    query = "SELECT * FROM kept_files WHERE dataset = ? AND name = coalesce(?, name) AND expires_from < ?"
    folder = kept_folder(store, dataset)
    return [
        KeptFile(
            Keeping(row["name"], row["commit_id"], tuple(json.loads(row["copied_to"]))),
            Segment(
                **{column: row[column] for column in _OF_FILE},
                id=0,
                first_batch=0,
                last_batch=0,
                trimmed_at=None,
                folder=folder,
                live_from=row["earliest"],
                live_rows=row["rows"],
            ),
            row["expires_from"],
        )
        for row in store.rows(f"{query} ORDER BY earliest, file", dataset.id, name, expiring_before)
    ]


def holdings(store: Store, dataset: Dataset) -> dict[str, Holding]:
    """By the names of the entries that have rows."""
    totals = "sum(rows), sum(rows), sum(bytes), min(earliest), max(latest)"
    found = store.rows(f"SELECT name, {totals} FROM kept_files WHERE dataset = ? GROUP BY name", dataset.id)
    return {name: Holding(*held) for name, *held in found}


def by_entry(store: Store, dataset: Dataset) -> dict[str, Holding]:
    """What each entry has, in the store or where it exports to."""
    if not (entries := dataset.definition.keep_raw):
        return {}
    stored, exported = holdings(store, dataset), exports.holdings(store, dataset)
    return {name: (exported if entry.to else stored).get(name, Holding()) for name, entry in entries.items()}


def add(writer: Writer, dataset: Dataset, keeping: Keeping, file: SegmentFile, expires_from: int | None = None) -> None:
    own = {"name": keeping.name, "commit_id": keeping.commit, "copied_to": json.dumps(keeping.copied_to)}
    own["expires_from"] = file.earliest if expires_from is None else expires_from
    insert(writer, "kept_files", dataset=dataset.id, **own, **{column: getattr(file, column) for column in _OF_FILE})


def remove(writer: Writer, files: Iterable[KeptFile]) -> None:
    if names := [each.segment.file for each in files]:
        writer.execute("DELETE FROM kept_files WHERE file IN (SELECT value FROM json_each(?))", json.dumps(names))


def take_back(writer: Writer, dataset: Dataset, commits: Sequence[int]) -> None:
    chosen = "dataset = ? AND commit_id IN (SELECT value FROM json_each(?))"
    writer.execute(f"DELETE FROM kept_files WHERE {chosen}", dataset.id, json.dumps(commits))


def keep_only_holds(store: Store, dataset: Dataset, unchanged: Collection[str]) -> None:
    """No other hold is known to have copies any more, and none is known to spare rows."""
    copies = "SELECT json_group_array(value) FROM json_each(copied_to) WHERE value IN (SELECT value FROM json_each(?))"
    store.execute(
        f"UPDATE kept_files SET expires_from = earliest, copied_to = ({copies}) WHERE dataset = ?",
        *(json.dumps(list(unchanged)), dataset.id),
    )
