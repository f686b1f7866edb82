"""What one value leaves open and the rest of its batch may settle. What nothing settles is refused, never guessed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.cells import Fault, shown, tidy_values
from lifecycle_pipeline.reading.chunk import Reader
from lifecycle_pipeline.reading.frames import as_text
from lifecycle_pipeline.reading.numbers import readable_either_way, votes_for_mark, with_marks
from lifecycle_pipeline.reading.time_patterns import MONTH_FIRST, ONE_WAY, as_strptime
from lifecycle_pipeline.reading.times import votes_for_order

UNSETTLED = "unsettled"
_CLEAR_LEAD = 100
# Its first and last number, if it can be a day, a month and a year.
_SHORT_DATE = r"(?:^|[^0-9:])(0?[1-9]|[12][0-9]|3[01])[/.](?:0?[1-9]|1[0-2])[/.]([0-9]{2})(?:$|[^0-9])"


class UnclearRowsError(InputError):
    """A batch that cannot be refused rejects the `rows` instead, with the `reason`."""

    def __init__(self, problem: str, advice: str, rows: pl.Series | None, reason: str) -> None:
        super().__init__(problem, advice)
        self.rows, self.reason = rows, reason


class AmbiguousError(UnclearRowsError):
    """`choices` are the settings that would settle it, as KEY=VALUE."""

    def __init__(self, problem: str, example: str, choices: list[str], rows: pl.Series | None = None) -> None:
        spelled = (f"{key}: {value!r}" for key, _, value in (choice.partition("=") for choice in choices))
        advice = f"In the dataset's definition, set {' or '.join(spelled)}."
        super().__init__(f"{problem}\n  {example}", advice, rows, _until_set(choices))
        self.choices = choices


def _until_set(choices: list[str]) -> str:
    return f"is ambiguous until {choices[0].partition('=')[0]} is set"


@dataclass(frozen=True)
class Cells:
    """One chunk's cells by field."""

    of: Mapping[str, pl.Series]
    lines: pl.Series
    metrics: pl.Series | None = None

    def replacing(self, field: str, cells: pl.Series) -> "Cells":
        return replace(self, of={**self.of, field: cells})

    def ambiguous(self, field: str, rows: pl.Series, problem: str, choices: list[str]) -> AmbiguousError:
        return AmbiguousError(problem, self.first(field, rows), choices, rows.fill_null(False))

    def unsettled(self, field: str, rows: pl.Series, problem: str, choices: list[str]) -> Fault:
        """Asks if that is how the column is written. A stray value costs only its row."""
        if rows.sum() * 2 > self.of[field].count():
            raise self.ambiguous(field, rows, problem, choices)
        return Fault(rows, _until_set(choices))

    def first(self, field: str, rows: pl.Series) -> str:
        at = rows.arg_true()[0]
        return f"line {self.lines[at]:,}: {field}: '{shown(self.of[field][at])}'"


Survey = Callable[[], Iterator[Cells]]


def _winner(votes: Counter[str]) -> str | None:
    ranked = votes.most_common(2)
    return ranked[0][0] if ranked and (len(ranked) == 1 or ranked[0][1] > ranked[1][1]) else None


class DecimalMarks:
    """A field's own values decide, and failing that the other numbers of the batch."""

    def __init__(self, fields: list[str], stated: str | None, reader: Reader, survey: Survey) -> None:
        self._fields = fields
        self._stated = stated
        self._reader = reader
        self._survey = survey
        self._votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._settled: dict[str, str] = {}
        self._surveyed = False

    @property
    def found(self) -> set[str]:
        return set(self._settled.values())

    @property
    def points_are_safe(self) -> bool:
        """Whether 1.234 can be taken as it stands, with no look at other values."""
        if self._stated:
            return self._stated == "."
        marks = self.found
        return "," not in marks and ("." in marks or not self._reader.may_group_by_points)

    def usual(self, field: str) -> str | None:
        """The mark that a decoder may read the field with, if that needs no look at the values."""
        return self._stated or self._settled.get(field) or ("." if self.points_are_safe else None)

    def mark(self, field: str, cells: Cells) -> str:
        mark = self._find(field, cells)
        if mark == "." or self._reader.only_text:
            return mark
        # In JSON and workbooks, real numbers among the text have a point whatever the mark of the text is.
        with_commas = cells.of[field].str.contains(",", literal=True)
        if not with_commas.any():
            return "."
        if (doubtful := readable_either_way(cells.of[field]) & ~with_commas).any():
            raise UnclearRowsError(
                f"The numbers in {field} are ambiguous: some have a decimal comma, and some a point.\n"
                f"  {cells.first(field, doubtful)}",
                "Write them all as real numbers, or save the rows as CSV.",
                doubtful.fill_null(False),
                "is ambiguous beside numbers with a decimal comma",
            )
        return mark

    def _find(self, field: str, cells: Cells) -> str:
        if mark := self._stated or self._settled.get(field):
            return mark
        if not len(with_marks(cells.of[field])):
            return "."
        self._count(cells, [field])
        if mark := self._settled.get(field):
            return mark
        if not (doubtful := readable_either_way(cells.of[field])).any():
            return "."
        self._count(cells, self._fields)
        with_commas = doubtful & cells.of[field].str.contains(",", literal=True)
        if not with_commas.any() and (self.points_are_safe or not self._reader.only_text):
            return "."
        if not self._surveyed:
            for others in self._survey():
                self._count(others, self._fields)
                if mark := self._settled.get(field):
                    return mark
            self._surveyed = True
        if len(self.found) == 1:
            return self.found.pop()
        raise cells.ambiguous(
            field,
            with_commas if with_commas.any() else doubtful,
            f"The numbers in {field} are ambiguous: their mark may start the decimals or group the thousands.",
            ["input.decimal=.", "input.decimal=,"],
        )

    def _count(self, cells: Cells, fields: list[str]) -> None:
        for field in fields:
            if field in cells.of and cells.of[field].dtype == pl.String and field not in self._settled:
                self._votes[field] += votes_for_mark(cells.of[field])
                if mark := _winner(self._votes[field]):
                    self._settled[field] = mark


class DateOrders:
    """Whether a field's dates start with the day or the month: the order that can read the most of them."""

    def __init__(self, fields: list[str], survey: Survey) -> None:
        self._fields = fields
        self._survey = survey
        self.settled: dict[str, str] = {}
        self.patterns: dict[str, str] = {}
        self._year_last: set[str] = set()

    def choose(self, field: str, cells: Cells, patterns: dict[str, str], readings: dict[str, pl.Series]) -> str:
        """Without readings, it only says what is known."""
        if not readings:
            return self.settled.get(field, UNSETTLED)
        first, *others = readings.values()
        if all(first.equals(other) for other in others):
            self._rule_out_year_first(field, cells, patterns, any_order := next(iter(readings)))
            return any_order
        order = _winner(+Counter({order: values.count() for order, values in readings.items()}))
        # A stray date of the other order must not decide for a whole file, so few votes call for all of them.
        counts = sorted(values.count() for values in readings.values())
        if not order or counts[-1] - counts[-2] < _CLEAR_LEAD:
            order = self._by_survey(field)
        if order in patterns:
            self._rule_out_year_first(field, cells, patterns, order)
            self.settled[field] = order
            self.patterns[field] = as_strptime(patterns[order])
            return order
        differs = pl.DataFrame(readings).select(pl.any_horizontal(pl.all().ne_missing(pl.first()))).to_series()
        raise cells.ambiguous(
            field,
            differs if len(differs) == len(cells.lines) else cells.of[field].str.contains(r"(^|\s)\d\d?[-/]\d\d?\b"),
            f"The dates in {field} are ambiguous: the day or the month may come first.",
            [f"fields.{field}.format={as_strptime(pattern)}" for pattern in patterns.values()],
        )

    def _by_survey(self, field: str) -> str | None:
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for cells in self._survey():
            for name in self._fields:
                if name in cells.of and cells.of[name].dtype == pl.String:
                    votes[name] += votes_for_order(cells.of[name])
            best, second, *_ = *sorted(votes[field].values(), reverse=True), 0, 0
            if best - second >= _CLEAR_LEAD:
                break
        return _winner(votes[field]) or _winner(sum(votes.values(), Counter()))

    def _rule_out_year_first(self, field: str, cells: Cells, patterns: dict[str, str], order: str) -> None:
        if field in self._year_last or not re.search("%d[/.]%m[/.]%y", pattern := as_strptime(patterns[order])):
            return
        if not (doubtful := tidy_values(as_text(cells.of[field]), ()).str.contains(_SHORT_DATE)).any():
            return
        ends: set[tuple[str, str]] = set()
        for texts in (each.of[field] for each in chain([cells], self._survey()) if field in each.of):
            found = tidy_values(as_text(texts).unique(), ()).str.extract_groups(_SHORT_DATE)
            ends.update(found.struct.unnest().drop_nulls().unique().rows())
            if _end_with_years(ends):
                break
        if _end_with_years(ends) or (MONTH_FIRST in patterns and self._by_survey(field) == MONTH_FIRST):
            self._year_last.add(field)
            self.patterns |= {field: pattern} if order == ONE_WAY else {}
            return
        raise cells.ambiguous(
            field,
            doubtful,
            f"The dates in {field} are ambiguous: the year or the day may come first.",
            [f"fields.{field}.format={each}" for each in (pattern, re.sub("%d(.%m.)%y", r"%y\1%d", pattern))],
        )


def _end_with_years(ends: set[tuple[str, str]]) -> bool:
    """24/03/15 starts with the day if the first number changes more often than the last, as days do."""
    firsts, lasts = ({pair[at] for pair in ends} for at in (0, 1))
    return len(firsts) > len(lasts) or any(len(first) == 1 or not "01" <= last <= "31" for first, last in ends)
