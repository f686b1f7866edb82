"""A file as `collect` would read it, with enough of its rows to judge keys and grains by."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, with_all_columns
from lifecycle_pipeline.model.input import MOST_FOOTER_ROWS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import NONE_REJECTED
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content
from lifecycle_pipeline.reading.conversion import Conversion, footer_among
from lifecycle_pipeline.reading.formats import reader_for

_CELLS = 8_000_000


@dataclass
class Trial:
    dataset: Dataset
    conversion: Conversion
    rows: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    first_rejected: pl.DataFrame = field(default_factory=lambda: NONE_REJECTED)
    footer_rows: int = 0
    # By field id, with times as instants: the first rows, and all rows of some times from all over the file.
    head: pl.DataFrame = field(default_factory=pl.DataFrame)
    whole_times: pl.DataFrame = field(default_factory=pl.DataFrame)


def tried(content: Content, dataset: Dataset) -> Trial:
    definition, columns = dataset.definition, list(dataset.columns.values())
    trial = Trial(dataset, Conversion(dataset, reader_for(content, Columns(definition.input, definition))))
    most, one_in, last, last_row = min(500_000, _CELLS // len(columns)), 1, NONE_REJECTED, 0
    time = pl.col(dataset.time.id)
    for typed in trial.conversion:
        trial.causes.update(dict(typed.rejected["cause"].value_counts().rows()))
        trial.first_rejected = pl.concat([trial.first_rejected, typed.rejected.sort("line")]).head(3)
        last = pl.concat([last, typed.rejected.sort("line")]).tail(MOST_FOOTER_ROWS + 1)
        if not typed.rows.height:
            continue
        trial.rows, last_row = trial.rows + typed.rows.height, typed.lines[-1]
        rows = with_all_columns(typed.rows, columns).select(column.id for column in columns)
        rows = rows.with_columns(instants(dataset.time).alias(dataset.time.id))
        trial.head = pl.concat([trial.head, rows]).head(most) if trial.head.height else rows.head(most)
        rows = rows.filter(time.hash(0) % one_in == 0)
        trial.whole_times = pl.concat([trial.whole_times, rows]) if trial.whole_times.height else rows
        while trial.whole_times.height > most:
            fewer = trial.whole_times.filter(time.hash(0) % (2 * one_in) == 0)
            trial.whole_times, one_in = (fewer, 2 * one_in) if fewer.height else (trial.whole_times.head(most), one_in)
    trial.footer_rows = min(MOST_FOOTER_ROWS, footer_among(last, last_row).height)
    return trial
