"""The strptime patterns that a written time can have."""

import re
from functools import lru_cache

import polars as pl

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
ONE_WAY = ""
MOST_SHAPES = 64
# The first group is the last part of the interval's start.
INTERVAL_END = r"(:[0-9]{2}(?:\.[0-9]+)?Z?)(?: - | to |/)[0-9]+[-./].*$"

_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>[:.])\d\d(?P<second>[:.]\d\d(?P<fraction>[.,]\d{1,9})?)?(?P<half> ?[AaPp][Mm])?"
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
)


# Names such as CST and IST stand for several zones, and are left out.
_ZONE_NAMES = {
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "EST": -5,
    "EDT": -4,
    "PST": -8,
    "PDT": -7,
}


def simplified(text: pl.Series) -> pl.Series:
    """Without what no pattern can express: a comma before the fraction, a zone's name, or the end of an interval."""
    text = text.str.replace(r"(:[0-9]{2}),([0-9])", "$1.$2").str.replace(INTERVAL_END, "$1")
    text = text.str.replace(r"([-+][0-9]{4}) (?:[A-Z]{2,5}|\(.*\))$", "$1")
    return text.str.replace_many({f" {name}": f" {hours:+03}00" for name, hours in _ZONE_NAMES.items()})


def shape_of(text: pl.Expr) -> pl.Expr:
    """The same for times that one pattern can read."""
    return text.str.replace_all("[0-9]", "9").str.replace_all("[A-Z]?[a-z]{2,}", "a")


@lru_cache(maxsize=256)
def patterns_of(text: str) -> dict[str, str]:
    """By the order of day, month and year that each assumes. Empty if the text does not look like a time."""
    if len(text) > 80:
        return {}
    for number, order in enumerate(_ORDERS):
        if not (parts := order.fullmatch(text)):
            continue
        dates = {ONE_WAY: "%B %d"} if number == 3 else _date_patterns(parts["date"])
        weekday, clock = f"%A{parts['after']}" if parts["weekday"] else "", _clock_pattern(parts)
        template = "{clock}{join}{date}" if number == 2 else "{date}{join}{clock}" + " %Y" * (number == 3)
        if dates:
            return {how: weekday + template.format(date=d, join=parts["join"], clock=clock) for how, d in dates.items()}
    return _date_patterns(text)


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


def has_offset(pattern: str) -> bool:
    return bool(re.search(r"%[:#]*z|%[s+]|(?<!%)Z$|UTC|GMT", pattern))
