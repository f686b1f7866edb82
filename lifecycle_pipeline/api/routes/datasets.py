"""The status and the log of datasets."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from lifecycle_pipeline.actions.watching.logs import logs
from lifecycle_pipeline.actions.watching.status import DatasetStatus, State, TierStatus, status, status_of
from lifecycle_pipeline.api.access import Reader
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.store.catalog.log import Level

router = APIRouter(prefix="/datasets", tags=["Datasets"])


class Tier(BaseModel):
    tier: str
    rule: str | None
    state: State | None
    error: str | None
    rows: int
    bytes: int
    earliest: datetime | None
    latest: datetime | None


class Status(BaseModel):
    dataset: str
    state: State
    strategy: str | None
    accepted: int
    deleted: int
    rows: int
    bytes: int
    tags: tuple[str, ...]
    load_views: list[str]
    api_path: str
    tiers: list[Tier]


class Entry(BaseModel):
    at: datetime
    level: Level
    rule: int | None
    who: str
    message: str


@router.get("")
def list_datasets(store: Reader) -> list[Status]:
    """Every dataset, worst state first."""
    return [_status(each) for each in status(store)]


@router.get("/{dataset}/status")
def dataset_status(store: Reader, dataset: str) -> Status:
    """Its state, and what each tier holds."""
    return _status(status_of(store, dataset))


@router.get("/{dataset}/logs")
def dataset_logs(
    store: Reader,
    dataset: str,
    since: Annotated[str, Query(description="An age such as `7 days`, or a time.")] = "24 hours",
    level: Annotated[str, Query(description="`info`, `warning` or `error`: this level and worse.")] = "info",
    rule: Annotated[int | None, Query(description="Only this rule's entries.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000, description="The newest so many.")] = 1000,
) -> list[Entry]:
    """What was done, and by whom. Oldest first."""
    entries = logs(store, dataset, since=since, level=level, rule=rule, limit=limit)
    return [Entry.model_validate(vars(entry) | {"at": to_datetime(entry.at)}) for entry in entries]


def _status(found: DatasetStatus) -> Status:
    dataset = found.dataset
    figures = {name: getattr(found, name) for name in ("state", "accepted", "deleted", "rows", "bytes", "tags")}
    return Status(
        dataset=dataset.name,
        strategy=dataset.definition.strategy,
        load_views=list(dataset.views),
        api_path=found.api_path,
        tiers=[_tier(tier) for tier in found.tiers],
        **figures,
    )


def _tier(tier: TierStatus) -> Tier:
    held = tier.held
    earliest, latest = (None if instant is None else to_datetime(instant) for instant in (held.earliest, held.latest))
    return Tier(
        tier=tier.name,
        rule=None if tier.rule is None else str(tier.rule),
        state=tier.state,
        error=tier.error,
        rows=held.rows,
        bytes=held.bytes,
        earliest=earliest,
        latest=latest,
    )
