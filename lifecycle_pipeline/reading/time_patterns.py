"""The strptime patterns that a written time can have."""

import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
ONE_WAY = ""
MOST_SHAPES = 64
# For the reports of monitors, which state only their first date.
DAYS_LATER = r" \+([0-9]{1,4})d$"
# The first group is the last part of the interval's start.
_INTERVAL_END = r"(:[0-9]{2}(?:\.[0-9]+)?Z?)(?: - | to |/)[0-9]+[-./].*$"

_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>[:.])(?:\d\d|(?<=:)\d)(?P<second>(?:[:.]\d\d|:\d)(?P<fraction>[.,]\d{1,9})?)?"
    r"(?P<half> ?[AaPp][Mm])?"
    r"|(?P<compact>\d{6}(?:\.\d{1,9})?|\d{4})"
)
_ZONE = r"(?P<gap> ?)(?P<zone>Z|(?P<named>UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)(?P<suffix> UTC| GMT)?"
_WEEKDAY = r"(?P<weekday>(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*(?P<after>,? ))?"
_ORDERS = (
    re.compile(rf"{_WEEKDAY}(?P<date>.+?)(?P<join>T|,? +|_|:|-(?=\d\d\.\d\d\.)| at | - )(?:{_CLOCK}){_ZONE}", re.ASCII),
    re.compile(rf"{_WEEKDAY}(?P<date>\d{{8}})(?P<join>)(?:{_CLOCK}){_ZONE}", re.ASCII),
    re.compile(rf"{_WEEKDAY}(?:{_CLOCK}){_ZONE}(?P<join>,? +)(?P<date>.+)", re.ASCII),
    re.compile(rf"{_WEEKDAY}(?P<date>[A-Za-z]{{3}} +\d\d?)(?P<join> )(?:{_CLOCK}){_ZONE} (?P<year>\d{{4}})", re.ASCII),
)
_MONTH = "(?i:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[A-Za-z]{0,6}"
_DATES = (
    (r"\d{4}([-/. ])\d\d?([-/. ])\d\d?", {ONE_WAY: r"%Y\1%m\2%d"}),
    (r"\d{4}(\. ?)\d\d?(\. ?)\d\d?(\.?)", {ONE_WAY: r"%Y\1%m\2%d\3"}),
    (r"\d{4}([-/])\d\d", {ONE_WAY: r"%Y\1%m"}),
    (r"\d{8}", {ONE_WAY: "%Y%m%d"}),
    (r"\d{4}([年년] ?)\d\d?([月월] ?)\d\d?([日일])", {ONE_WAY: r"%Y\1%m\2%d\3"}),
    # Nowhere is the month written first with points.
    (r"\d\d?(\. ?)\d\d?(\. ?)\d{4}(\.?)", {ONE_WAY: r"%d\1%m\2%Y\3"}),
    (r"\d\d?\.\d\d?\.\d\d", {ONE_WAY: "%d.%m.%y"}),
    (r"\d\d?([-/])\d\d?([-/])\d{4}", {DAY_FIRST: r"%d\1%m\2%Y", MONTH_FIRST: r"%m\1%d\2%Y"}),
    (r"\d\d?/\d\d?/\d\d", {DAY_FIRST: "%d/%m/%y", MONTH_FIRST: "%m/%d/%y"}),
    (r"\d\d?-\d\d?-\d\d", {DAY_FIRST: "%d-%m-%y", MONTH_FIRST: "%m-%d-%y", YEAR_FIRST: "%y-%m-%d"}),
    (r"\d\d?(\.? |[-/]?)[A-Za-z]{3,9}([.,]? |[-/]?)\d{4}", {ONE_WAY: r"%d\1%B\2%Y"}),
    (r"\d\d?([-/ ]?)[A-Za-z]{3,9}([-/ ]?)\d\d", {ONE_WAY: r"%d\1%B\2%y"}),
    (r"[A-Za-z]{3,9}(\.? +|[-/])\d\d?(,? |[-/])\d{4}", {ONE_WAY: r"%B\1%d\2%Y"}),
    (r"\d{4}([-/ ])[A-Za-z]{3,9}([-/ ])\d\d?", {ONE_WAY: r"%Y\1%B\2%d"}),
    (r"[A-Za-z]{3,9}([- ])\d{4}", {ONE_WAY: r"%B\1%Y"}),
    (r"\d\d?([-/])\d\d?", {DAY_FIRST: r"%d\1%m", MONTH_FIRST: r"%m\1%d"}),
    (r"\d\d?\.\d\d?(\.?)", {ONE_WAY: r"%d.%m\1"}),
    (rf"\d\d?(\.? |[-/]?){_MONTH}", {ONE_WAY: r"%d\1%B"}),
    (rf"{_MONTH}(\.? |[-/]) ?\d\d?", {ONE_WAY: r"%B\1%d"}),
)
_OFFSET = "[-+][0-9]{2}:?[0-9]{2}"
_ZONE_NAME = r"(:[0-9]{2}(?:\.[0-9]+)?(?: ?[AaPp][Mm])?) ?[(\[]?([A-Z][A-Za-z]{1,3}[A-Z]|[A-Z]\w+/[\w/+-]+)[)\]]?"
_NAMED = rf"{_ZONE_NAME}((?: [0-9]{{4}})?)$"


def simplified(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Without what no pattern can express: a comma before the fraction, the end of an interval, and a zone's name.

    The names that have no offset beside them are returned too.
    """
    text = text.str.replace(r"(:[0-9]{2}),([0-9])", "$1.$2").str.replace(_INTERVAL_END, "$1")
    text = text.str.replace(r"(UTC|GMT)([-+])([0-9](:[0-9]{2})?)$", "$1${2}0$3")
    text = text.str.replace(rf"(:[0-9]{{2}}.*{_OFFSET}) ?(?:[A-Za-z]{{2,5}}|[-+][0-9]{{2,4}}|\(.*\)|\[.*\])$", "$1")
    text = text.str.replace(rf"{_ZONE_NAME} ?\(?(?:UTC|GMT)?({_OFFSET})\)?$", "$1 $3")
    return text.str.replace(_NAMED, "$1$3"), text.str.extract(_NAMED, 2)


def shape_of(text: pl.Expr) -> pl.Expr:
    """The same for times that one pattern can read."""
    return text.str.replace_all("[0-9]", "9").str.replace_all("[A-Z]?[a-z]{2,}", "a")


@lru_cache(maxsize=256)
def patterns_of(text: str) -> dict[str, str]:
    """By the order of day, month and year that each assumes. Empty if the text does not look like a time."""
    if len(text) > 80:
        return {}
    text = re.sub(DAYS_LATER, "", text)
    for number, order in enumerate(_ORDERS):
        if not (parts := order.fullmatch(text)):
            continue
        dates = {ONE_WAY: "%B %d"} if number == 3 else _date_patterns(parts["date"])
        weekday, clock = f"%A{parts['after']}" if parts["weekday"] else "", _clock_pattern(parts)
        template = "{clock}{join}{date}" if number == 2 else "{date}{join}{clock}" + " %Y" * (number == 3)
        if dates:
            return {how: weekday + template.format(date=d, join=parts["join"], clock=clock) for how, d in dates.items()}
    return _date_patterns(text)


def has_time_cell(cells: Iterable[str]) -> bool:
    return any(map(_looks_like_time, cells))


@lru_cache(maxsize=4096)
def _looks_like_time(cell: str) -> bool:
    """It tells rows from headers, whose names may be numbers or ranges such as 1-5."""
    if not 5 < len(cell := cell.strip()) < 100 or not re.search("[0-9]", cell):
        return False
    is_known = any(not lacks_year(each) or ":" in each for each in patterns_of(cell).values())
    is_count = re.fullmatch(r"[0-9]{10,19}(\.[0-9]+)?", cell)
    return bool(
        is_known or is_count or re.match(r"[\w ,./-]{0,20}[0-9][\w ,./-]{0,12}[ T_][0-9]{1,2}:[0-9]{2}\b", cell)
    )


def _date_patterns(text: str) -> dict[str, str]:
    for shape, patterns in _DATES:
        if parts := re.fullmatch(shape, text, re.ASCII):
            return {order: parts.expand(pattern) for order, pattern in patterns.items()}
    return {}


def _clock_pattern(parts: re.Match[str]) -> str:
    if compact := parts["compact"]:
        clock = "%H%M" + "%S" * (len(compact) > 4) + "%.f" * (len(compact) > 6)
    else:
        clock = ("%I" if parts["half"] else "%H") + f"{parts['colon']}%M"
        clock += f"{parts['second'][0]}%S" if parts["second"] else ""
        if fraction := parts["fraction"]:
            # Polars is several times faster with a fixed number of digits.
            fixed = len(fraction) - 1 in (3, 6, 9)
            clock += f"{fraction[0]}%{len(fraction) - 1}f" if fixed else "%.f"
        clock += f"{parts['half'][:-2]}%p" if parts["half"] else ""
    zone = f"{parts['named'] or ''}%#z" if parts["offset"] else parts["zone"]
    return f"{clock}{parts['gap']}{zone}{parts['suffix'] or ''}"


def as_strptime(pattern: str) -> str:
    """As users write it in a definition."""
    return re.sub(r"%[369]f", "%f", pattern.replace("%#z", "%z").replace("%.f", ".%f"))


def lacks_offset(pattern: str) -> bool:
    return not re.search(r"%[:#]*z|%[s+]|(?<!%)Z$|UTC|GMT", pattern)


def lacks_year(pattern: str) -> bool:
    return not re.search("%-?[YyFDs+]", pattern)


def lacks_century(pattern: str) -> bool:
    return bool(re.search("%-?[yD]", pattern))
