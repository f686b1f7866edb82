"""How far each source has got."""

import json
from collections.abc import Mapping

import xxhash
from pydantic import JsonValue

from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.home import Store

# A value for each file, partition or table of a source.
Position = Mapping[str, JsonValue]


def _definition_hash(dataset: Dataset) -> str:
    return xxhash.xxh3_64_hexdigest(dataset.definition.model_dump_json(exclude_defaults=True).encode())


def read_position(store: Store, dataset: Dataset, source: str) -> Position:
    """Without what was refused under another definition, so that the source offers it again."""
    entries = store.value(
        "SELECT json_group_object(key, json(value)) FROM positions "
        "WHERE dataset = ? AND source = ? AND coalesce(refused_under = ?, true)",
        *(dataset.id, source, _definition_hash(dataset)),
    )
    position: Position = json.loads(entries)
    return position


def advance(
    store: Store, dataset: Dataset, source: str, step: Position, *, batch: int | None = None, refusal: str | None = None
) -> None:
    """Sets the entries in `step`, and removes those that are None. With `batch`, they last as long as its receipt."""
    refused_under = _definition_hash(dataset) if refusal else None
    with store.transaction():
        for key, value in step.items():
            if value is None:
                store.execute("DELETE FROM positions WHERE (dataset, source, key) = (?, ?, ?)", dataset.id, source, key)
            else:
                store.execute(
                    "INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?, ?, ?, ?)",
                    *(dataset.id, source, key, json.dumps(value), batch, refused_under, refusal),
                )


def refusals(store: Store, dataset: Dataset) -> dict[str, str]:
    """What the sources delivered in vain and will not offer again as things are, with the reason."""
    query = "SELECT key, refusal FROM positions WHERE dataset = ? AND refused_under = ?"
    return dict(map(tuple, store.rows(query, dataset.id, _definition_hash(dataset))))
