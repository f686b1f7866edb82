"""Prometheus' label matchers, as a filter over the keys `metric` and `labels`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.agents.prometheus_labels import METRIC_LABEL, labels_in
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.tables.row_filter import RowFilter


class Comparison(IntEnum):
    EQUAL = 0
    NOT_EQUAL = 1
    MATCHES = 2
    DOES_NOT_MATCH = 3


class Matcher(NamedTuple):
    comparison: int
    label: str
    value: str

    def passes(self, values: Sequence[str]) -> NDArray[np.bool_]:
        """A label that a series lacks is empty. Like Prometheus, Arrow has RE2's expressions."""
        texts = pl.Series(values, dtype=pl.String)
        if self.comparison in (Comparison.EQUAL, Comparison.NOT_EQUAL):
            found = texts == self.value
        else:
            try:
                found = pl.Series(pc.match_substring_regex(texts.to_arrow(), f"^(?s:{self.value})$"))
            except pa.ArrowInvalid:
                raise InputError(f"'{shown(self.value)}' is not a regular expression of RE2.") from None
        return np.asarray(found.to_numpy() == (self.comparison in (Comparison.EQUAL, Comparison.MATCHES)))


class SeriesFilter(RowFilter):
    def __init__(self, dataset: Dataset, matchers: Sequence[Matcher]) -> None:
        self._metric, self._labels = dataset.columns["metric"], dataset.columns["labels"]
        self._of_metric = [each for each in matchers if each.label == METRIC_LABEL]
        self._of_labels = [each for each in matchers if each.label != METRIC_LABEL]
        self.keys = [self._metric, self._labels]
        if named := [each.value for each in self._of_metric if each.comparison == Comparison.EQUAL and each.value]:
            self.known_values = {self._metric.id: named[0]}
        for each in matchers:
            if each.comparison not in list(Comparison):
                raise InputError(f"{each.comparison} is no type of label matcher.")
            each.passes([""])

    def matching(self, combinations: pl.DataFrame) -> pl.DataFrame:
        combinations = combinations.filter(self._metric_passes(combinations[self._metric.id].to_list()))
        labels = [labels_in(text or "") for text in combinations[self._labels.id]] if self._of_labels else []
        passing = [each.passes([own.get(each.label, "") for own in labels]) for each in self._of_labels]
        return combinations.filter(np.logical_and.reduce(passing)) if labels else combinations

    def narrowed(self, segment: Segment, rows: Callable[[], RawRows]) -> RawRows | None:
        listed = segment.index.get(self._metric.id)
        if listed is not None and not self._metric_passes(listed).any():
            return None
        frame = (read := rows()).frame
        for key, value in self.known_values.items():
            frame = frame.filter(pl.col(key) == value)
        found, ids = frame.collect(engine="in-memory"), [key.id for key in self.keys]
        wanted = self.matching(found[ids].unique())
        return replace(read, frame=found.join(wanted, ids, "semi", nulls_equal=True).lazy()) if wanted.height else None

    def _metric_passes(self, metrics: Sequence[str | None]) -> NDArray[np.bool_]:
        names, passing = [name or "" for name in metrics], np.ones(len(metrics), bool)
        for each in self._of_metric:
            passing &= each.passes(names)
        return passing
