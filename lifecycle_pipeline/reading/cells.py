"""Text as people type it and spreadsheets save it."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

# These can be real text, and cannot be a number, a time or a truth value. Letter case does not count.
NO_VALUE = (
    *("", "na", "n/a", "#n/a", "n.a.", "<na>", "null", "(null)", "\\n", "nan", "-nan", "nat", "none", "nil"),
    *("-", "–", "—", "--", "?"),
)
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0", "0.0"), False
)
_UNTIDY_ENDS = " \t\n\v\f\r\0="


@dataclass(frozen=True)
class Fault:
    """The values of one column that are wrong in one way."""

    rows: pl.Series
    complaint: str


Parsed = tuple[pl.Series, list[Fault]]


def lost(before: pl.Series, after: pl.Series, complaint: str) -> list[Fault]:
    """The values that a step could not convert."""
    if after.null_count() == before.null_count():
        return []
    return [Fault(after.is_null() & before.is_not_null(), complaint)]


def blanked(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    return values.set(unwanted.fill_null(False), None) if unwanted.any() else values


def _trimmed(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.replace(r'^="(.*)"$', "$1")


def composed(text: pl.Series) -> pl.Series:
    """macOS writes an accent as a character of its own, which would make two keys of one."""
    if len(text) < 100:
        is_ascii = "".join(filter(None, text.to_list())).isascii()
    else:
        is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize("NFC")


def is_tidy(cells: pl.Series, missing: Collection[str]) -> bool:
    if len(cells) > 1000:
        bare_ascii = cells.str.strip_chars(_UNTIDY_ENDS).str.len_chars().sum() == cells.str.len_bytes().sum()
        return bare_ascii and not cells.is_in(list(missing)).any()
    # For a few values, Python is done before Polars has planned its query.
    distinct = set(cells.to_list()) - {None}
    return distinct.isdisjoint(missing) and all(
        each.isascii() and each == each.strip(_UNTIDY_ENDS) for each in distinct
    )


def tidy_text(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    if is_tidy(cells, missing):
        return cells
    text = _trimmed(pl.first().str.strip_chars_end("\0")).str.normalize("NFC")
    tidy = cells.to_frame("cell").select(text).to_series()
    return blanked(tidy, tidy.is_in(list(missing)))


def tidy_values(cells: pl.Series, missing: Collection[str]) -> pl.Series:
    """For cells that are to become anything but text."""
    tidy = cells.to_frame("cell").select(_trimmed(pl.first().str.normalize("NFKC"))).to_series()
    return blanked(tidy, tidy.str.to_lowercase().is_in([*NO_VALUE, *map(str.lower, missing)]))


def read_booleans(text: pl.Series, missing: Collection[str]) -> Parsed:
    spellings = text.unique().drop_nulls()
    tidy = tidy_values(spellings, missing).str.to_lowercase()
    truths = tidy.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
    values = text.replace_strict(spellings, truths, default=None, return_dtype=pl.Boolean)
    wrong = spellings.filter(tidy.is_not_null() & truths.is_null())
    return values, [Fault(text.is_in(wrong.implode()), "is not true or false")] if len(wrong) else []


def shown(text: object, limit: int = 60) -> str:
    whole = str(text)
    return whole if len(whole) <= limit else f"{whole[:limit]}…"
