"""Copying a store at one moment while everything runs, and bringing such a copy back."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lifecycle_pipeline.actions.recovering.verify import Verdict, raise_damage, verdicts
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.disk import if_writable
from lifecycle_pipeline.store.home import Store, default_home
from lifecycle_pipeline.store.maintenance.copying import copy_backup, copy_store


@dataclass(frozen=True)
class Copied:
    source: Path
    target: Path
    datasets: tuple[Verdict, ...]

    def __str__(self) -> str:
        return (
            f"Copied {self.source} to {self.target}, and verified the copy. Datasets: {len(self.datasets):,}. "
            f"Accepted rows held: {sum(each.held for each in self.datasets):,}."
        )


def backup(store: Store, to: str | Path) -> Copied:
    """Copies definitions, rows, undo files, log and users into a new or empty folder. Dagster's runs stay behind."""
    target = expanded(to).resolve()
    copied = _copied(store.home, target, copy_store(store, target, partial(_verdicts, store.home)))
    with if_writable():
        catalog.log.add(store, None, f"Backed up to {target}.")
    return copied


def restore(backup: str | Path, home: str | Path | None = None) -> Copied:
    """Makes a store from a backup, in a new or empty folder (default: $LIFECYCLE_HOME). The backup is only read."""
    source, target = expanded(backup).resolve(), expanded(home or default_home()).resolve()
    return _copied(source, target, copy_backup(source, target, partial(_verdicts, source)))


def _verdicts(source: Path, copy: Store) -> list[Verdict]:
    """They name the files that the damaged ones were copied from."""
    found = verdicts(copy)
    return [
        replace(each, damage=tuple(text.replace(str(copy.home), str(source)) for text in each.damage)) for each in found
    ]


def _copied(source: Path, target: Path, found: list[Verdict]) -> Copied:
    # A copy with one bad file is still worth far more than none.
    raise_damage(found, changed=f"All the rest was copied to {target}.")
    return Copied(source, target, tuple(found))
