"""How far each source has got, and in `sources_read` which would repeat their rows without that, or are stopped."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import xxhash

from lifecycle_pipeline.model.offsets import RECEIPT_START, OffsetReceipt, Ranges, joined
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.store.catalog.writer import insert, upsert
from lifecycle_pipeline.store.home import Store


def _definition_hash(dataset: Dataset) -> str:
    return xxhash.xxh3_64_hexdigest(dataset.definition.model_dump_json(exclude_defaults=True).encode())


def read(store: Store, dataset: Dataset, source: str, *, retry_refused: bool = False) -> Position:
    """Without what was refused under another definition, or under any, so that the source offers it again."""
    entries = store.value(
        "SELECT json_group_object(key, json(value)) FROM positions "
        "WHERE dataset = ? AND source = ? AND coalesce(refused_under = ?, true)",
        *(dataset.id, source, "" if retry_refused else _definition_hash(dataset)),
    )
    return dict(json.loads(entries))


def advance(
    store: Store, dataset: Dataset, source: str, step: Position, *, batch: int | None = None, refusal: str | None = None
) -> None:
    """Sets the entries in `step`, and removes those that are None. With `batch`, they last as long as its receipt."""
    fate = {"batch": batch, "refused_under": _definition_hash(dataset) if refusal else None, "refusal": refusal}
    with store.transaction():
        for key, value in step.items():
            if value is None:
                store.execute("DELETE FROM positions WHERE (dataset, source, key) = (?, ?, ?)", dataset.id, source, key)
            else:
                entry = {"dataset": dataset.id, "source": source, "key": key, "value": json.dumps(value)}
                insert(store, "positions", "REPLACE", **entry, **fate)


def outlast(store: Store, batches: Sequence[int]) -> None:
    """Moves Kafka's offsets from receipts that are being pruned to their source's position, as joined ranges."""
    query = "SELECT dataset, content_hash FROM batches WHERE id IN (SELECT value FROM json_each(?))"
    ranges: defaultdict[tuple[int, str, str], Ranges] = defaultdict(list)
    for dataset, text in store.rows(f"{query} AND content_hash GLOB ?", json.dumps(list(batches)), f"{RECEIPT_START}*"):
        if receipt := OffsetReceipt.parse(text):
            ranges[dataset, receipt.source, receipt.outlasting_key].append([receipt.start, receipt.end])
    for (dataset, source, key), more in ranges.items():
        known = store.value(
            "SELECT value FROM positions WHERE (dataset, source, key) = (?, ?, ?)", dataset, source, key
        )
        value = json.dumps(joined([*json.loads(known or "[]"), *more]))
        insert(store, "positions", "REPLACE", dataset=dataset, source=source, key=key, value=value)


def refusals(store: Store, dataset: Dataset, source: str | None = None) -> dict[str, str]:
    """What the sources delivered in vain and will not offer again as things are, with the reason."""
    query = (
        "SELECT key, refusal FROM positions WHERE dataset = ? AND refused_under = ? AND source = coalesce(?, source)"
    )
    return store.mapping(query, dataset.id, _definition_hash(dataset), source)


def came_from_source(store: Store, batch: int) -> bool:
    return bool(store.value("SELECT 1 FROM positions WHERE batch = ? AND source != ''", batch))


def sources_read(store: Store, dataset: Dataset, kind: str) -> list[str]:
    has_position = "EXISTS (SELECT 1 FROM positions WHERE dataset = read.dataset AND source = read.source)"
    query = f"SELECT source FROM sources_read AS read WHERE dataset = ? AND kind = ? AND {has_position}"
    return store.column(query, dataset.id, kind)


def note_read(store: Store, dataset: Dataset, source: str, kind: str) -> None:
    insert(store, "sources_read", "IGNORE", dataset=dataset.id, source=source, kind=kind)


def stop_of(store: Store, dataset: Dataset, source: str) -> Stop | None:
    stored = store.value("SELECT stop FROM sources_read WHERE dataset = ? AND source = ?", dataset.id, source)
    return Stop(**json.loads(stored)) if stored else None


def set_stop(store: Store, dataset: Dataset, source: str, kind: str, stop: Stop | None) -> None:
    stored = json.dumps(asdict(stop)) if stop else None
    upsert(store, "sources_read", {"dataset": dataset.id, "source": source}, kind=kind, stop=stored)
