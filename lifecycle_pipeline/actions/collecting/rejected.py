"""Reading rejected rows again, after the definition has been put right."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import xxhash

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.files import declared_constants
from lifecycle_pipeline.actions.collecting.receipts import check_overlap
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.reading.rejected_rows import RejectedRowsReader
from lifecycle_pipeline.sources.base import Delivery
from lifecycle_pipeline.sources.partitions import partition_values
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.rejected_files import RejectedFile
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.rejected import read_rejected
from lifecycle_pipeline.store.session import Collecting, collecting, current_dataset


def collect_rejected(
    store: Store, dataset: str, *, overlap: Overlap | None = None, dry_run: bool = False
) -> list[Report]:
    """Rows that can now be read become new batches, and leave `rejected`. The others stay there."""
    reports = list(retrying(store, dataset, overlap=overlap, dry_run=dry_run))
    if any(report.refusal for report in reports):
        raise BatchesRefusedError(reports)
    return reports


def retrying(
    store: Store, name: str, batch: int | None = None, *, overlap: Overlap | None = None, dry_run: bool = False
) -> Iterator[Report]:
    """A report for each file of rejected rows, of all batches or of one."""
    check_overlap(overlap)
    for listed in catalog.rejected_files.listed(store, current_dataset(store, name), batch):
        with collecting(store, name, dry_run=True) as trial:
            report = _read_again(trial, listed, overlap)
        if report and (report.rows or report.skipped) and not dry_run:
            with collecting(store, name) as session:
                report = _read_again(session, listed, overlap)
        if report:
            yield replace(report, dry_run=dry_run)


def _read_again(session: Collecting, listed: RejectedFile, overlap: Overlap | None) -> Report | None:
    store, dataset = session.store, session.dataset
    with session.keeping_files():
        if not catalog.rejected_files.is_listed(store, listed.file):
            return None
        reader = RejectedRowsReader(read_rejected(store, dataset, listed.file), listed.header, dataset, overlap)
    reader.constants = declared_constants(partition_values(listed.source), dataset)
    content_hash = xxhash.xxh3_128_hexdigest(listed.file.encode())
    delivery = Delivery(f"rejected rows of {listed.source}", reader, content_hash, tolerant=True)
    # Exports that overlap may each have brought the same rejected row.
    is_judged = bool(catalog.batches.receipt(store, listed.batch).was_judged)
    filters = [_Replacing(store, listed.file)]
    [report] = accept_all(
        session, [delivery], filters=filters, overlap=overlap, is_judged=is_judged, rest_of=listed.batch
    )
    return report


@dataclass
class _Replacing(BatchFilter):
    """What is rejected once more stays with the batch that first brought it."""

    store: Store
    file: str
    can_wait = False

    def commit(self, batch: int) -> None:
        if not catalog.rejected_files.is_listed(self.store, self.file):
            raise RefusedError("The rejected rows changed while they were read.", "Collect them again.")
        catalog.rejected_files.succeed(self.store, self.file, batch)
