"""Local clock readings to instants."""

from collections.abc import Callable, Iterator

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.field import GROUPBY, TIME_TYPES
from lifecycle_pipeline.model.input import interval_length
from lifecycle_pipeline.model.periods import DAY, HOUR
from lifecycle_pipeline.reading.cells import Fault, Parsed, blanked, lost
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.settling import Cells, Survey
from lifecycle_pipeline.reading.time_patterns import lacks_offset
from lifecycle_pipeline.reading.times import Readings
from lifecycle_pipeline.reading.zones import SEASON, instants_of, readings_of, zone_meant

# The derived keys of a chunk's rows, as text.
DerivedKeys = Callable[[Cells], list[pl.Series]]


class LocalTimes:
    """For one batch. Without a survey, the order of its rows says nothing."""

    def __init__(
        self,
        definition: DatasetDefinition,
        read: Callable[[str, Cells], Readings],
        survey: Survey | None,
        derived_keys: DerivedKeys | None,
    ) -> None:
        self._definition = definition
        self._read = read
        self._survey = survey
        self._derived_keys = derived_keys
        self._second_pass: dict[str, pl.Series] = {}
        self.were_seen = False
        # Whether a time is that at which the clocks leap, and so can only end an interval.
        self.seem_to_be_ends = False

    def instants(self, name: str, cells: Cells) -> Parsed:
        readings, zone = self._read(name, cells), self._definition.input.timezone
        values, faults = readings.values, list(readings.faults)
        if (local := readings.where(lacks_offset)) is not None and readings.zone_names is not None:
            named = blanked(local, readings.zone_names.is_null())
            placed = self._by_zone_name(name, cells, named, readings.zone_names)
            values, local = placed.zip_with(named.is_not_null(), values), blanked(local, named.is_not_null())
            if (unknown := named.is_not_null() & placed.is_null()).any():
                problem = f"The times in {name} are ambiguous: give a zone that has this name, such as America/Chicago."
                faults.append(cells.unsettled(name, unknown, problem, ["input.timezone=ZONE"]))
        if local is not None and local.count():
            self.were_seen = True
            if zone is None and self._definition.timezone != "UTC":
                problem = f"The times in {name} are ambiguous: they have no offset, and may be UTC or local."
                choices = [f"input.timezone={self._definition.timezone}", "input.timezone=UTC"]
                raise cells.ambiguous(name, local.is_not_null(), problem, choices)
            if zone not in (None, "UTC"):
                placed = self._place(name, cells, local, zone)
                faults += self._skipped(name, local, placed, zone)
                values = placed if local is values else placed.zip_with(local.is_not_null(), values)
        return self.starts(name, values, zone or self._definition.timezone), faults

    def _skipped(self, name: str, local: pl.Series, placed: pl.Series, zone: str) -> list[Fault]:
        if placed.null_count() == local.null_count():
            return []
        first, last = instants_of(local.filter(placed.is_null()).drop_nulls() - 1, zone)
        are_ends = name == self._definition.time_field and bool((first == last).all())
        self.seem_to_be_ends |= are_ends
        hint = "; if times end their intervals, set input.time_marks to end" * are_ends
        return lost(local, placed, f"does not exist in {zone}, whose clocks skip that time{hint}")

    def starts(self, name: str, stamps: pl.Series, zone: str) -> pl.Series:
        """A row's time is the start of its interval. Those longer than an hour go by the clock, as buckets do."""
        if not self._are_ends(name):
            return stamps
        months, length = interval_length(str(self._definition.input.interval))
        if not months and length <= HOUR:
            return stamps - length
        ends = readings_of(stamps, zone).cast(pl.Datetime("us"))
        if months:
            # A month that ends on 31 January includes that day.
            ends = (after := ends.dt.offset_by("1d")).zip_with(after == after.dt.truncate("1mo"), ends)
        return instants_of(ends.dt.offset_by(f"-{months}mo{length}us").cast(pl.Int64), zone)[0]

    def _are_ends(self, name: str) -> bool:
        return self._definition.input.time_marks == "end" and name == self._definition.time_field

    def _by_zone_name(self, name: str, cells: Cells, readings: pl.Series, names: pl.Series) -> pl.Series:
        zone = self._definition.input.timezone or self._definition.timezone
        rows = pl.DataFrame({"name": names, "season": readings // SEASON}).with_row_index().drop_nulls()
        placed = readings.clear(len(readings))
        for (written, season), group in rows.group_by("name", "season"):
            at, meant = group["index"], zone_meant(written, zone, season)
            if isinstance(meant, int):
                placed.scatter(at, readings.gather(at) - meant)
            elif meant:
                chosen = readings.clear(len(readings)).scatter(at, readings.gather(at))
                placed = placed.fill_null(self._place(name, cells, chosen, meant))
        return placed

    def _candidates(self, name: str, readings: pl.Series, zone: str) -> tuple[pl.Series, pl.Series]:
        """The first and the last instant at which the clock shows each reading. Missing where it never does."""
        first, last = instants_of(readings, zone)
        if self._are_ends(name):
            # Where an interval ends as the clock changes, some files stamp it by the old clock and some by the new.
            old_first, old_last = (each + 1 for each in instants_of(readings - 1, zone))
            by_old = old_first <= old_last
            either = last > old_last if self._definition.input.repeated_hour == "in_order" else ~by_old
            first, last = old_first.zip_with(by_old, first), last.zip_with(either | ~by_old, old_last)
        return (first, last) if first is last else (blanked(first, first > last), blanked(last, first > last))

    def _place(self, name: str, cells: Cells, local: pl.Series, zone: str) -> pl.Series:
        (first, last), rule = self._candidates(name, local, zone), self._definition.input.repeated_hour
        if rule == "earlier" or first is last or first.equals(last):
            return first
        if rule == "later":
            return last
        if rule is None or self._survey is None:
            problem = f"A time in {name} is ambiguous: it is in the repeated hour, when the clocks of {zone} go back."
            choices = [f"input.repeated_hour={choice}" for choice in ("in_order", "earlier", "later") if choice != rule]
            raise cells.ambiguous(name, first != last, problem, choices)
        if name not in self._second_pass:
            repeated = pl.concat(self._repeated_rows(name, zone, self._survey))
            self._second_pass[name] = _lines_of_second_pass(repeated, self._definition.input.rows == "samples")
        return last.zip_with(cells.lines.is_in(self._second_pass[name].implode()), first)

    def _repeated_rows(self, name: str, zone: str, survey: Survey) -> Iterator[pl.DataFrame]:
        for cells in survey():
            if name in cells.of and (local := self._read(name, cells).where(lacks_offset)) is not None:
                first, last = self._candidates(name, local, zone)
                if first is not last:
                    rows = pl.DataFrame({"line": cells.lines, "reading": local, "key": self._keys(cells)})
                    yield rows.filter(first != last)

    def _keys(self, cells: Cells) -> pl.Series:
        """In the vertical layout, a row's metric is one of them."""
        definition, parts = self._definition, [pl.repeat("", len(cells.lines))]
        for name, field in definition.fields.items():
            if name in cells.of and field.type not in TIME_TYPES and GROUPBY in definition.operations_of(name):
                parts.append(f"{name}=" + pl.lit(as_text(cells.of[name])).str.strip_chars())
        # Events come in order of time, and one key may have too few of them to show the clock going back.
        if self._derived_keys and definition.input.rows == "samples":
            parts += (pl.lit(values.fill_null("")) for values in self._derived_keys(cells))
        metric = [] if cells.metrics is None else [pl.lit(cells.metrics)]
        return pl.select(pl.concat_str(*parts, *metric, separator="\0", ignore_nulls=True)).to_series()


def _lines_of_second_pass(repeated: pl.DataFrame, are_samples: bool) -> pl.Series:
    """It starts where a key's clock goes back. Of two samples with one reading, the first is the earlier."""
    reading = pl.col("reading")
    again = ~reading.is_first_distinct() & are_samples
    has_begun = ((reading.diff() < 0).fill_null(False) | again).cum_max()
    later = pl.when(reading.is_duplicated() & are_samples).then(again).otherwise(has_begun)
    return repeated.filter(later.over("key", reading // DAY))["line"]
