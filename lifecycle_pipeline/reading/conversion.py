"""Cells to a dataset's typed rows, and rejected ones."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.dtypes import TIME, dtype_of
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.field import NUMBER_TYPES, TIME_TYPES
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.bounds import out_of_bounds
from lifecycle_pipeline.reading.cells import (
    Fault,
    Parsed,
    blanked,
    composed,
    is_tidy,
    read_booleans,
    shown,
    tidy_text,
)
from lifecycle_pipeline.reading.chunk import Chunk, Reader, RejectKind
from lifecycle_pipeline.reading.columns import Columns, Match, is_unnamed
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.local_times import DerivedKeys, LocalTimes
from lifecycle_pipeline.reading.numbers import is_plain, read_numbers, without_unit
from lifecycle_pipeline.reading.settling import Cells, DateOrders, DecimalMarks, UnclearRowsError
from lifecycle_pipeline.reading.times import Readings, read_times
from lifecycle_pipeline.reading.typed import Finding, Typed
from lifecycle_pipeline.reading.vertical import Samples
from lifecycle_pipeline.reading.years import Years


class UnknownColumnsError(InputError):
    """`cells` are those of the unknown columns or metrics, in the rows of `chunk`, which `reader` has read."""

    def __init__(self, cells: pl.DataFrame, chunk: Chunk, reader: Reader, declared: list[str]) -> None:
        names = ", ".join(f"'{shown(name)}'" for name in cells.columns[:20]) + ", …" * (cells.width > 20)
        hint = suggest(cells.columns[0], declared)
        super().__init__(
            f"The dataset does not declare the column{'s' * (cells.width > 1)} {names}."
            + f" {hint}" * hint.startswith("Did"),
            "Add a field, list the column in input.skip, or set input.unknown_fields to ignore or add.",
        )
        self.cells, self.chunk, self.reader = cells, chunk, reader


class Conversion:
    """One batch. Where `tolerant`, what would refuse it costs only the rows concerned."""

    def __init__(
        self, dataset: Dataset, reader: Reader, *, tolerant: bool = False, derived_keys: DerivedKeys | None = None
    ) -> None:
        self._dataset = dataset
        self._definition = definition = dataset.definition
        self._options = definition.input
        self._reader = reader
        self._tolerant = tolerant
        self._columns = Columns(definition.input, definition)
        self._numbers = [name for name, column in dataset.columns.items() if column.type in NUMBER_TYPES]
        self._spelled_oddly: set[str] = set()
        self._plain_keys: Collection[str] = ()
        # A built-in structure's averages would leave out a sample that has no duration.
        weight = [definition.weight_field] if definition.structure and definition.weight_field else []
        self._required = [definition.time_field, *weight]
        times = [name for name, column in dataset.columns.items() if column.type in TIME_TYPES]
        # Not methods: a reference cycle would keep the batch's rows in memory until the next garbage collection.
        survey = partial(_survey, reader, definition, self._required)
        self.marks = DecimalMarks(self._numbers, definition.input.decimal_mark, reader, survey)
        self.orders = DateOrders(times, survey)
        self._readings = Years(
            definition, partial(_readings, definition, self.orders), survey, reader.context
        ).completed
        self.local_times = LocalTimes(definition, self._readings, survey if reader.in_order else None, derived_keys)
        self.delivered: set[str] = set()

    def __iter__(self) -> Iterator[Typed]:
        self._guide_decoder()
        footer = None
        for chunk in self._reader.completed(self._columns):
            match = self._columns.match(chunk.cells.columns)
            if chunk.cells.width and not self._tolerant:
                self._check_for_time(chunk.cells, match)
            typed = (
                self._convert(chunk, match) if chunk.cells.height else Typed(pl.DataFrame(), chunk.unreadable, chunk)
            )
            if self._options.footer_rows and self._reader.in_order:
                typed, footer = _without_footer(typed, footer, self._options.footer_rows)
            yield typed
            self._guide_decoder()

    def _guide_decoder(self) -> None:
        plain = (name for name in self._numbers if name not in self._spelled_oddly)
        self._columns.marks = {name: self.marks.usual(name) if self._reader.only_text else "." for name in plain}

    def _convert(self, chunk: Chunk, match: Match) -> Typed:
        samples = Samples(chunk.cells, match, self._columns) if match.vertical else None
        findings = self._unknown_columns(chunk, match, samples)
        cells, columns = _by_field(chunk, match, samples, self._required), []
        self._plain_keys = self._columns.plain_keys(chunk.cells.columns).values() if len(cells.lines) > 5000 else ()
        self.delivered |= cells.of.keys()
        for name, delivered in cells.of.items():
            column = self._dataset.columns[name]
            values, faults = self._read_what_is_clear(column, cells)
            faults += out_of_bounds(values, column, self._definition)
            if name in self._required and values.has_nulls():
                faults.append(Fault(values.is_null(), "is missing"))
            findings += [(name, delivered, fault) for fault in faults]
            columns.append(values.alias(column.id))
        typed = Typed(pl.DataFrame(columns), chunk.unreadable, chunk)
        if samples and samples.unsupported.any():
            typed = typed.rejecting(samples.unsupported, samples.causes(), kind=RejectKind.UNSUPPORTED_METRIC)
        return typed.rejecting_for(findings)

    def _check_for_time(self, cells: pl.DataFrame, match: Match) -> None:
        if self._definition.time_field not in match.fields:
            sources = self._columns.sources[self._definition.time_field]
            source = next((name for name in sources if name not in cells.columns), sources[0])
            if not all(name.isprintable() and "\ufffd" not in name for name in cells.columns):
                raise InputError("It is not CSV, JSON, Parquet or a workbook.", "If it is text, set input.encoding.")
            raise InputError(
                f"There is no column '{source}' for the time field.\n  {suggest(source, map(shown, cells.columns))}",
                "Name its column with 'from' on the field, or give input.columns if the file has no header.",
            )

    def _unknown_columns(self, chunk: Chunk, match: Match, samples: Samples | None) -> list[Finding]:
        policy = self._options.unknown_fields
        if policy == "ignore":
            return []
        unknown = [chunk.cells[name] for name in match.unknown]
        unknown += samples.unsupported_columns().get_columns() if samples and policy == "add" else []
        # A column that is to be added has no type while it is empty.
        unknown = [each for each in unknown if not ((policy == "add" or is_unnamed(each.name)) and _is_blank(each))]
        if unknown and (policy == "add" or not self._tolerant):
            raise UnknownColumnsError(pl.DataFrame(unknown), chunk, self._reader, self._columns.unfilled(match.fields))
        return [(shown(each.name), each, Fault(as_text(each).is_not_null(), "is not a field")) for each in unknown]

    def _read_what_is_clear(self, column: Column, cells: Cells) -> Parsed:
        try:
            return self._read(column, cells)
        except UnclearRowsError as error:
            if not self._tolerant or error.rows is None or not error.rows.any():
                raise
            clear = cells.replacing(column.name, blanked(cells.of[column.name], error.rows))
            values, faults = self._read_what_is_clear(column, clear)
            return values, [Fault(error.rows, error.reason), *faults]

    def _read(self, column: Column, cells: Cells) -> Parsed:
        delivered = cells.of[column.name]
        if delivered.dtype == pl.Categorical and column.name in self._reader.category_fields:
            return delivered, []
        if delivered.null_count() == len(delivered):
            return pl.repeat(None, len(delivered), dtype=dtype_of(column), eager=True), []
        if column.type == "text":
            return self._read_text(column.name, as_text(delivered)), []
        if column.type == "boolean":
            return (
                (delivered, [])
                if delivered.dtype == pl.Boolean
                else read_booleans(as_text(delivered), self._options.missing)
            )
        if column.type == "datetime":
            instants, faults = self.local_times.instants(column.name, cells)
            return instants.cast(TIME), faults
        if column.type == "date":
            readings = self._readings(column.name, cells)
            return _as_dates(replace(readings, values=self.local_times.starts(column.name, readings.values, "UTC")))
        if delivered.dtype.is_numeric():
            return read_numbers(delivered, column, lambda: ".", self._options.missing)
        return self._read_written_numbers(column, cells)

    def _read_text(self, name: str, text: pl.Series) -> pl.Series:
        if not self._reader.untyped:
            text = text if self._reader.typed else composed(text)
            return blanked(text, text.is_in(self._options.missing)) if self._options.missing else text
        allowed = self._definition.fields[name].allowed or ()
        missing = ["", *self._options.missing, *(word for word in self._options.missing_cells if word not in allowed)]
        if name in self._plain_keys and len(text) > 5000 and text.head(5000).n_unique() < 2500:
            # A segment stores these as categories anyway, and then the distinct ones are quick to look at.
            categories = text.cast(pl.Categorical)
            if is_tidy(categories.unique(maintain_order=True).cast(pl.String), missing):
                return categories
        return tidy_text(text, missing)

    def _read_written_numbers(self, column: Column, cells: Cells) -> Parsed:
        name, text = column.name, as_text(cells.of[column.name])
        bare = without_unit(text, self._definition.fields[name].unit)
        read = read_numbers(
            bare, column, partial(self.marks.mark, name, cells.replacing(name, bare)), self._options.missing
        )
        worth_asking = len(text) > 1000 and column.type != "decimal" and name not in self._spelled_oddly
        if worth_asking and not is_plain(text, self.marks.usual(name)):
            self._spelled_oddly.add(name)
        return read


def _without_footer(typed: Typed, earlier: pl.DataFrame | None, most: int) -> tuple[Typed, pl.DataFrame]:
    """The last rejected lines are held back, until a row follows and shows that they were no footer."""
    rejected = (typed.rejected if earlier is None else pl.concat([earlier, typed.rejected])).sort("line")
    footer = footer_among(rejected, typed.lines[-1] if typed.rows.height else 0).tail(most)
    return replace(typed, rejected=rejected.head(rejected.height - footer.height)), footer


def footer_among(rejected: pl.DataFrame, last_row: int) -> pl.DataFrame:
    """The lines below the last that has a time, or that starts as a row which was cut off does."""
    lines = rejected.filter(pl.col("line") > last_row).sort("line")
    is_row = pl.col("text").str.contains(r'^"?[0-9]{2}[-/.0-9]') | (
        pl.col("text").str.contains("[0-9]:[0-9]{2}") & ~pl.col("reason").str.starts_with("the line ")
    )
    return lines.filter(~is_row.cum_max(reverse=True))


def _by_field(chunk: Chunk, match: Match, samples: Samples | None, required: list[str]) -> Cells:
    of = {name: _joined([chunk.cells[source] for source in sources]) for name, sources in match.fields.items()}
    of |= samples.by_field() if samples else {}
    for name in required:
        if name not in of:
            of[name] = pl.repeat(None, chunk.cells.height, dtype=pl.String, eager=True)
    return Cells(of, chunk.lines, as_text(chunk.cells[match.vertical[0]]) if match.vertical else None)


def _survey(reader: Reader, definition: DatasetDefinition, required: list[str]) -> Iterator[Cells]:
    columns = Columns(definition.input, definition)
    for chunk in reader.completed(columns, whole=True):
        if chunk.cells.height:
            match = columns.match(chunk.cells.columns)
            yield _by_field(chunk, match, Samples(chunk.cells, match, columns) if match.vertical else None, required)


def _readings(definition: DatasetDefinition, orders: DateOrders, name: str, cells: Cells) -> Readings:
    delivered = cells.of[name]
    if not (delivered.dtype.is_numeric() or delivered.dtype in (pl.Date, pl.Datetime)):
        cells = cells.replacing(name, as_text(delivered))
    choose = partial(orders.choose, name, cells)
    return read_times(cells.of[name], definition.fields[name].format, choose, definition.input.missing)


def _joined(parts: list[pl.Series]) -> pl.Series:
    if len(parts) == 1:
        return parts[0].alias("cell")
    # A workbook's date comes with a midnight, and its time of day with a day in 1899.
    filler = r"^1899-12-3[01] |(-[0-9]{2}) 00:00:00(\.0+)?$"
    bare = (pl.lit(as_text(part)).str.strip_chars().str.replace(filler, "$1") for part in parts)
    return pl.select(pl.concat_str(bare, separator=" ")).to_series()


def _as_dates(readings: Readings) -> Parsed:
    timed = readings.values % DAY != 0
    faults = [Fault(timed, "has a time of day, and the field is a date")] if timed.any() else []
    return (readings.values // DAY).cast(pl.Int32).cast(pl.Date), readings.faults + faults


def _is_blank(cells: pl.Series) -> bool:
    return cells.null_count() == len(cells) or (
        cells.dtype == pl.String and (as_text(cells).str.strip_chars() == "").all()
    )
