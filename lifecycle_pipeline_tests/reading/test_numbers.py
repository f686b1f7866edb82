import gzip
from decimal import Decimal

import polars as pl
import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline_tests.reading.support import column, parquet, read
from lifecycle_pipeline_tests.support import at

CENTS = {"type": "decimal", "scale": 2}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "+.5", " 2 ", "NaN", "-", "None", "?"], [1000, 0.5, 2, None, None, None, None]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1,234", "1,234,567", "12,34,567"], [1234, 1234567, 1234567]),
        (["1\u202f234,5", "1'234,5"], [1234.5, 1234.5]),
        (["(5)", "5-", "−5", '="5"', "\uff15"], [-5, -5, -5, 5, 5]),
        (["1.234"], [1.234]),
    ],
)
def test_spellings(cells, values):
    assert column(cells, "float") == (values, [])


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", "\t"), ("1.234", ";"), ('"1,234"', ",")])
def test_a_mark_that_nothing_settles_is_refused_with_the_key_that_would(cell, delimiter):
    with pytest.raises(InputError, match=r"(?s)ambiguous.*line 3.*input\.decimal"):
        column(["7", cell], "float", delimiter)
    assert {column([cell], "float", delimiter, decimal=mark)[0][0] for mark in ".,"} == {1.234, 1234}


def test_a_mark_is_settled_by_a_later_block_or_another_column(monkeypatch):
    assert read("t;v;w\n2024-01-01;1.234;2,5\n", {"v": "float", "w": "float"}).rows[0][1:] == (1234, 2.5)
    monkeypatch.setattr(text, "BLOCK_BYTES", 40)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 40)
    assert column(["1.234"] * 9 + ["2,5"] * 9 + ["1.234"], "float", ";")[0] == [1234] * 9 + [2.5] * 9 + [1234]


def test_nothing_is_rounded_or_cut():
    values, reasons = column(["12.0", "1e3", "9007199254740993", "1.5", "1e-1", "9" * 19, "inf", "12 kg"], "integer")
    assert values == [12, 1000, 9007199254740993]
    assert [reason.split("' ")[1] for reason in reasons] == [
        *["is not a whole number"] * 2,
        *["is too large for an integer", "is infinite", "is not a number"],
    ]
    values, reasons = column(["1.500", "150e-2", "9" * 26 + ".99", "1.005", "1e-3", "1" + "0" * 26], CENTS)
    assert (values, len(reasons)) == ([Decimal("1.5"), Decimal("1.5"), Decimal("9" * 26 + ".99")], 3)


@pytest.mark.parametrize(
    ("field", "given", "kept"),
    [
        ("float", [1.5, float("nan"), float("inf")], [1.5, None]),
        ("integer", [2.0, 2.5, 1e30, 2.0**60], [2, 2**60]),
        ("integer", pl.Series([1, 2**64 - 1], dtype=pl.UInt64), [1]),
        ("float", [2**53, 2**53 + 1, -(2**53) - 1, 2**60, 10**18 + 100, 2**63 - 1], [2**53, 2**60, 1e18 + 100]),
        ("float", [Decimal(2**53 + 1), Decimal(2**53 + 2)], [2**53 + 2]),
        (CENTS, [0.1, 0.125], [Decimal("0.1")]),
        (CENTS, [Decimal("1.250"), Decimal("1.255")], [Decimal("1.25")]),
        ("text", [200, 404], ["200", "404"]),
        ("boolean", [0, 1, 2], [False, True]),
    ],
)
def test_typed_values_obey_the_same_rules(field, given, kept):
    found = read(parquet(t=[at("01-01")] * len(given), v=given), {"v": field})
    assert ([row[1] for row in found.rows], len(found.rejected)) == (kept, len(given) - len(kept))


@pytest.mark.parametrize("line", ["2024-01-01,{}", '{{"t": "2024-01-01", "v": {}}}'])
def test_a_float_takes_a_whole_number_only_unchanged(line):
    def read_cells(*cells):
        return read("t,v\n" * ("{{" not in line) + "".join(line.format(cell) + "\n" for cell in cells))

    as_floats = ["9007199254740993.0", "9.007199254740993e15", "12345678901234567000", "1.2345678901234567e19"]
    found = read_cells(*(good := [0.5, 2**53, 2**63, *as_floats, 10**300]))
    assert ([row[1] for row in found.rows], found.rejected) == (list(map(float, good)), [])
    for bad in (2**53 + 1, -(2**53) - 1, 2**64 - 1, '"9,007,199,254,740,993"'):
        found = read_cells(0.5, bad)
        assert (len(found.rows), found.rejected[0][1].endswith("would be rounded as a float")) == (1, True)


def test_compressed_parquet():
    assert read(gzip.compress(parquet(t=[at("01-01")], v=[1.5]))).rows == [(at("01-01"), 1.5)]


def test_bounds_units_and_more_spellings_of_missing():
    field = {"type": "float", "min": 0, "max": 100, "unit": "%"}
    values, reasons = column(["5 %", "-999", "-999.0", "kaputt", "101", "-1", "5 kg"], field, missing=[-999, "kaputt"])
    assert values == [5, None, None, None]
    assert reasons == [
        "v: '101' is above the maximum of 100",
        "v: '-1' is below the minimum of 0",
        "v: '5 kg' is not a number",
    ]


def test_truth_values():
    assert column(["TRUE", "no", "1", "NA", "maybe"], "boolean") == (
        [True, False, True, None],
        ["v: 'maybe' is not true or false"],
    )
