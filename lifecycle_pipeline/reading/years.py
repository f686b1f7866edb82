"""The year of times that are written without one, or without its century."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.reading.cells import Fault, blanked
from lifecycle_pipeline.reading.chunk import Context
from lifecycle_pipeline.reading.settling import Cells, Survey
from lifecycle_pipeline.reading.time_patterns import lacks_century, lacks_year
from lifecycle_pipeline.reading.times import STAND_IN_YEAR, Readings

_MOST_YEARS_AHEAD = 10


@dataclass
class Years:
    """For one batch. `input.year` is that of the file's first row, also where only its tail is read."""

    definition: DatasetDefinition
    read: Callable[[str, Cells], Readings]
    survey: Survey
    context: Context

    def completed(self, name: str, cells: Cells) -> Readings:
        readings, year = self.read(name, cells), self.definition.input.year
        if (yearless := readings.where(lacks_year)) is not None:
            if year is None:
                problem = f"The times in {name} are ambiguous: they have no year. Give that of the first row."
                return _without(readings, cells.unsettled(name, yearless.is_not_null(), problem, ["input.year=YEAR"]))
            passed = self._years_passed(name)
            at = pl.Series(list(passed)).search_sorted(cells.lines, "right").cast(pl.Int64) - 1
            readings = _moved(readings, yearless, pl.Series(list(passed.values())).gather(at) + year - STAND_IN_YEAR)
        if (short := readings.where(lacks_century)) is not None:
            years = short.cast(pl.Datetime("us")).dt.year()
            latest = datetime.now(UTC).year + _MOST_YEARS_AHEAD
            if year is not None:
                last = latest if latest - 100 < year <= latest else year + 50
                return _moved(readings, short, (last - years) // 100 * 100)
            # The format that `init` writes for the order of day and month says nothing of the century.
            is_asked = name == self.definition.time_field or not self.definition.fields[name].format
            if is_asked and (ahead := years > latest).any():
                problem, late = f"The years in {name} are ambiguous: they have no century.", years.filter(ahead)[0]
                choices = [f"input.year={late - 100}", f"input.year={late}"]
                return _without(readings, cells.unsettled(name, ahead, problem, choices))
        return readings

    def _years_passed(self, name: str) -> dict[int, int]:
        if name not in self.context.years_passed:
            passed, last = {0: 0}, pl.DataFrame(schema={"line": pl.Int64, "time": pl.Int64})
            has_turned = False
            for cells in self.survey():
                if name in cells.of and (yearless := self.read(name, cells).where(lacks_year)) is not None:
                    rows = pl.concat([last, pl.DataFrame({"line": cells.lines, "time": yearless}).drop_nulls()])
                    steps = rows.select("line", step=pl.col("time").diff())
                    falls = (steps["step"].sign().sum() or 0) < 0
                    for line, step in steps.filter(pl.col("step").abs() > 183 * DAY).rows():
                        # Late rows, the next series and files that start with the newest lead back into December.
                        is_back = step >= (335 if falls or has_turned else 364) * DAY
                        passed[line], has_turned = next(reversed(passed.values())) + (step < 0) - is_back, step < 0
                    last = rows.tail(1)
            self.context.years_passed[name] = passed
        return self.context.years_passed[name]


def _moved(readings: Readings, chosen: pl.Series, years: pl.Series) -> Readings:
    before = chosen.cast(pl.Datetime("us"))
    after = before.dt.offset_by(years.cast(pl.String) + "y")
    moved = replace(readings, values=after.cast(pl.Int64).fill_null(readings.values))
    is_lost = before.dt.day() != after.dt.day()
    return _without(moved, Fault(is_lost, "is not a date in that year")) if is_lost.any() else moved


def _without(readings: Readings, fault: Fault) -> Readings:
    return replace(readings, values=blanked(readings.values, fault.rows), faults=[*readings.faults, fault])
