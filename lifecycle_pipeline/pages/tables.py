"""One page of rows, spelled for people to read."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, Literal, NamedTuple

import polars as pl
import polars.selectors as cs

from lifecycle_pipeline.engine.output import as_text, decimal_text
from lifecycle_pipeline.model.instants import zone_named
from lifecycle_pipeline.pages.visit import Visit

_LONGEST_CELL = 2000
_DECIMALS, _MOST_DECIMALS = 3, 9
# They would be invisible, or turn the text after them round.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Cell(NamedTuple):
    text: str | None  # None if the value is missing
    exact: str = ""  # where the text is rounded, or may be cut off


class Column(NamedTuple):
    name: str
    kind: Literal["text", "number", "time"]
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    rows: int
    has_more: bool


def page_of(
    visit: Visit, pieces: Iterable[pl.DataFrame], plain: Collection[str] = (), to_the_second: bool = False
) -> Table:
    """`pieces` hold the page's rows, and one more if there is one. Numbers in `plain` columns are no amounts."""
    found = pl.concat(pieces)
    rows = found.head(visit.page_rows)
    if to_the_second:
        rows = rows.with_columns(cs.datetime().dt.truncate("1s"))
    columns = [_column(values, visit.zone, values.name in plain) for values in rows]
    return Table(columns, rows.height, found.height > rows.height)


def visible(text: str) -> str:
    cut = text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL)
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), cut)


def time_spelling(moments: Sequence[datetime], zone: str) -> Callable[[datetime], str]:
    """In the zone, and as fine as any of them needs. The zone's name tells autumn's repeated hour apart."""
    local = [moment.astimezone(zone_named(zone)) for moment in moments]
    pattern = "%Y-%m-%d"
    if any(each.time() != time() for each in local):
        pattern += " %H:%M" + ":%S" * any(each.second or each.microsecond for each in local)
        pattern += ".%f" * any(each.microsecond for each in local) + " %Z" * (zone != "UTC")
    return lambda moment: moment.astimezone(zone_named(zone)).strftime(pattern)


def _column(named: pl.Series, zone: str, is_plain: bool) -> Column:
    values = named.rename("v")

    def cells(spell: Callable[[Any], str], of: pl.Series = values) -> list[Cell]:
        return [Cell(None if value is None else spell(value)) for value in of]

    if values.dtype == pl.Datetime:
        return Column(named.name, "time", cells(time_spelling(values.drop_nulls().to_list(), zone)))
    if values.dtype == pl.Date:
        return Column(named.name, "time", cells(str))
    if values.dtype.is_float() and not is_plain:
        return Column(named.name, "number", _rounded(values.to_list()))
    if values.dtype.is_decimal() and is_plain:
        return Column(named.name, "number", cells(str, decimal_text(values)))
    if values.dtype.is_numeric():
        return Column(named.name, "number", cells(str if is_plain else "{:,}".format))
    texts = cells(visible, as_text(values.to_frame()).to_series().cast(pl.String))
    return Column(named.name, "text", [Cell(text, text or "") for text, _ in texts] if is_plain else texts)


def _rounded(values: list[float | None]) -> list[Cell]:
    """To the same decimals, so that they line up: as few as they need, and enough for the smallest to show."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    most = max(_DECIMALS, _DECIMALS - 1 - math.floor(math.log10(min(sizes, default=1))))
    if most > _MOST_DECIMALS or max(sizes, default=0) >= 1e15:
        form = ".6g"
    else:
        needed = (count for count in range(most) if all(round(size, count) == round(size, most) for size in sizes))
        form = f",.{next(needed, most)}f"
    return [Cell(None) if value is None else Cell(format(value, form), repr(value)) for value in values]
