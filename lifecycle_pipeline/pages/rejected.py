"""The page `rejected`: the rows that could not be read, and why."""

from collections.abc import Iterator
from urllib.parse import urlencode

import polars as pl

from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.actions.querying.rejected_rows import rejected_batches
from lifecycle_pipeline.pages.tables import page_of
from lifecycle_pipeline.pages.visit import PAGING, Visit
from lifecycle_pipeline.store import catalog

OPTIONS = PAGING


def rows(visit: Visit) -> Iterator[pl.DataFrame]:
    return rows_from(rejected_batches(visit.store, visit.dataset.name, visit.offset), limit=visit.download_rows)


def show(visit: Visit) -> None:
    pieces = rows_from(rejected_batches(visit.store, visit.dataset.name, visit.offset), limit=visit.page_rows + 1)
    shown = (piece.select(pl.col("rejected_at").alias("time"), pl.exclude("rejected_at")) for piece in pieces)
    visit.shown["table"] = page_of(visit, shown, plain=("batch", "line"), to_the_second=True)
    config = urlencode({"config": f'dataset: "{visit.dataset.name}"\nrejected: true'})
    visit.shown["retry"] = f"/locations/lifecycle/jobs/collect/playground/setup?{config}"
    visit.shown["total"] = sum(each.rows for each in catalog.rejected_files.listed(visit.store, visit.dataset))
