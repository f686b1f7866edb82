"""Which rejected rows an erasure means. They are only text, so in doubt they go."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lifecycle_pipeline.engine.erasing.selection import Selection
from lifecycle_pipeline.model.calendar import offset_at
from lifecycle_pipeline.model.dtypes import dtype_of
from lifecycle_pipeline.model.layout import Column

_ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?"


@dataclass(frozen=True)
class RejectedMatcher:
    selection: Selection
    where: str
    erased_keys: pl.DataFrame  # the combinations of the filter's keys that stored rows have

    def chosen(self, rows: pl.DataFrame, earliest: int | None, latest: int | None) -> pl.Series:
        """For each row of one batch, whose accepted rows span the times given."""
        selection = self.selection
        batch_in_range = earliest is None or latest is None or (earliest < selection.end and latest >= selection.start)
        text = rows.select(text=pl.concat_str("text", "reason", separator=" ", ignore_nulls=True)).with_row_index("row")
        verdicts = self._in_range(text).fill_null(batch_in_range)
        return verdicts & text["row"].is_in(self._passing(text).implode()) if selection.keys else verdicts

    def _in_range(self, text: pl.DataFrame) -> pl.Series:
        """Missing where the text has no time in ISO form."""
        selection, definition = self.selection, self.selection.dataset.definition
        zone, found = definition.input.timezone or definition.timezone, pl.element().str.replace(" ", "T")
        with_offset = found.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False).dt.epoch("us")
        local = found.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False).dt.epoch("us")
        walls = (edge + offset_at(zone, edge) for edge in (selection.start, selection.end))
        inside = pl.coalesce(
            with_offset.is_between(selection.start, selection.end, closed="left"),
            local.is_between(next(walls), next(walls), closed="left"),
        )
        verdicts = pl.col("text").str.extract_all(_ISO_TIME).list.eval(inside).list.drop_nulls()
        return text.select(pl.when(verdicts.list.len() > 0).then(verdicts.list.any())).to_series()

    def _passing(self, text: pl.DataFrame) -> pl.Series:
        """The rows that pass the filter if the values that they mention are taken as their keys."""
        readings = text.select("row")
        for key, values in self._vocabulary.items():
            mentioned = _words(pl.col("text")).str.extract_many(pl.lit(values["words"].implode()), overlapping=True)
            found = text.select("row", words=mentioned.list.unique()).explode("words").join(values, on="words")
            readings = readings.join(found.select("row", key.id).unique(), on="row", how="left")
        assert self.selection.where
        return self.selection.where.matching(readings)["row"]

    @cached_property
    def _vocabulary(self) -> dict[Column, pl.DataFrame]:
        """Each key's values that were erased or that the filter spells out, with the words that would show them."""
        spelled = [
            quoted.replace("''", "'") or number
            for quoted, number in re.findall(r"'((?:[^']|'')*)'|(-?\d+(?:\.\d+)?)", self.where)
        ]
        vocabulary = {}
        for key in self.selection.keys:
            named = pl.Series(key.id, spelled if key.type in ("text", "integer") else [], pl.String)
            values = (
                pl.concat([self.erased_keys[key.id], named.cast(dtype_of(key), strict=False)]).drop_nulls().unique()
            )
            plain = values.cast(pl.String)
            escaped = pl.Series([json.dumps(value) for value in plain], dtype=pl.String)
            spellings = pl.concat([values.to_frame().with_columns(words=each) for each in (plain, escaped)])
            vocabulary[key] = spellings.with_columns(_words(pl.col("words"))).unique()
        return vocabulary


def _words(text: pl.Expr) -> pl.Expr:
    """So that web-1 is found between any delimiters and quotes, and not in web-10."""
    return text.str.replace_all(r"^\W*|\W*$|\W+", " ")
