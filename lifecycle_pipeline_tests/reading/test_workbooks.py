import io
import zipfile
from datetime import date, datetime, time

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.reading.support import read, workbook, zipped
from lifecycle_pipeline_tests.support import at


def test_the_table_is_found_below_a_title_on_a_later_sheet():
    rows = [
        ["Report"],
        [],
        ["T", "k", "v"],
        [datetime(2024, 1, 1, 10), 200, 0.1 + 0.7],
        [],
        [date(2024, 1, 2), "007", "n/a"],
    ]
    found = read(workbook(notes=[["Read me"]], data=[*rows, ["Total", None, 1]]), {"k": "text", "v": "float"})
    assert found.rows == [(at("01-01 10:00"), "200", 0.1 + 0.7), (at("01-02"), "007", None)]
    assert [line for line, _ in found.rejected] == [7]


def test_real_numbers_keep_their_point_among_text_with_a_decimal_comma():
    rows = [["t", "v"], *([date(2024, 1, 1), cell] for cell in (1.234, "1.234", "2,5"))]
    assert [row[1] for row in read(workbook(a=rows)).rows] == [1.234, 1234, 2.5]


def test_a_date_and_a_time_of_day_are_joined():
    content = workbook(a=[["day", "clock", "v"], [date(2024, 1, 2), time(3, 4), 1]])
    assert read(content, {"t": {"type": "datetime", "from": ["day", "clock"]}, "v": "float"}).rows == [
        (at("01-02 03:04"), 1)
    ]


def test_two_sheets_of_rows_need_a_choice():
    content = workbook(jan=[["t", "v"], [date(2024, 1, 1), 1]], feb=[["t", "v"], [date(2024, 2, 1), 2]])
    with pytest.raises(InputError, match=r"input\.sheet: 'jan' or input\.sheet: 'feb'"):
        read(content)
    assert read(content, sheet="Feb").rows == [(at("02-01"), 2)]
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read(content[:-100])


def test_keys_and_times_that_are_merged_over_rows_hold_for_each_but_a_measure_counts_once():
    def write(sheet):
        sheet.write_row("B2", ["t", "k", "n", "v"])
        for place, value in {"B3:B4": "2024-01-02", "C3:C4": "a", "D3:D4": 7, "E3:E4": 1.5}.items():
            sheet.merge_range(place, value)
        sheet.write_row("F2", ["w"])
        sheet.write_column("F3", [1, 2])

    fields = {"k": "text", "n": {"type": "integer", "operations": ["GROUPBY"]}, "v": "float", "w": "float"}
    assert read(workbook(a=write), fields).rows == [(at("01-02"), "a", 7, 1.5, 1), (at("01-02"), "a", 7, None, 2)]


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v></v>", b"<v/>", b"", b"<v>3</v>"])
def test_a_formula_is_read_by_its_stored_value_and_refused_without_one(stored):
    archive = zipfile.ZipFile(io.BytesIO(workbook(a=[["=TODAY()"], ["t", "v"], [date(2024, 1, 2), "=1+2"]])))
    content = zipped(
        **{name: archive.read(name).replace(b"2</f><v>0</v>", b"2</f>" + stored) for name in archive.namelist()}
    )
    if b"3" in stored:
        assert read(content).rows == [(at("01-02"), 3)]
    else:
        with pytest.raises(InputError, match="C3 has a formula"):
            read(content)
        assert len(read(content, {}, skip="v").rows) == 1
