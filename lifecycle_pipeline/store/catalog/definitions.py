"""Definitions. They are stored with their defaults spelled out, so that a later default changes none."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.definitions import SINGULAR, Definitions, Kind, Tag
from lifecycle_pipeline.model.errors import DamageError, NotFoundError, suggest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.strategy import Rule, Strategy
from lifecycle_pipeline.store.catalog import datasets
from lifecycle_pipeline.store.catalog.datasets import Ids
from lifecycle_pipeline.store.catalog.writer import Writer, upsert
from lifecycle_pipeline.store.home import Store

_MODELS: dict[Kind, type[Frozen]] = {
    "tags": Tag,
    "rules": Rule,
    "strategies": Strategy,
    "datasets": DatasetDefinition,
    "load_views": LoadView,
}


@lru_cache(maxsize=2048)
def _parse(kind: Kind, name: str, body: str) -> Frozen:
    try:
        return _MODELS[kind].model_validate_json(body)
    except ValidationError as error:
        problem = f"The stored definition of {SINGULAR[kind]} '{name}' cannot be read: {error.errors()[0]['msg']}."
        raise DamageError(problem, "Restore the store from a backup.") from None


def _parse_all(rows: Iterable[Sequence[Any]]) -> Definitions:
    sections: dict[str, Any] = {kind: {} for kind in _MODELS}
    for kind, name, body in rows:
        sections[kind][name] = _parse(kind, name, body)
    return Definitions.model_construct(**sections)


def read(store: Store, *, only_dataset: str | None = None) -> Definitions:
    return _parse_all(_stored(store, only_dataset))


def _stored(store: Store, only_dataset: str | None) -> tuple[tuple[str, ...], ...]:
    chosen = "?1 IS NULL OR kind != 'datasets' OR name = ?1"
    query = f"SELECT kind, name, body FROM definitions WHERE {chosen} ORDER BY rowid"
    return tuple(map(tuple, store.rows(query, only_dataset)))


def names(store: Store, kind: Kind = "datasets") -> list[str]:
    return store.column("SELECT name FROM definitions WHERE kind = ? ORDER BY name", kind)


def fingerprint(store: Store) -> str:
    rows = store.rows("SELECT kind, name, body FROM definitions ORDER BY kind, name")
    return hashlib.sha256(repr([tuple(row) for row in rows]).encode()).hexdigest()


def load_datasets(store: Store) -> list[Dataset]:
    """All that can be read, by name, from one reading of the catalog."""
    with store.transaction(read_only=True):
        unreadable = unreadable_datasets(store)
        rows = store.rows("SELECT kind, name, body FROM definitions ORDER BY rowid")
        definitions = _parse_all(row for row in rows if row["kind"] != "datasets" or row["name"] not in unreadable)
        return [resolve(store, definitions, name) for name in sorted(definitions.datasets)]


def unreadable_datasets(store: Store) -> dict[str, str]:
    """What is wrong with each."""
    problems = {}
    for row in store.rows("SELECT kind, name, body FROM definitions WHERE kind = 'datasets' ORDER BY name"):
        try:
            _parse(*row)
        except DamageError as error:
            problems[row["name"]] = error.problem
    return problems


def check_exists(store: Store, name: str) -> None:
    if not store.value("SELECT 1 FROM definitions WHERE kind = 'datasets' AND name = ?", name):
        raise NotFoundError(f"There is no dataset '{name}'.", suggest(name, names(store)))


def load_dataset(store: Store, name: str) -> Dataset:
    with store.transaction(read_only=True):
        check_exists(store, name)
        return _loaded(name, _stored(store, name), datasets.ids_of(store, name))


@lru_cache(maxsize=256)
def _loaded(name: str, stored: tuple[tuple[str, ...], ...], ids: Ids) -> Dataset:
    """Each batch loads its dataset several times, and would work out its layouts as often."""
    return _resolved(_parse_all(stored), name, ids, {})


def views(store: Store) -> dict[str, LoadView]:
    return read(store, only_dataset="").load_views


def view_named(store: Store, name: str) -> LoadView:
    if name not in (known := views(store)):
        raise NotFoundError(f"There is no load view '{name}'.", suggest(name, known))
    return known[name]


def resolve(store: Store, definitions: Definitions, name: str, renames: Mapping[str, str] = {}) -> Dataset:
    """The dataset as it is, or would be, under these definitions. `renames` gives former names by new ones."""
    return _resolved(definitions, name, datasets.ids_of(store, name), renames)


def _resolved(definitions: Definitions, name: str, ids: Ids, renames: Mapping[str, str]) -> Dataset:
    definition, known, newest = definitions.datasets[name], json.loads(ids.field_numbers), ids.newest_field
    renamed = {new: known.pop(former) for new, former in renames.items()}
    known |= renamed
    numbers = {}
    for field in definition.fields:
        numbers[field] = known.get(field) or (newest := newest + 1)
    loading = {view_name: view for view_name, view in definitions.load_views.items() if name in view.datasets}
    rules = definitions.rules_of(definition)
    return Dataset(ids.dataset, name, definition, rules, loading, numbers, newest, bool(ids.active))


def save(writer: Writer, kind: Kind, name: str, definition: Frozen) -> None:
    upsert(writer, "definitions", {"kind": kind, "name": name}, body=definition.model_dump_json(exclude_none=True))


def save_dataset(store: Store, dataset: Dataset) -> int:
    """Stores the definition with its fields' ids, inside the caller's transaction. Returns the dataset's id."""
    save(store, "datasets", dataset.name, dataset.definition)
    return datasets.save_ids(store, dataset)


def remove(store: Store, kind: Kind, name: str) -> None:
    store.execute("DELETE FROM definitions WHERE kind = ? AND name = ?", kind, name)


def remove_rules(writer: Writer, dataset: Dataset) -> None:
    """Key by key, because other keys may change before a killed process's commit is replayed."""
    without_rules = "json_remove(body, '$.strategy', '$.retention')"
    writer.execute(f"UPDATE definitions SET body = {without_rules} WHERE kind = 'datasets' AND name = ?", dataset.name)
