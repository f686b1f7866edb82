"""Collecting files, a frame, or whatever a dataset's sources have."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.polling import collect_sources
from lifecycle_pipeline.actions.collecting.receipts import check_overlap
from lifecycle_pipeline.actions.collecting.rejected import retrying
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.reading.frames import frame_hash
from lifecycle_pipeline.sources.base import Delivery
from lifecycle_pipeline.sources.named_files import delivered
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import collecting, pausing_lock_order

Files = str | Path | Iterable[str | Path] | pl.DataFrame | None


def collect(
    store: Store, dataset: str, files: Files = None, *, overlap: Overlap | None = None, dry_run: bool = False
) -> list[Report]:
    """Takes files, folders, patterns or a frame, and without any, what is new in the dataset's sources.

    Each file is one batch. If some are refused the others are still accepted, and then BatchesRefusedError is raised.
    `overlap` stands in for the dataset's `input.overlap`.
    """
    reports = list(collect_each(store, dataset, files, overlap=overlap, dry_run=dry_run))
    if any(report.refusal for report in reports):
        raise BatchesRefusedError(reports)
    return reports


@pausing_lock_order
def collect_each(
    store: Store, name: str, files: Files = None, *, overlap: Overlap | None = None, dry_run: bool = False
) -> Iterator[Report]:
    """Like `collect`, with each report as soon as its batch is on disk. A refusal is in its report."""
    check_overlap(overlap)
    if files is None:
        if not (dataset := load_dataset(store, name)).definition.sources:
            raise InputError(
                f"'{name}' has no sources.", "Name the files to collect, or add 'sources' to its definition."
            )
        yield from collect_sources(store, dataset, overlap=overlap, dry_run=dry_run)
        return
    repeats = []
    with collecting(store, name, dry_run=dry_run) as session:
        if isinstance(files, pl.DataFrame):
            yield from accept_all(
                session, [Delivery("frame", files, frame_hash(files))], overlap=overlap, is_judged=True
            )
            return
        patterns = [files] if isinstance(files, str | Path) else files
        for report in accept_all(session, [file for each in patterns for file in delivered(each)], overlap=overlap):
            repeats += [report.batch] if report.repeat else []
            yield report
    # Whoever names a file again after putting the definition right wants the rows that it had rejected.
    for batch in repeats:
        yield from (report for report in retrying(store, name, batch, overlap=overlap, dry_run=dry_run) if report.rows)
