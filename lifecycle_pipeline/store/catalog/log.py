"""The log of what was done to each dataset, and by whom."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.writer import Writer, insert, store_of
from lifecycle_pipeline.store.home import Store

Level = Literal["INFO", "WARNING", "ERROR"]


@dataclass(frozen=True)
class LogEntry:
    at: int
    level: Level
    dataset: str | None
    rule: int | None
    who: str
    message: str

    def __str__(self) -> str:
        return f"{to_text(self.at)} {self.level} {self.dataset or '-'} ({self.who}): {self.message}"


class Wanted(NamedTuple):
    since: int
    levels: Sequence[Level]
    datasets: Sequence[Dataset] | None
    rule: int | None


def add(
    writer: Writer,
    dataset_id: int | None,
    message: str,
    level: Level = "INFO",
    rule: int | None = None,
    *,
    is_routine: bool = False,
) -> None:
    """A routine entry tells of a batch, a rule's run or a load, and is pruned when their rows are gone."""
    store = store_of(writer)
    entry = {"rule": rule, "level": level, "message": message, "is_routine": is_routine}
    insert(writer, "log", dataset=dataset_id, at=store.now(), who=store.who, **entry)


def last_id(store: Store) -> int:
    return int(store.value("SELECT coalesce(max(id), 0) FROM log"))


def prune(store: Store, dataset: Dataset, before: int) -> None:
    store.execute("DELETE FROM log WHERE dataset = ? AND at < ? AND is_routine", dataset.id, before)


def _select(store: Store, wanted: Wanted, ending: str, *parameters: int) -> Sequence[sqlite3.Row]:
    """Each entry's id, and then its fields. The parameters of `ending` are numbered from 4."""
    since, levels, datasets, rule = wanted
    of_datasets = "" if datasets is None else f"AND dataset IN ({', '.join(str(each.id) for each in datasets)})"
    return store.rows(
        "SELECT log.id, at, level, name, rule, who, message FROM log LEFT JOIN datasets ON datasets.id = dataset "
        "WHERE at >= ?1 AND level IN (SELECT value FROM json_each(?2)) AND (?3 IS NULL OR rule = ?3) "
        f"{of_datasets} {ending}",
        *(since, json.dumps(levels), rule, *parameters),
    )


def newest(store: Store, wanted: Wanted, limit: int, offset: int = 0) -> list[LogEntry]:
    """Newest first."""
    found = _select(store, wanted, "ORDER BY at DESC, log.id DESC LIMIT ?4 OFFSET ?5", limit, offset)
    return [LogEntry(*row[1:]) for row in found]


def in_pieces(store: Store, wanted: Wanted) -> Iterator[list[LogEntry]]:
    """All of them, oldest first."""
    ending, last = "AND (at > ?1 OR log.id > ?4) ORDER BY at, log.id LIMIT 10000", 0
    while found := _select(store, wanted, ending, last):
        yield [LogEntry(*row[1:]) for row in found]
        last, wanted = found[-1]["id"], wanted._replace(since=found[-1]["at"])


def name_dataset_in_entries(store: Store, name: str) -> None:
    """Before it is removed, as its entries outlast it."""
    own = "dataset = (SELECT id FROM datasets WHERE name = ?1)"
    store.execute(f"UPDATE log SET message = ?1 || ': ' || message WHERE {own}", name)
