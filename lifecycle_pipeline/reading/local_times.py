"""Local clock readings to instants."""

from collections.abc import Callable, Iterator
from datetime import timezone

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.field import GROUPBY, TIME_TYPES
from lifecycle_pipeline.model.instants import MICROSECOND, zone_named
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.reading.cells import Parsed, lost
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.settling import Cells, Survey
from lifecycle_pipeline.reading.times import Readings


class LocalTimes:
    """For one batch. Without a survey, the order of its rows says nothing."""

    def __init__(
        self, definition: DatasetDefinition, read: Callable[[str, Cells], Readings], survey: Survey | None
    ) -> None:
        self._definition = definition
        self._read = read
        self._survey = survey
        self._second_pass: dict[str, pl.Series] = {}
        self.were_seen = False

    def instants(self, name: str, cells: Cells) -> Parsed:
        readings, zone = self._read(name, cells), self._definition.input.timezone
        if readings.local is False or (local := readings.only_local()).null_count() == len(local):
            return readings.values, readings.faults
        self.were_seen = True
        if (zone or self._definition.timezone) == "UTC":
            return readings.values, readings.faults
        if zone is None:
            problem = f"The times in {name} are ambiguous: they have no offset, and may be UTC or local."
            choices = [f"input.timezone={self._definition.timezone}", "input.timezone=UTC"]
            raise cells.ambiguous(name, local.is_not_null(), problem, choices)
        placed = self._place(name, cells, local, zone)
        skipped = lost(local, placed, f"does not exist in {zone}, whose clocks skip that time")
        values = placed if readings.local is True else placed.zip_with(local.is_not_null(), readings.values)
        return values, readings.faults + skipped

    def _place(self, name: str, cells: Cells, local: pl.Series, zone: str) -> pl.Series:
        (first, last), rule = _instants_of(local, zone), self._definition.input.repeated_hour
        if last is None or rule == "earlier":
            return first
        if rule == "later":
            return last
        if rule is None or self._survey is None:
            problem = f"A time in {name} is ambiguous: it is in the repeated hour, when the clocks of {zone} go back."
            choices = [f"input.repeated_hour={choice}" for choice in ("in_order", "earlier", "later") if choice != rule]
            raise cells.ambiguous(name, first != last, problem, choices)
        if name not in self._second_pass:
            repeated = pl.concat(self._repeated_rows(name, zone, self._survey))
            self._second_pass[name] = _lines_of_second_pass(repeated)
        return last.zip_with(cells.lines.is_in(self._second_pass[name].implode()), first)

    def _repeated_rows(self, name: str, zone: str, survey: Survey) -> Iterator[pl.DataFrame]:
        for cells in survey():
            if name in cells.of:
                first, last = _instants_of(local := self._read(name, cells).only_local(), zone)
                if last is not None:
                    yield pl.DataFrame({"line": cells.lines, "reading": local, "key": self._keys(cells)}).filter(
                        first != last
                    )

    def _keys(self, cells: Cells) -> pl.Series:
        """In the vertical layout, a row's metric is one of them."""
        definition, parts = self._definition, [pl.repeat("", len(cells.lines))]
        for name, field in definition.fields.items():
            if name in cells.of and field.type not in TIME_TYPES and GROUPBY in definition.operations_of(name):
                parts.append(f"{name}=" + pl.lit(as_text(cells.of[name])).str.strip_chars())
        metric = [] if cells.metrics is None else [pl.lit(cells.metrics)]
        return pl.select(pl.concat_str(*parts, *metric, separator="\0", ignore_nulls=True)).to_series()


def _instants_of(readings: pl.Series, zone: str) -> tuple[pl.Series, pl.Series | None]:
    """The first instant at which the clock shows each reading, and the last if any differs. Missing where it skips."""
    if isinstance(fixed := zone_named(zone), timezone):
        return readings - fixed.utcoffset(None) // MICROSECOND, None
    clock = readings.cast(pl.Datetime("us")).dt
    only = clock.replace_time_zone(zone, ambiguous="null", non_existent="null").cast(pl.Int64)
    if only.null_count() == readings.null_count():
        return only, None
    first = clock.replace_time_zone(zone, ambiguous="earliest", non_existent="null").cast(pl.Int64)
    if first.null_count() == only.null_count():
        return first, None
    return first, clock.replace_time_zone(zone, ambiguous="latest", non_existent="null").cast(pl.Int64)


def _lines_of_second_pass(repeated: pl.DataFrame) -> pl.Series:
    """Where a key has a reading twice, the first is the earlier.

    Where it has none twice, as in a log, the second pass starts where the clock goes back.
    """
    reading = pl.col("reading")
    went_back = (reading.diff() < 0).fill_null(False).cum_max()
    later = pl.when(reading.is_duplicated().any()).then(~reading.is_first_distinct()).otherwise(went_back)
    return repeated.filter(later.over("key", reading // DAY))["line"]
