"""The ways back, as jobs."""

import dagster as dg
import pydantic

from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.orchestration.blueprint import Blueprint
from lifecycle_pipeline.orchestration.use_cases import ConfirmConfig, DatasetConfig, beside, use_case_job
from lifecycle_pipeline.store.home import Store


class UndoConfig(DatasetConfig, ConfirmConfig):
    to: int | None = pydantic.Field(None, description="Undo this cycle and all later ones. Default: the last.")


def undo(store: Store, config: UndoConfig) -> object:
    """Brings back what the last cycle moved or deleted, in full detail, and deactivates the dataset."""
    from lifecycle_pipeline.actions.recovering.undo import undo

    return undo(store, config.dataset, to=config.to, yes=config.answer)


def cycles(store: Store, config: DatasetConfig) -> str:
    """Lists the cycles that moved rows in the run's log, with the numbers that undo takes."""
    from lifecycle_pipeline.actions.recovering.cycle_history import cycles

    lines = [
        f"{each}: "
        + (f"can be undone until {each.undo_until:%FT%TZ}" if each.undo_until else "undone" if each.undone else "final")
        for each in cycles(store, config.dataset)
    ]
    return "\n".join(lines) or f"No cycle of '{config.dataset}' has moved rows."


class BatchesConfig(DatasetConfig):
    last: int = pydantic.Field(50, description="How many of the newest to list.")


def batches(store: Store, config: BatchesConfig) -> str:
    """Lists a dataset's newest deliveries in the run's log, with the numbers that retract takes."""
    from lifecycle_pipeline.actions.recovering.batches import batches

    lines = [
        f"Batch {each.batch}: {counted(each.rows, 'row')} from {each.source}, at {each.collected_at:%Y-%m-%dT%H:%M:%SZ}"
        for each in batches(store, config.dataset, last=config.last)
    ]
    more = [f"These are the newest {config.last:,}. For more, raise 'last'."] * (len(lines) == config.last)
    return "\n".join([*more, *lines]) or f"'{config.dataset}' has no batches."


class RetractConfig(DatasetConfig, ConfirmConfig):
    batch: int = pydantic.Field(description="Its number, from the job 'batches'.")


def retract(store: Store, config: RetractConfig) -> object:
    """Takes back a batch whose rows are all still in collected, so that it can be collected again."""
    from lifecycle_pipeline.actions.recovering.retract import retract

    return retract(store, config.dataset, config.batch, yes=config.answer)


class BackupConfig(dg.Config):
    folder: str = pydantic.Field(description="A new or empty folder on the store's machine.")


def backup(store: Store, config: BackupConfig) -> object:
    """Copies the whole store as it is at one moment, while everything runs, and verifies the copy."""
    from lifecycle_pipeline.actions.recovering.backup import backup

    return backup(store, beside(store, config.folder))


class RestoreConfig(dg.Config):
    folder: str = pydantic.Field(description="What the job 'backup' wrote.")
    home: str = pydantic.Field(description="A new or empty folder for the restored store.")


def restore(store: Store, config: RestoreConfig) -> object:
    """Makes another store from a backup, and verifies it. This one is not touched."""
    from lifecycle_pipeline.actions.recovering.backup import restore

    return restore(beside(store, config.folder), beside(store, config.home))


class FreeSpaceConfig(ConfirmConfig):
    dataset: str | None = pydantic.Field(None, description="Default: all datasets.")


def free_space(store: Store, config: FreeSpaceConfig) -> object:
    """Gives back the space that the undo window holds. Earlier cycles can then no longer be undone."""
    from lifecycle_pipeline.actions.recovering.free_space import free_space

    return free_space(store, config.dataset, yes=config.answer)


class VerifyConfig(dg.Config):
    dataset: str | None = pydantic.Field(None, description="Default: all datasets.")


def verify(store: Store, config: VerifyConfig) -> str:
    """Checks that every accepted row is accounted for, and every file against the ledger. Fails naming any damage."""
    from lifecycle_pipeline.actions.recovering.verify import verify

    lines = [
        f"{each.dataset}: {counted(each.accepted, 'row')} accepted = {each.held:,} held + {each.deleted:,} deleted."
        for each in verify(store, config.dataset)
    ]
    return "\n".join(["No damage found.", *lines])


def build(blueprint: Blueprint) -> dg.Definitions:
    use_cases = (undo, cycles, batches, retract, backup, restore, verify, free_space)
    return dg.Definitions(jobs=[use_case_job(use_case, blueprint) for use_case in use_cases])
