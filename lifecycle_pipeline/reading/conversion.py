"""Cells to a dataset's typed rows, and rejected ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.dtypes import TIME, dtype_of
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import GROUPBY, NUMBER_TYPES, TIME_TYPES
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.bounds import out_of_bounds
from lifecycle_pipeline.reading.cells import MISSING_TEXT, Fault, Parsed, lost, read_booleans, shown, tidy_text, without
from lifecycle_pipeline.reading.chunk import Chunk, Reader, numbered, rejects
from lifecycle_pipeline.reading.columns import Columns, Match, folded, is_unnamed
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.local_times import instants_of, lines_of_second_pass
from lifecycle_pipeline.reading.numbers import is_plain, read_numbers
from lifecycle_pipeline.reading.settling import AmbiguousError, Cells, DateOrders, DecimalMarks
from lifecycle_pipeline.reading.times import Readings, read_times

UNSUPPORTED = "unsupported metric "


class UnknownColumnsError(InputError):
    def __init__(self, cells: pl.DataFrame, declared: list[str]) -> None:
        names = ", ".join(f"'{shown(name)}'" for name in cells.columns[:20]) + ", …" * (cells.width > 20)
        hint = suggest(cells.columns[0], declared)
        super().__init__(
            f"The dataset does not declare the column{'s' * (cells.width > 1)} {names}."
            + f" {hint}" * hint.startswith("Did"),
            "Add a field, list the column in input.skip, or set input.unknown_fields to ignore or add.",
        )
        self.cells = cells


@dataclass(frozen=True)
class Typed:
    """One chunk's good rows, with columns named by field id, and its rejected ones."""

    rows: pl.DataFrame
    rejected: pl.DataFrame
    chunk: Chunk
    # Where in the chunk each good row is, unless all are good.
    positions: pl.Series | None = None

    def without(self, rows: pl.Series) -> "Typed":
        return replace(self, rows=self.rows.filter(~rows), positions=self._positions.filter(~rows))

    def rejecting(self, rows: pl.Series, cause: str | pl.Series, reason: pl.Series | None = None) -> "Typed":
        at = self._positions.filter(rows)
        more = rejects(self.chunk.lines.gather(at), self.chunk.text(at), cause, reason).drop_nulls("text")
        return replace(self.without(rows), rejected=pl.concat([self.rejected, more]))

    @property
    def lines(self) -> pl.Series:
        return self.chunk.lines.gather(self._positions)

    @property
    def _positions(self) -> pl.Series:
        return numbered(0, self.rows.height) if self.positions is None else self.positions


class Conversion:
    """One batch. Where `tolerant`, a missing time column or an unknown column costs only the rows concerned."""

    def __init__(self, dataset: Dataset, reader: Reader, *, tolerant: bool = False) -> None:
        self._dataset = dataset
        self._definition: DatasetDefinition = dataset.definition
        self._options = options = dataset.definition.input
        self._reader = reader
        self._tolerant = tolerant
        self._columns = Columns(options, dataset.definition)
        self._numbers = [name for name, column in dataset.columns.items() if column.type in NUMBER_TYPES]
        times = [name for name, column in dataset.columns.items() if column.type in TIME_TYPES]
        self.marks = DecimalMarks(self._numbers, options.decimal_mark, reader, self._survey)
        self.orders = DateOrders(times, self._survey)
        # A built-in structure's averages would leave out a sample that has no duration.
        weight = self._definition.weight_field if self._definition.structure else None
        self._required = [self._definition.time_field, *([weight] if weight else [])]
        self._second_pass: dict[str, pl.Series] = {}
        self._spelled_oddly: set[str] = set()
        self.delivered: set[str] = set()
        self.read_local_times = False

    def __iter__(self) -> Iterator[Typed]:
        self._guide_decoder()
        for chunk in self._reader.chunks(self._columns):
            yield self._convert(chunk) if chunk.cells.height else Typed(pl.DataFrame(), chunk.unreadable, chunk)
            self._guide_decoder()

    def _guide_decoder(self) -> None:
        safe = self.marks.points_are_safe or not self._reader.only_text
        floats = (name for name in self._numbers if self._dataset.columns[name].type == "float")
        self._columns.irregular = self._spelled_oddly | (set() if safe else set(floats))

    def _convert(self, chunk: Chunk) -> Typed:
        match = self._columns.match(chunk.cells.columns)
        faults = self._check_columns(chunk.cells, match)
        cells = self._by_field(chunk, match)
        self.delivered |= cells.of.keys()
        columns = []
        for name, delivered in cells.of.items():
            column = self._dataset.columns[name]
            values, wrong = self._read(column, cells)
            wrong += out_of_bounds(values, column, self._definition)
            if name in self._required and values.has_nulls():
                wrong.append(Fault(values.is_null(), "is missing"))
            faults += [(name, delivered, fault) for fault in wrong]
            columns.append(values.alias(column.id))
        typed = Typed(pl.DataFrame(columns), chunk.unreadable, chunk)
        if match.vertical and (unsupported := self._unsupported(chunk, match)) is not None:
            faults.append((UNSUPPORTED, unsupported, Fault(unsupported.is_not_null(), "")))
        return _reject(typed, faults) if faults else typed

    def _check_columns(self, cells: pl.DataFrame, match: Match) -> list[tuple[str, pl.Series, Fault]]:
        time = self._definition.time_field
        if time not in match.fields and not self._tolerant:
            source = self._columns.sources[time][0]
            raise InputError(
                f"There is no column '{source}' for the time field. {suggest(source, map(shown, cells.columns))}",
                "Name its column with 'from' on the field, or give input.columns if the file has no header.",
            )
        unknown = [name for name in match.unknown if not (is_unnamed(name) and _is_blank(cells[name]))]
        if not unknown or self._options.unknown_fields == "ignore":
            return []
        if self._options.unknown_fields == "add":
            # An empty column has no type yet.
            unknown = [name for name in unknown if not _is_blank(cells[name])]
        elif self._tolerant:
            return [(name, cells[name], Fault(cells[name].is_not_null(), "is not a field")) for name in unknown]
        if unknown:
            raise UnknownColumnsError(
                cells[unknown], [name for name in self._columns.sources if name not in match.fields]
            )
        return []

    def _by_field(self, chunk: Chunk, match: Match) -> Cells:
        of = {}
        for name, sources in match.fields.items():
            if len(sources) == 1:
                of[name] = chunk.cells[sources[0]]
            else:
                parts = pl.DataFrame([as_text(chunk.cells[source]) for source in dict.fromkeys(sources)])
                parts = parts.rename({old: str(number) for number, old in enumerate(parts.columns)})
                # A workbook's date comes with a midnight, and its time of day with a day in 1899.
                bare = pl.all().str.strip_chars().str.replace(r"^1899-12-3[01] |(-[0-9]{2}) 00:00:00(\.0+)?$", "$1")
                of[name] = parts.select(pl.concat_str(bare, separator=" ")).to_series()
        if match.vertical:
            values, metrics = chunk.cells[match.vertical[1]], self._metrics(chunk, match)
            of |= {name: without(values, metrics.ne_missing(name)) for name in metrics.unique().drop_nulls().sort()}
        for name in self._required:
            if name not in of:
                of[name] = pl.repeat(None, chunk.cells.height, dtype=pl.String, eager=True)
        return Cells(of, chunk.lines)

    def _metrics(self, chunk: Chunk, match: Match) -> pl.Series:
        """The field that each row's value belongs to, if there is one."""
        assert match.vertical
        written = as_text(chunk.cells[match.vertical[0]])
        spellings = written.unique().drop_nulls().to_list()
        fields = [self._metric_fields.get(folded(spelling)) for spelling in spellings]
        known = {
            spelling: field for spelling, field in zip(spellings, fields, strict=True) if field not in match.fields
        }
        return written.replace_strict(known, default=None, return_dtype=pl.String)

    @cached_property
    def _metric_fields(self) -> dict[str, str]:
        sources = self._columns.sources
        named = [name for name in sources if name not in (self._definition.time_field, self._definition.weight_field)]
        return {folded(spelling): name for name in named for spelling in (name, sources[name][0])}

    def _unsupported(self, chunk: Chunk, match: Match) -> pl.Series | None:
        assert match.vertical
        if not (metrics := self._metrics(chunk, match)).has_nulls():
            return None
        names = as_text(chunk.cells[match.vertical[0]]).str.strip_chars().fill_null("")
        return without(names, metrics.is_not_null())

    def _survey(self) -> Iterator[Cells]:
        plain = Columns(self._options, self._definition)
        plain.irregular = set(self._numbers)
        for chunk in self._reader.chunks(plain, whole=True):
            yield self._by_field(chunk, plain.match(chunk.cells.columns))

    def _read(self, column: Column, cells: Cells) -> Parsed:
        delivered, missing = cells.of[column.name], self._options.missing
        if delivered.null_count() == len(delivered):
            return pl.repeat(None, len(delivered), dtype=dtype_of(column), eager=True), []
        if not (delivered.dtype.is_numeric() or (delivered.dtype.is_temporal() and column.type in TIME_TYPES)):
            delivered = delivered if delivered.dtype == pl.Boolean and column.type == "boolean" else as_text(delivered)
        if column.type == "text":
            return self._read_text(column.name, as_text(delivered)), []
        if column.type == "boolean":
            return read_booleans(delivered, missing)
        if column.type in TIME_TYPES:
            return self._read_time(column, cells, self._readings(column.name, delivered, cells))
        if delivered.dtype != pl.String:
            return read_numbers(delivered, column, lambda: ".", missing)
        if not is_plain(delivered.head(10_000)):
            self._spelled_oddly.add(column.name)
        cells = Cells({**cells.of, column.name: delivered}, cells.lines)
        return read_numbers(delivered, column, partial(self.marks.mark, column.name, cells), missing)

    def _read_text(self, name: str, text: pl.Series) -> pl.Series:
        if not self._reader.untyped:
            return without(text, text.is_in(self._options.missing)) if self._options.missing else text
        allowed = self._definition.fields[name].allowed or ()
        return tidy_text(text, [*(word for word in MISSING_TEXT if word not in allowed), *self._options.missing])

    def _readings(self, name: str, delivered: pl.Series, cells: Cells) -> Readings:
        choose = partial(self.orders.choose, name, cells)
        return read_times(delivered, self._definition.fields[name].format, choose, self._options.missing)

    def _read_time(self, column: Column, cells: Cells, readings: Readings) -> Parsed:
        values, faults = readings.values, readings.faults
        if column.type == "date":
            if (timed := values % DAY != 0).any():
                faults.append(Fault(timed, "has a time of day, and the field is a date"))
            return (values // DAY).cast(pl.Int32).cast(pl.Date), faults
        local = _local(readings)
        self.read_local_times |= local.null_count() < len(local)
        if local.null_count() < len(local) and (self._options.timezone or self._definition.timezone) != "UTC":
            placed = self._place(column.name, cells, local)
            faults += lost(local, placed, f"does not exist in {self._options.timezone}, whose clocks skip that time")
            values = placed if readings.local is True else placed.zip_with(local.is_not_null(), values)
        return values.cast(TIME), faults

    def _place(self, name: str, cells: Cells, local: pl.Series) -> pl.Series:
        zone, rule = self._options.timezone, self._options.repeated_hour
        if zone is None:
            raise AmbiguousError(
                f"The times in {name} are ambiguous: they have no offset, and may be UTC or local.",
                cells.first(name, local.is_not_null()),
                [f"input.timezone={self._definition.timezone}", "input.timezone=UTC"],
            )
        first, last = instants_of(local, zone)
        if last is None or rule == "earlier":
            return first
        if rule is None or (rule == "in_order" and not self._reader.in_order):
            raise AmbiguousError(
                f"A time in {name} is ambiguous: it is in the repeated hour, when the clocks of {zone} go back.",
                cells.first(name, first != last),
                [f"input.repeated_hour={choice}" for choice in ("in_order", "earlier", "later")],
            )
        if rule == "later":
            return last
        if name not in self._second_pass:
            self._second_pass[name] = lines_of_second_pass(pl.concat(self._repeated_rows(name, zone), how="diagonal"))
        return last.zip_with(cells.lines.is_in(self._second_pass[name].implode()), first)

    def _repeated_rows(self, name: str, zone: str) -> Iterator[pl.DataFrame]:
        definition = self._definition
        keys = [key for key in definition.fields if GROUPBY in definition.operations_of(key)]
        keys = [key for key in keys if definition.fields[key].type not in TIME_TYPES]
        for cells in self._survey():
            if name in cells.of:
                local = _local(self._readings(name, cells.of[name], cells))
                first, last = instants_of(local, zone)
                rows = {self._dataset.columns[key].id: as_text(cells.of[key]) for key in keys if key in cells.of}
                if definition.layout == "vertical":
                    rows |= {
                        self._dataset.columns[key].id: cells.of[key].is_null() for key in cells.of if key not in keys
                    }
                if last is not None:
                    yield pl.DataFrame({"line": cells.lines, "reading": local, **rows}).filter(first != last)


def _local(readings: Readings) -> pl.Series:
    if isinstance(readings.local, bool):
        return readings.values if readings.local else readings.values.clear(len(readings.values))
    return without(readings.values, ~readings.local)


def _is_blank(cells: pl.Series) -> bool:
    return cells.null_count() == len(cells) or (cells.dtype == pl.String and (cells.str.strip_chars() == "").all())


def _reject(typed: Typed, faults: list[tuple[str, pl.Series, Fault]]) -> Typed:
    """Each row is rejected for its first fault."""
    bad = pl.select(pl.any_horizontal(fault.rows.fill_null(False) for _, _, fault in faults)).to_series()
    causes, reasons = [], []
    for name, delivered, fault in faults:
        applies, value = pl.lit(fault.rows.filter(bad)), pl.lit(as_text(delivered.filter(bad)).str.head(60))
        cause = name + value if name == UNSUPPORTED else pl.lit(f"{name} {fault.complaint}")
        reason = cause if name == UNSUPPORTED else pl.coalesce(f"{name}: '" + value + f"' {fault.complaint}", cause)
        causes.append(pl.when(applies).then(cause))
        reasons.append(pl.when(applies).then(reason))
    return typed.rejecting(bad, *pl.select(cause=pl.coalesce(causes), reason=pl.coalesce(reasons)))
