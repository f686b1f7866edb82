"""Collecting files, a frame, or whatever a dataset's sources have."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.polling import collect_sources
from lifecycle_pipeline.actions.collecting.rejected import retrying
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.frames import frame_hash
from lifecycle_pipeline.sources.base import Delivery, FileDelivery
from lifecycle_pipeline.sources.files import delivery_of, files_at, printable_path
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store

Files = str | Path | Iterable[str | Path] | pl.DataFrame | None
STANDARD_INPUT = "-"


def collect(store: Store, dataset: str, files: Files = None, *, dry_run: bool = False) -> list[Report]:
    """Takes files, folders, patterns or a frame, and without any, what is new in the dataset's sources.

    Each file is one batch. If some are refused the others are still accepted, and then BatchesRefusedError is raised.
    """
    reports = list(collecting(store, dataset, files, dry_run=dry_run))
    if any(report.refusal for report in reports):
        raise BatchesRefusedError(reports)
    return reports


def collecting(store: Store, name: str, files: Files = None, *, dry_run: bool = False) -> Iterator[Report]:
    """Like `collect`, with each report as soon as its batch is on disk. A refusal is in its report."""
    dataset = load_dataset(store, name)
    if isinstance(files, pl.DataFrame):
        return accept_all(store, dataset, [Delivery("frame", files, frame_hash(files))], dry_run=dry_run)
    if files is not None:
        patterns = [files] if isinstance(files, str | Path) else files
        reports = accept_all(store, dataset, [file for each in patterns for file in delivered(each)], dry_run=dry_run)
        return _with_rejected_of_repeats(store, dataset, reports, dry_run)
    if not dataset.definition.sources:
        raise InputError(f"'{name}' has no sources.", "Name the files to collect, or add 'sources' to its definition.")
    return collect_sources(store, dataset, dry_run=dry_run)


def _with_rejected_of_repeats(
    store: Store, dataset: Dataset, reports: Iterable[Report], dry_run: bool
) -> Iterator[Report]:
    """Whoever names a file again after putting the definition right wants the rows that it had rejected."""
    repeats = []
    for report in reports:
        repeats += [report.batch] if report.repeat else []
        yield report
    for batch in repeats:
        yield from (report for report in retrying(store, dataset, batch, dry_run=dry_run) if report.rows)


def delivered(pattern: str | Path) -> list[FileDelivery]:
    if pattern == STANDARD_INPUT:
        return [FileDelivery("standard input", lambda: open(sys.stdin.fileno(), "rb", closefd=False))]
    if pattern == "":  # which Path would take for the current folder
        raise InputError("A file's name is empty.", "If it comes from a variable, check that this is set.")
    try:
        paths = files_at(str(expanded(pattern)))
    except OSError as error:
        raise InputError(f"{pattern} cannot be read: {error.strerror}.", "Check the path.") from None
    if not paths:
        raise InputError(f"There is no file at {printable_path(str(pattern))}.", "Check the path.")
    return [delivery_of(path) for path in paths]
