"""Telling a stopped source how to go on, and reading Kafka topics again from chosen offsets."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import get_args

from lifecycle_pipeline.actions.collecting.polling import collect_source
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.actions.collecting.source_control import chosen_sources
from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.sources import explained
from lifecycle_pipeline.model.errors import InputError, OutdatedError, RefusedError, suggest
from lifecycle_pipeline.model.offsets import OffsetReceipt
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.stops import Stop, TreatAs
from lifecycle_pipeline.sources.base import Delivery, Source
from lifecycle_pipeline.sources.kafka import KafkaSource, StartingOffsets, parse_offsets
from lifecycle_pipeline.sources.kafka_rebuilding import Checkpoint, rebuilt
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import collecting, current_dataset


@dataclass(frozen=True)
class _Choice:
    offsets: StartingOffsets | None
    treat_as: TreatAs | None
    after: str | None


def rebuild(
    store: Store,
    dataset: str,
    starting_offsets: str | Mapping[str, Mapping[str, int]] | None = None,
    *,
    source: str | None = None,
    treat_as: TreatAs | None = None,
    after: object = None,
    yes: Answer = False,
) -> list[Report]:
    """Sets a source's position, and collects from there.

    A stopped source takes the rows in doubt as `treat_as` says, or those after the row with the cursor `after`.
    Without either, Kafka is read from these offsets (default: the definition's), but for those that were collected.
    """
    resolved, choice = current_dataset(store, dataset), _checked(starting_offsets, treat_as, after)
    stops = _concerned(store, resolved, source, choice)
    checkpoints = [_checkpoint(store, resolved, each, stop, choice) for each, stop in stops]
    _check_known(choice.offsets, [key for each in checkpoints for key in each.partitions])
    lines = [f"This clears the checkpoint of '{dataset}'. Collected rows stay, and no offset is counted twice."]
    if any(stop for _, stop in stops) or any(each.restarts for each in checkpoints):
        lines = [f"This sets where '{dataset}' goes on. Collected rows stay; any that are taken again count twice."]
    lines += [f"    {line}" for each in checkpoints for line in each.lines]
    said = ([(each.key, stop) for each, stop in stops], [each.restarts for each in checkpoints])
    confirm(store, yes, "\n".join(lines), [resolved], "rebuild", choice, said)
    reports: list[Report] = []
    for (each, stop), checkpoint in zip(stops, checkpoints, strict=True):
        with collecting(store, dataset, source=each.key) as session:
            _store(store, resolved, each, stop, choice, checkpoint)
            if catalog.source_states.read(store, resolved, each.label).paused:
                store.notify(f"The source '{each.label}' is paused, and is read when it is resumed.")
            else:
                reports += collect_source(session, each)
    if any(report.refusal for report in reports):
        refused = BatchesRefusedError(reports)
        refused.changed = "The new checkpoint is stored, and collecting goes on from it."
        raise refused
    return reports


def _checked(starting_offsets: object, treat_as: TreatAs | None, after: object) -> _Choice:
    try:
        offsets = None if starting_offsets is None else parse_offsets(starting_offsets)
    except ValueError as error:
        raise InputError(f"The starting offsets cannot be read: {error}.") from None
    if treat_as not in (None, *get_args(TreatAs)):
        raise InputError(f"Rows cannot be treated as '{treat_as}'.", suggest(str(treat_as), get_args(TreatAs)))
    if after is not None and (treat_as or offsets):
        raise InputError("A cursor to go on after leaves nothing else to choose.", "Give it alone.")
    return _Choice(offsets, treat_as, None if after is None else str(after))


def _concerned(store: Store, dataset: Dataset, wanted: str | None, choice: _Choice) -> list[tuple[Source, Stop | None]]:
    sources = chosen_sources(store, dataset, wanted)
    stops = [(each, catalog.positions.stop_of(store, dataset, each.key)) for each in sources]
    stopped = [(each, stop) for each, stop in stops if stop]
    if choice.treat_as or choice.after is not None:
        if len(stopped) != 1:
            labels = ", ".join(f"'{each.label}'" for each, _ in stopped)
            problem = f"Several sources have stopped: {labels}." if stopped else "No such source has stopped."
            raise RefusedError(problem, "Name one." if stopped else "There is nothing to choose.")
        [(each, stop)] = stopped
        is_offered = stop.has_cursor if choice.after is not None else stop.may_be_same or choice.treat_as == "new"
        if not is_offered or (choice.offsets and not isinstance(each, KafkaSource)):
            raise RefusedError(f"That choice does not suit the source '{each.label}'. {stop.problem}", stop.advice)
        return [(each, stop)]
    if topics := [(each, stop) for each, stop in stops if isinstance(each, KafkaSource)]:
        return [*topics]
    if stopped:
        raise RefusedError(
            f"The source '{stopped[0][0].label}' needs a choice. {stopped[0][1].problem}", stopped[0][1].advice
        )
    raise RefusedError(f"'{dataset.name}' has no such Kafka source.", "Only those have offsets to start from.")


def _checkpoint(store: Store, dataset: Dataset, source: Source, stop: Stop | None, choice: _Choice) -> Checkpoint:
    # Clean-up moves offsets from the receipts to the position, so both are read at one moment.
    with store.transaction(read_only=True):
        position = catalog.positions.read(store, dataset, source.key)
        receipts = catalog.batches.content_hashes(store, dataset, OffsetReceipt.prefix(source.key))
    try:
        if isinstance(source, KafkaSource):
            return rebuilt(source, position, receipts, stop, choice.offsets, choice.treat_as)
        step: Position = {"treat_as": choice.treat_as, "after": choice.after}
        coming = source.deliveries({**position, **{key: value for key, value in step.items() if value is not None}})
        rows = sum(len(each.rows) for each in coming if isinstance(each, Delivery) and isinstance(each.rows, Sized))
    except Exception as error:
        raise explained(source, error) from None
    return Checkpoint(step, [f"{source.label}: {counted(rows, source.unit)} to take now, and all that come later"])


def _store(
    store: Store, dataset: Dataset, source: Source, stop: Stop | None, choice: _Choice, planned: Checkpoint
) -> None:
    # A collector may have taken more offsets since the plan was made.
    current = _checkpoint(store, dataset, source, stop, choice) if isinstance(source, KafkaSource) else planned
    with store.transaction():
        if (catalog.positions.stop_of(store, dataset, source.key), current.restarts) != (stop, planned.restarts):
            raise OutdatedError(f"The source '{source.label}' has changed since the plan was made.", "Try again.")
        catalog.positions.advance(store, dataset, source.key, current.step)
        catalog.positions.set_stop(store, dataset, source.key, source.kind, None)
        catalog.source_states.update(store, dataset, source.label, retry_at=None)
        catalog.log.add(store, dataset.id, f"Rebuilt the checkpoint of '{source.label}'. {'; '.join(current.lines)}.")


def _check_known(offsets: StartingOffsets | None, known: list[str]) -> None:
    for topic, numbers in offsets.items() if isinstance(offsets, dict) else ():
        for key in (f"{topic}/{number}" for number in numbers):
            if key not in known:
                raise InputError(f"The dataset reads no partition {key}.", f"It reads {', '.join(known[:20])}.")
