"""The vertical layout: one column names a row's metric, and another holds its value.

Each sample stays a row, with a value in its metric's field alone. So no result depends on how samples were batched.
"""

import polars as pl

from lifecycle_pipeline.reading.cells import blanked
from lifecycle_pipeline.reading.columns import Columns, Match, folded
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.limits import check_columns


class Samples:
    def __init__(self, cells: pl.DataFrame, match: Match, columns: Columns) -> None:
        assert match.vertical
        metric, value = match.vertical
        self._names, self._values = as_text(cells[metric]).str.strip_chars().fill_null(""), cells[value].alias("cell")
        free = {field: own for field, own in columns.sources.items() if own and field not in match.fields}
        fields = {folded(spelling): field for field, sources in free.items() for spelling in (field, sources[0])}
        known = {name: fields[folded(name)] for name in self._names.unique() if folded(name) in fields}
        self._fields = self._names.replace_strict(known, default=None, return_dtype=pl.String)
        self.unsupported = self._fields.is_null()

    def by_field(self) -> dict[str, pl.Series]:
        return self._spread(self._fields)

    def unsupported_columns(self) -> pl.DataFrame:
        return pl.DataFrame(self._spread(blanked(self._names, ~self.unsupported | (self._names == ""))))

    def causes(self) -> pl.Series:
        return "unsupported metric " + self._names.filter(self.unsupported).str.head(60).replace("", "(none)")

    def _spread(self, names: pl.Series) -> dict[str, pl.Series]:
        present = names.unique().drop_nulls().sort()
        check_columns(len(present))
        return {name: blanked(self._values, names.ne_missing(name)) for name in present}
