"""Definitions and states in the catalog."""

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
from lifecycle_pipeline.store.files import sync_folder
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


def read_definitions(store: Store, *, only_dataset: str | None = None) -> Definitions:
    query = (
        "SELECT kind, name, body FROM definitions WHERE ?1 IS NULL OR kind != 'datasets' OR name = ?1 ORDER BY rowid"
    )
    return _parse_all(store.rows(query, only_dataset))


def _parse_all(rows: Iterable[Sequence[Any]]) -> Definitions:
    sections: dict[str, Any] = {kind: {} for kind in _MODELS}
    for kind, name, body in rows:
        sections[kind][name] = _parse(kind, name, body)
    return Definitions.model_construct(**sections)


def dataset_names(store: Store) -> list[str]:
    return [row["name"] for row in store.rows("SELECT name FROM definitions WHERE kind = 'datasets' ORDER BY name")]


def undefined_names(store: Store) -> list[str]:
    """Rows of `datasets` that are no dataset: unfinished archives, and those whose files are being removed."""
    undefined = "SELECT name FROM datasets EXCEPT SELECT name FROM definitions WHERE kind = 'datasets'"
    return [row["name"] for row in store.rows(undefined)]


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


def load_dataset(store: Store, name: str) -> Dataset:
    with store.transaction(read_only=True):
        definitions = read_definitions(store, only_dataset=name)
        if name not in definitions.datasets:
            raise NotFoundError(f"There is no dataset '{name}'.", suggest(name, dataset_names(store)))
        return resolve(store, definitions, name)


def resolve(store: Store, definitions: Definitions, name: str, renames: Mapping[str, str] = {}) -> Dataset:
    """The dataset as it is, or would be, under these definitions. `renames` gives former names by new ones."""
    definition = definitions.datasets[name]
    found = store.rows("SELECT id, field_numbers, newest_field, active FROM datasets WHERE name = ?", name)
    dataset_id, stored, newest, active = found[0] if found else (0, "{}", 0, False)
    known = json.loads(stored)
    renamed = {new: known.pop(former) for new, former in renames.items()}
    known |= renamed
    numbers = {}
    for field in definition.fields:
        numbers[field] = known.get(field) or (newest := newest + 1)
    views = {view_name: view for view_name, view in definitions.load_views.items() if name in view.datasets}
    return Dataset(dataset_id, name, definition, definitions.rules_of(definition), views, numbers, newest, bool(active))


def saving(kind: Kind, name: str, definition: Frozen) -> tuple[str, str, str, str]:
    """The statement that stores a definition, for `Store.execute` or `Commit.record`."""
    upsert = "INSERT INTO definitions VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body"
    return upsert, kind, name, definition.model_dump_json(exclude_defaults=True)


def save_definition(store: Store, kind: Kind, name: str, definition: Frozen) -> None:
    store.execute(*saving(kind, name, definition))


def save_dataset(store: Store, dataset: Dataset) -> int:
    """Stores the definition with its fields' ids, inside the caller's transaction. Returns the dataset's id."""
    save_definition(store, "datasets", dataset.name, dataset.definition)
    return save_ids(store, dataset)


def save_ids(store: Store, dataset: Dataset) -> int:
    if not dataset.id:
        _set_aside_leftovers(store, dataset.name)
    dataset_id = dataset.id or store.execute(
        "INSERT INTO datasets (name, author) VALUES (?, ?)", dataset.name, store.who
    )
    store.execute(
        "UPDATE datasets SET field_numbers = ?, newest_field = ? WHERE id = ?",
        *(json.dumps(dict(dataset.field_numbers)), dataset.newest_field, dataset_id),
    )
    return dataset_id


def _set_aside_leftovers(store: Store, name: str) -> None:
    """Files from before a catalog was lost are not the new dataset's, and clean-up must not take them either."""
    folder = store.folder_of(name)
    if folder.exists():
        folder.rename(folder.with_name(f"{name}.before-{store.now()}"))
        sync_folder(folder.parent)


def rule_errors(store: Store, dataset: Dataset) -> dict[int, str]:
    found = store.rows("SELECT rule, error FROM rule_states WHERE dataset = ? AND error NOT NULL", dataset.id)
    return {rule: error for rule, error in found if rule <= len(dataset.rules)}


def set_rule_error(store: Store, dataset: Dataset, rule: int, error: str | None) -> None:
    store.execute(
        "INSERT INTO rule_states (dataset, rule, error) VALUES (?, ?, ?) "
        "ON CONFLICT DO UPDATE SET error = excluded.error",
        *(dataset.id, rule, error),
    )


def rule_number(dataset: Dataset, rule: int | str) -> int:
    """Of a rule given as 1 or 'rule_1'."""
    numbers = {str(number): number for number in range(1, len(dataset.rules) + 1)}
    if (number := numbers.get(str(rule).removeprefix("rule_"))) is None:
        advice = f"Its rules are numbered 1 to {len(numbers)}." if numbers else "It has no strategy."
        raise NotFoundError(f"'{dataset.name}' has no rule '{rule}'.", advice)
    return number


def archives_of(store: Store, source: str) -> list[str]:
    """The archives made from any dataset of this name, unfinished ones included."""
    found = store.rows("SELECT name FROM archives JOIN datasets ON id = archive WHERE source = ? ORDER BY name", source)
    return [row["name"] for row in found]
