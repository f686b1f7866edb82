"""Checking that the files hold what the ledger says, and that every accepted row is accounted for."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import assert_never

from lifecycle_pipeline.engine.histories.recount import history_damage
from lifecycle_pipeline.model.errors import DamageError, OutdatedError
from lifecycle_pipeline.model.resolved import is_history
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.maintenance import damage
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.places import Place
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot


@dataclass(frozen=True)
class Verdict:
    dataset: str
    accepted: int
    held: int  # the accepted rows that all tiers stand for
    deleted: int
    segments: int
    damage: tuple[str, ...]


def verify(store: Store, dataset: str | None = None) -> list[Verdict]:
    """Reads every file of one dataset or of all. Raises DamageError, naming all the damage that it finds."""
    found = verdicts(store, dataset)
    raise_damage(found)
    return found


def raise_damage(found: list[Verdict], changed: str = "Nothing was changed.") -> None:
    if lines := [f"    {each.dataset}: {problem}" for each in found for problem in each.damage]:
        advice = "Where no cure is named, put the damaged file back from a backup, or restore the whole store."
        raise DamageError("\n".join(["The store is damaged.", *lines]), advice, changed=changed)


def verdicts(store: Store, dataset: str | None = None) -> list[Verdict]:
    damage.check_catalog(store)
    return [_verdict(store, name) for name in (catalog.definitions.names(store) if dataset is None else [dataset])]


def _verdict(store: Store, name: str) -> Verdict:
    while True:
        with suppress(OutdatedError), reading(store, name, as_stored=True) as snapshot:
            dataset, found = snapshot.dataset, list[str]()
            for place in Place:
                found += (
                    each for each in _damage_in(place, snapshot, is_sound=not found) if each and each not in found
                )
            with store.transaction(read_only=True):
                held = sum(
                    each.raw_rows
                    for tier, each in catalog.tables.inventory(store, dataset).items()
                    if not is_history(tier)
                )
                accepted, deleted = (
                    catalog.datasets.state(store, dataset).accepted,
                    catalog.deletions.total(store, dataset),
                )
            if accepted != held + deleted:
                found.append(f"{accepted:,} rows were accepted, but {held:,} are held and {deleted:,} were deleted.")
            return Verdict(name, accepted, held, deleted, len(snapshot.listed_segments), tuple(found))


def _damage_in(place: Place, snapshot: Snapshot, *, is_sound: bool) -> Iterable[str | None]:
    """Histories are counted again from the tiers only if those are sound."""
    store, dataset = snapshot.store, snapshot.dataset
    match place:
        case Place.COLLECTED | Place.UNDO_FILES:
            segments = [each for each in snapshot.listed_segments if bool(each.live_rows) == (place is Place.COLLECTED)]
            return in_parallel(partial(damage.in_segment, dataset), segments)
        case Place.CHILDREN:
            return damage.in_tables(store, dataset, histories=False)
        case Place.HISTORIES:
            found = damage.in_tables(store, dataset, histories=True) if snapshot.histories else []
            return (
                found
                if found or not (is_sound and catalog.tables.are_in_shape(store, dataset))
                else history_damage(snapshot)
            )
        case Place.KEPT:
            return in_parallel(partial(damage.in_segment, dataset), [each.segment for each in snapshot.kept_files])
        case Place.EXPORTED:
            return ()  # their owners may move them, or let them expire
        case Place.REJECTED:
            return damage.in_rejected(store, dataset)
        case Place.PUBLISHED:
            return ()  # publishing again mends them
    assert_never(place)
