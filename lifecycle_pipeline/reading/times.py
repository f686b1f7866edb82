"""Written times and numbers to clock readings."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from lifecycle_pipeline.model.input import EPOCHS, SPREADSHEET_DAYS
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.reading.cells import Fault, blanked, lost, tidy_values
from lifecycle_pipeline.reading.time_patterns import (
    DAYS_LATER,
    MOST_SHAPES,
    ONE_WAY,
    lacks_year,
    patterns_of,
    shape_of,
    simplified,
)

# Counts since 1970 name their unit by their size, between the years 1989 and 2096.
_LEAST_SECONDS, _MOST_SECONDS = 6e8, 4e9
# Meters and timetables end a day at 24:00.
_END_OF_DAY = r"([T ])24(:00(?::00(?:\.0+)?)?(?:$|[^:.0-9]))"
# Times without a year are first read in a leap year, which has every date.
STAND_IN_YEAR = 2000
_INSTANT, _LOCAL = "%s", "%F %T"
_NOT_A_TIME = "is not a known form of time; the field's 'format' takes a pattern, epoch_s or spreadsheet_days"

# Says which order of day and month holds, given the patterns that fit and the readings of each.
ChooseOrder = Callable[[dict[str, str], dict[str, pl.Series]], str]


@dataclass
class Readings:
    """Microseconds since 1970: by UTC where the pattern has an offset, and else by a local clock."""

    values: pl.Series
    # The rows that each pattern has read. None stands for all.
    patterns: dict[str, pl.Series | None]
    faults: list[Fault] = field(default_factory=list)
    zone_names: pl.Series | None = None

    def where(self, holds: Callable[[str], bool]) -> pl.Series | None:
        """The values that were read by such a pattern, if there are any."""
        chosen = [rows for pattern, rows in self.patterns.items() if holds(pattern)]
        if not chosen:
            return None
        values = self.values
        if len(chosen) < len(self.patterns):
            values = blanked(values, ~pl.select(pl.any_horizontal(chosen)).to_series())
        return values if values.count() else None


def read_times(cells: pl.Series, pattern: str | None, choose: ChooseOrder, missing: Collection[str]) -> Readings:
    if missing and not cells.dtype.is_temporal():
        cells = blanked(cells, cells.cast(pl.String).is_in(list(missing)))
    if cells.dtype == pl.Date or isinstance(cells.dtype, pl.Datetime):
        readings = _from_typed(cells)
    elif pattern in (*EPOCHS, SPREADSHEET_DAYS):
        readings = _from_count(cells, pattern, missing)
    elif pattern:
        readings = _by_pattern(cells.cast(pl.String), pattern, missing)
    elif cells.dtype.is_numeric() and (unit := epoch_unit(cells)):
        readings = _from_count(cells, unit, missing)
    else:
        readings = _by_shape(cells.cast(pl.String), choose, missing)
    ranged = _in_range(readings.values)
    return replace(
        readings, values=ranged, faults=readings.faults + lost(readings.values, ranged, "is not in 1100 to 2999")
    )


def _in_range(values: pl.Series) -> pl.Series:
    least, most = values.min(), values.max()
    if not isinstance(least, int) or not isinstance(most, int) or (least >= EARLIEST + DAY and most < LATEST - DAY):
        return values
    return blanked(values, ~values.is_between(EARLIEST, LATEST, "left"))


def _from_typed(cells: pl.Series) -> Readings:
    count, dtype = cells.cast(pl.Int64), cells.dtype
    unit = dtype.time_unit if isinstance(dtype, pl.Datetime) else "day"
    if size := {"ms": 1000, "day": DAY}.get(unit):
        count = count.clip(EARLIEST // size - 1, LATEST // size + 1) * size
    pattern = _INSTANT if getattr(dtype, "time_zone", None) else _LOCAL
    return Readings(count // 1000 if unit == "ns" else count, {pattern: None})


def epoch_unit(cells: pl.Series) -> str | None:
    """The unit in which most of these numbers are recent times."""
    numbers = cells.cast(pl.Float64, strict=False)
    middle = numbers.head(1000).median() or numbers.median()
    if not isinstance(middle, float):
        return None
    # 2024013123 is also an hour of a day.
    as_hours = r"^20[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])$"
    if 2e9 < middle < 2.1e9 and cells.cast(pl.String).str.contains(as_hours).all():
        return None
    return next((unit for unit, size in EPOCHS.items() if _LEAST_SECONDS <= middle * size / 1e6 < _MOST_SECONDS), None)


def _from_count(cells: pl.Series, unit: str, missing: Collection[str]) -> Readings:
    whole = cells if cells.dtype.is_integer() else cells.cast(pl.String)
    text, size = (whole := whole.cast(pl.Int64, strict=False)), EPOCHS.get(unit, DAY)
    if whole.null_count() == cells.null_count() and unit in EPOCHS:
        values = whole // 1000 if size < 1 else whole.clip(EARLIEST // int(size) - 1, LATEST // int(size)) * int(size)
    else:
        text = tidy_values(cells.cast(pl.String), missing).str.replace(",", ".", literal=True)
        values = _from_fraction(text, round(1e9 / size)) if unit in EPOCHS else _from_days(text)
    faults = lost(text, values, f"is not a number, as {unit} needs")
    if unit in EPOCHS and unit != "epoch_s":
        # Seconds that are taken for milliseconds all land in January 1970, where a rule would delete them.
        too_small = (values < _MOST_SECONDS * 1e3) & (values >= _LEAST_SECONDS * size)
        faults += [Fault(too_small, f"counts larger units than {unit}")] if too_small.any() else []
    return Readings(values, {_LOCAL if unit == SPREADSHEET_DAYS else _INSTANT: None}, faults)


def _from_fraction(text: pl.Series, billionths_per_microsecond: int) -> pl.Series:
    """A float would lose the microseconds."""
    billionths = pl.lit(text).cast(pl.Decimal(38, 9), strict=False).to_physical()
    return pl.select((billionths // billionths_per_microsecond).clip(EARLIEST - 1, LATEST).cast(pl.Int64)).to_series()


def _from_days(text: pl.Series) -> pl.Series:
    """Spreadsheets count from 30 December 1899, and keep milliseconds."""
    days = text.cast(pl.Float64, strict=False).clip(-1e7, 1e7) - 25569
    return (days * (DAY // 1000)).round().cast(pl.Int64, strict=False) * 1000


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    dated, full = text, pattern
    if lacks_year(pattern):
        # A weekday would not be that of the stand-in year.
        dated = f"{STAND_IN_YEAR} " + (text.str.replace("^[A-Za-z]+", "") if re.match("%[aA]", pattern) else text)
        full = "%Y " + re.sub("^%[aA]", "", pattern)
    # Rows mostly come in runs that share a time. Where they do not, remembering what was parsed only costs.
    repeats = len(text) > 1000 and text.head(1000).n_unique() < 250
    values = dated.str.to_datetime(full, time_unit="us", strict=False, cache=repeats).cast(pl.Int64)
    if values.null_count() > text.null_count() and (at_end := text.str.contains(_END_OF_DAY)).any():
        midnights = _parse(blanked(text, ~at_end).str.replace(_END_OF_DAY, "${1}00$2"), pattern)
        values = values.fill_null(midnights + DAY)
    if values.null_count() > text.null_count() and (days := text.str.extract(DAYS_LATER).cast(pl.Int64)).count():
        later = _parse(blanked(text, days.is_null()).str.replace(DAYS_LATER, ""), pattern)
        values = values.fill_null(later + days * DAY)
    return values


def _by_pattern(cells: pl.Series, written: str, missing: Collection[str]) -> Readings:
    pattern = re.sub(r" ?\(?%Z\)?", "", written).replace("%z", "%#z").replace(".%f", "%.f").replace(",%f", "%.f")
    # Polars wants minutes wherever there are hours, and would read %f as a count of nanoseconds.
    minutes = " 00" if re.search("%-?[HI]", pattern) and not re.search("%-?M", pattern) else ""
    pattern = pattern.replace("%f", "%6f") + (" %M" if minutes else "")

    def parse(text: pl.Series) -> pl.Series:
        return _parse(text + minutes if minutes else text, pattern)

    values, names = parse(cells), None
    if values.null_count() > cells.null_count():
        values = parse(cells := tidy_values(cells, missing))
    if values.null_count() > cells.null_count():
        text, names = simplified(blanked(cells, values.is_not_null()))
        values = values.fill_null(parse(text))
    return Readings(values, {pattern: None}, lost(cells, values, f"does not match the format {written}"), names)


def _by_shape(cells: pl.Series, choose: ChooseOrder, missing: Collection[str]) -> Readings:
    """Mostly the first value's pattern reads all. What it leaves is read one shape after another."""
    present = cells.drop_nulls() if cells.has_nulls() else cells
    patterns: dict[str, pl.Series | None] = {}
    if len(present) and (usual := _by_example(cells, present[0], choose)):
        pattern, values = usual
        if values.null_count() == cells.null_count():
            return Readings(values, {pattern: None})
        patterns[pattern] = values.is_not_null()
    else:
        values = pl.Series(dtype=pl.Int64).clear(len(cells))
    text, names = simplified(tidy_values(blanked(cells, values.is_not_null()), missing))
    for rows in _same_shape(text):
        if found := _by_example(text.gather(rows), text[rows[0]], choose):
            pattern, read = found
            values.scatter(rows, read)
            if (earlier := patterns.get(pattern)) is None:
                earlier = pl.repeat(False, len(cells), eager=True)
            patterns[pattern] = earlier.scatter(rows, True)
    unread = text.is_not_null() & values.is_null()
    return Readings(values, patterns, [Fault(unread, _NOT_A_TIME)] if unread.any() else [], names)


def _same_shape(text: pl.Series) -> Iterator[pl.Series]:
    shape = shape_of(pl.col("text")).alias("shape")
    groups = text.to_frame("text").with_row_index().drop_nulls().group_by(shape, maintain_order=True).agg("index")
    yield from groups.sort(pl.col("index").list.len(), descending=True, maintain_order=True)["index"][:MOST_SHAPES]


def _by_example(text: pl.Series, example: str, choose: ChooseOrder) -> tuple[str, pl.Series] | None:
    if re.fullmatch(r"[0-9]{9,19}(\.[0-9]*)?", example) and (unit := epoch_unit(text)):
        counted = _from_count(text, unit, ()).values
        return _INSTANT, blanked(counted, ~counted.is_between(_LEAST_SECONDS * 1e6, _MOST_SECONDS * 1e6))
    if patterns := patterns_of(example):
        readings = {order: _in_range(_parse(text, pattern)) for order, pattern in _worth_trying(patterns, choose)}
        order = choose(patterns, readings)
        return patterns[order], readings[order]
    return None


def _worth_trying(patterns: dict[str, str], choose: ChooseOrder) -> list[tuple[str, str]]:
    settled = ONE_WAY if ONE_WAY in patterns else choose(patterns, {})
    return [(settled, patterns[settled])] if settled in patterns else list(patterns.items())


def votes_for_order(cells: pl.Series) -> Counter[str]:
    """How many of the values each order of day and month can read."""
    votes: Counter[str] = Counter()
    tally = cells.alias("text").value_counts()
    text, _ = simplified(tidy_values(tally["text"], ()))
    for rows in _same_shape(text):
        for order, pattern in patterns_of(text[rows[0]]).items():
            readable = _parse(text.gather(rows), pattern).is_not_null()
            votes[order] += int(tally["count"].gather(rows).filter(readable).sum()) if order != ONE_WAY else 0
    return +votes
