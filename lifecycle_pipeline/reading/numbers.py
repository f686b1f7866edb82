"""Numbers in any common spelling, never rounded."""

import math
from collections import Counter
from collections.abc import Callable, Collection

import polars as pl

from lifecycle_pipeline.model.field import DECIMAL_DIGITS
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.reading.cells import Fault, Parsed, blanked, lost, tidy_values

_NOT_A_NUMBER = "is not a number"
_TOO_LARGE = "is too large for an integer"
_ROUNDED = "would be rounded as a float"
# Below this, a float holds every whole number.
_FLOAT_GAPS = 2**53
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_VOTERS = 2000
# Ends a real number that stands in a column of text. Its point is a decimal point, whatever the text uses.
REAL_NUMBER = "e0"


def _group_marks(mark: str) -> str:
    return f"[{_OTHER_MARK[mark]} '\u2019]"


def _pattern(mark: str) -> str:
    group = _group_marks(mark)
    # In India, only the last group has three digits.
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{2}})*|(?:{group}[0-9]{{3}})*){group}[0-9]{{3}}"
    return rf"^[-+]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?$"


def signed(text: pl.Series) -> pl.Series:
    """Accountants' (5) and 5-, and the typographic minus, become -5."""
    return text.str.replace(r"^(?:\(([^-+].*)\)|[−–](.+)|([^-+].*)-)$", "-$1$2$3")


def with_marks(cells: pl.Series) -> pl.Series:
    return cells.filter(cells.str.contains_any([".", ","]))


def votes_for_mark(cells: pl.Series) -> Counter[str]:
    """How many of the values can be read with only this decimal mark."""
    marked = with_marks(cells)
    text = signed(tidy_values(marked.filter(~marked.str.contains(f"{_EITHER_WAY}|{REAL_NUMBER}$")).head(_VOTERS), ()))
    point, comma = (text.str.contains(_pattern(mark)) for mark in ".,")
    return +Counter({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})


def readable_either_way(cells: pl.Series) -> pl.Series:
    """Like 1,234 and 1.234."""
    return signed(tidy_values(cells, ())).str.contains(_EITHER_WAY).fill_null(False)


def plain_text(tidy: pl.Series, mark: str) -> pl.Series:
    """As programs write them. Missing where the text is no number."""
    text = signed(tidy)
    plain = text.str.replace_all(_group_marks(mark), "").str.replace(",", ".", literal=True)
    return blanked(plain, ~text.str.contains(_pattern(mark)))


def is_plain(cells: pl.Series, mark: str | None) -> bool:
    text = cells.str.replace(",", ".", literal=True) if mark == "," else cells
    return text.cast(pl.Float64, strict=False).null_count() == cells.null_count()


def without_unit(cells: pl.Series, unit: str) -> pl.Series:
    """Only the field's own unit may stand beside a number: 12 kB in a column of MB is no 12."""
    if not unit or not cells.str.contains(unit, literal=True).any():
        return cells
    sign = pl.escape_regex(unit)
    return cells.str.replace(rf"^(\s*[-+(−]?)\s*{sign}\s*(.*[0-9].*)$|^(.*[0-9])\s*{sign}(\)?\s*)$", "$1$2$3$4")


def read_numbers(cells: pl.Series, column: Column, mark: Callable[[], str], missing: Collection[str]) -> Parsed:
    """`mark` gives the decimal mark of text, and is asked only if that matters."""
    if missing and len(codes := pl.Series(list(missing)).cast(pl.Float64, strict=False).drop_nulls()):
        cells = blanked(cells, cells.cast(pl.Float64, strict=False).is_in(codes.implode()))
    if cells.dtype.is_float():
        return _from_floats(cells if column.type != "float" else cells.cast(pl.Float64), column)
    if cells.dtype == pl.String:
        return _from_text(cells, column, mark, missing)
    if column.type == "float":
        floats = cells.cast(pl.Float64)
        return floats, [] if getattr(cells.dtype, "scale", 0) else _rounded(cells, floats)
    if column.type == "integer" and cells.dtype.is_integer():
        whole = cells.cast(pl.Int64, strict=False)
        return whole, lost(cells, whole, _TOO_LARGE)
    return _exact(cells.cast(pl.String), column)


def may_be_rounded(values: pl.Series) -> bool:
    """Whether these are floats, of which one is so large that a whole number may have been rounded to it."""
    if values.dtype != pl.Float64:
        return False
    ends = (values.min(), values.max())
    return any(isinstance(end, float) and abs(end) >= _FLOAT_GAPS for end in ends)


def _rounded(cells: pl.Series, floats: pl.Series) -> list[Fault]:
    """The whole numbers that changed. What has a point, an exponent or more than 38 digits was written as a float."""
    if not may_be_rounded(floats):
        return []
    changed = (cells.cast(pl.Int128, strict=False) != floats.cast(pl.Int128, strict=False)).fill_null(False)
    if changed.any():
        # JavaScript and Go write a large float as its shortest digits, filled up with zeros. Those digits come back.
        changed &= significant_digits(cells.cast(pl.String)) != significant_digits(floats.cast(pl.String))
    return [Fault(changed, _ROUNDED)] if changed.any() else []


def significant_digits(text: pl.Series) -> pl.Series:
    return text.str.replace_all("[eE].*|[^0-9]", "").str.strip_chars("0")


def _from_floats(values: pl.Series, column: Column) -> Parsed:
    faults = []
    # A sum is finite only if every value is, and costs far less than asking each.
    if not math.isfinite(values.sum()):
        faults = [Fault(infinite, "is infinite")] if (infinite := values.is_infinite()).any() else []
        values = blanked(values, ~values.is_finite())
    if column.type == "float":
        return values, faults
    if column.type == "integer":
        fractional = values != values.floor()
        whole = blanked(values, fractional).cast(pl.Int64, strict=False)
        return whole, faults + [Fault(fractional, "is not a whole number")] * fractional.any() + lost(
            values, whole, _TOO_LARGE
        )
    exact, inexact = _exact(values.cast(pl.String), column)
    return exact, faults + inexact


def _from_text(cells: pl.Series, column: Column, mark: Callable[[], str], missing: Collection[str]) -> Parsed:
    if missing:
        cells = blanked(cells, cells.is_in(list(missing)))
    if column.type == "integer" and (whole := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
        return whole, []
    text, decimal_mark = cells, mark()
    if decimal_mark == ",":
        text = blanked(cells, cells.str.contains(r"\.[^e]*$")).str.replace(",", ".", literal=True)
    values, faults = text.cast(pl.Float64, strict=False), []
    if values.null_count() > cells.null_count():
        odd = (values.is_null() & cells.is_not_null()).arg_true()
        tidy = tidy_values(cells.gather(odd), missing)
        mended = plain_text(tidy, decimal_mark)
        values = values.scatter(odd, mended.cast(pl.Float64, strict=False))
        if column.type != "float" or may_be_rounded(values):
            text = text.clone().scatter(odd, mended)
        if len(wrong := odd.filter(mended.is_null() & tidy.is_not_null())):
            faults = [Fault(pl.repeat(False, len(cells), eager=True).scatter(wrong, True), _NOT_A_NUMBER)]
    values, infinite = _from_floats(values, Column(column.id, column.name, "float"))
    if column.type == "float":
        return values, faults + infinite + _rounded(text, values)
    exact, inexact = _exact(blanked(text, values.is_null()), column)
    return exact, faults + infinite + inexact


def _exact(text: pl.Series, column: Column) -> Parsed:
    """Polars rounds when it casts, so the text is first asked how many decimal places it needs."""
    scale = column.scale if column.type == "decimal" else 0
    faults = []
    if text.str.contains(rf"[eE]|\.[0-9]{{{scale}}}0*[1-9]").any():
        parts = text.str.extract_groups(r"([0-9]*)\.?([0-9]*)(?:[eE]([-+]?[0-9]+))?$").struct.unnest()
        whole, fraction, exponent = pl.col("1"), pl.col("2"), pl.col("3").cast(pl.Int64, strict=False).fill_null(0)
        digits = (whole + fraction).str.strip_chars_end("0").str.len_bytes().cast(pl.Int64)
        too_fine = parts.select((digits > 0) & (digits - whole.str.len_bytes() - exponent > scale)).to_series()
        if too_fine.any():
            faults = [Fault(too_fine, f"has more than {scale} decimal places" if scale else "is not a whole number")]
            text = blanked(text, too_fine)
    if column.type == "integer":
        values = text.cast(pl.Decimal(38, 0), strict=False).cast(pl.Int64, strict=False)
        return values, faults + lost(text, values, _TOO_LARGE)
    values = text.cast(pl.Decimal(DECIMAL_DIGITS, scale), strict=False).cast(pl.Decimal(38, scale))
    return values, faults + lost(text, values, f"has more than {DECIMAL_DIGITS - scale} digits before the point")
