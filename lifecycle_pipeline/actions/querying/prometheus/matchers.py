"""Prometheus' label matchers, as a filter over the keys `metric` and `labels`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.agents.prometheus_labels import METRIC_LABEL, label_values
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

    def passes(self, values: pl.Series) -> pl.Series:
        """A label that a series lacks is empty. Like Prometheus, Arrow has RE2's expressions."""
        if self.comparison in (Comparison.EQUAL, Comparison.NOT_EQUAL):
            return (values == self.value) == (self.comparison == Comparison.EQUAL)
        try:
            found = pc.match_substring_regex(values.to_arrow(), f"^(?s:{self.value})$")
        except pa.ArrowInvalid:
            raise InputError(f"'{shown(self.value)}' is not a regular expression of RE2.") from None
        return pl.Series(found) == (self.comparison == Comparison.MATCHES)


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
            each.passes(pl.Series([""]))

    def matching(self, combinations: pl.DataFrame) -> pl.DataFrame:
        combinations = combinations.filter(self._metric_passes(combinations[self._metric.id]))
        for each in self._of_labels:
            if combinations.height:
                values = label_values(combinations[self._labels.id].cast(pl.String), each.label)
                combinations = combinations.filter(each.passes(values))
        return combinations

    def narrowed(self, segment: Segment, rows: Callable[[], RawRows]) -> RawRows | None:
        listed = segment.index.get(self._metric.id)
        if listed is not None and not self._metric_passes(pl.Series(listed, dtype=pl.String)).any():
            return None
        frame = (read := rows()).frame
        for key, value in self.known_values.items():
            frame = frame.filter(pl.col(key) == value)
        found, ids = frame.collect(), [key.id for key in self.keys]
        wanted = self.matching(found[ids].unique())
        return replace(read, frame=found.join(wanted, ids, "semi", nulls_equal=True).lazy()) if wanted.height else None

    def _metric_passes(self, metrics: pl.Series) -> pl.Series:
        names, passes = metrics.cast(pl.String).fill_null(""), pl.repeat(True, len(metrics), eager=True)
        for each in self._of_metric:
            passes &= each.passes(names)
        return passes
