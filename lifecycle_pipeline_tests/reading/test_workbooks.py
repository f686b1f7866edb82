import io
from datetime import date, datetime, time

import pytest
import xlsxwriter

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.reading.support import read
from lifecycle_pipeline_tests.support import at


def workbook(**sheets):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return file.getvalue()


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
