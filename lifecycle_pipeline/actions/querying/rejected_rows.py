"""The rows that could not be read, without SQL."""

from collections.abc import Iterator

import polars as pl

from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.rejected import read_rejected
from lifecycle_pipeline.store.session import pausing_lock_order, reading

# Those of the table `rejected` in sql.
_COLUMNS: dict[str, pl.DataType] = {
    "batch": pl.Int64(),
    "source": pl.String(),
    "line": pl.Int64(),
    "reason": pl.String(),
    "text": pl.String(),
    "rejected_at": TIME,
}


@pausing_lock_order
def rejected_batches(store: Store, dataset: str, offset: int = 0) -> Iterator[pl.DataFrame]:
    """The newest batch first, in pieces, at least one. Files that lie wholly before `offset` are not read."""
    with reading(store, dataset, as_stored=True) as snapshot:
        yield pl.DataFrame(schema=_COLUMNS)
        for each in sorted(catalog.rejected_files.listed(store, snapshot.dataset), key=lambda each: -each.batch):
            if offset < each.rows:
                rows = read_rejected(store, snapshot.dataset, each.file).slice(offset)
                receipt = {"batch": pl.lit(each.batch), "source": pl.lit(each.source), "rejected_at": pl.lit(each.at)}
                yield rows.with_columns(**receipt).select(*_COLUMNS).cast(pl.Schema(_COLUMNS))
            offset = max(0, offset - each.rows)
