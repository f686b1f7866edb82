"""Titles, headers in mid-file, and quotes."""

import re
from datetime import datetime

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline_tests.reading.support import read, workbook
from lifecycle_pipeline_tests.support import at

CLIMATE = {"temp": "float", "rh": "float"}
FIRST, SECOND = "t,temp,rh\n2024-03-01 08:00,20,80\n", "2024-03-01 09:00"
BOTH = [(at("03-01 08:00"), 20, 80), (at("03-01 09:00"), 21, 81)]
LATER = {
    "swapped": f"t,rh,temp\n{SECOND},81,21\n",
    "commented": f"# t,rh,temp\n{SECOND},81,21\n",
    "commented, with spaces": f"# t rh temp\n{SECOND},81,21\n",
    "quoted, in capitals": f'"T", "RH", "Temp"\n{SECOND},81,21\n',
    "above many comments": "# t rh temp\n" + "# a note\n" * 6 + f"{SECOND},81,21\n",
    "with another delimiter": f"t;rh;temp\n{SECOND},81,21\n",
    "time last": f"rh,temp,t\n81,21,{SECOND}\n",
    "after a mark and CRLF": f"\ufefft,rh,temp\r\n{SECOND},81,21\r\n",
    "below a title": f"\nSecond logger\nSite,roof\n\nt,rh,temp\n{SECOND},81,21\n",
    "after one without rows": f"t,temp\nt,rh,temp\n{SECOND},81,21\n",
}


@pytest.mark.parametrize("size", [12, 33, 45, 1000])
@pytest.mark.parametrize("way", LATER)
def test_rows_are_read_by_the_header_above_them(way, size, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", max(33, size))
    found = read(FIRST + LATER[way], CLIMATE)
    assert found.rows == BOTH
    assert found.rejected == [] or (way, size < 1000) == ("below a title", True)


def test_so_are_rows_of_text_and_rows_under_names_that_are_numbers():
    found = read(f"t,a,b\n2024-03-01,x,y\nt,b,a\n{SECOND},y,x\n", {"a": "text", "b": "text"})
    assert [row[1:] for row in found.rows] == [("x", "y")] * 2
    found = read(f"t,400,500\n2024-03-01,4,5\nt,500,400\n{SECOND},5,4\n", {"400": "float", "500": "float"})
    assert ([row[1:] for row in found.rows], found.rejected) == ([(4, 5)] * 2, [])


@pytest.mark.parametrize("delimiter", " \t")
def test_a_log_whose_fields_change(delimiter):
    log = (
        "#Fields: d c v\n2024-03-01 08:00:00 1\n#Date: 2024-03-01 09:00:00\n#Fields: d c k v\n2024-03-01 09:00:00 a 2\n"
    )
    log = re.sub("(?m)^2.*", lambda row: row[0].replace(" ", delimiter), log)
    found = read(log, {"t": {"type": "datetime", "from": ["d", "c"]}, "k": "text", "v": "float"})
    assert ([row[1:] for row in found.rows], found.rejected) == ([(None, 1), ("a", 2)], [])


@pytest.mark.parametrize(("size", "delimiter"), [(75, ","), (1000, ","), (1000, ";"), (1000, ", ")])
def test_each_table_of_influxdb_has_its_own_values_for_empty_cells(size, delimiter, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", size // 3)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", size)
    table = "#datatype,string,dateTime,long\n#default,{},,\n,result,t,v\n,,2024-03-01,1\n\n".replace(",", delimiter)
    found = read(table.format("min") + table.format("max"), {"result": "text", "v": "float"})
    assert ([row[1] for row in found.rows], found.rejected) == (["min", "max"], [])


SYSSTAT = (
    "h;-1;2024-03-01 07:00:00 UTC;LINUX-RESTART\t(8 CPU)\n"
    "# host;t;user;idle\nh;2024-03-01 08:00:00 UTC;1;99\n# host;t;tps;rtps\nh;2024-03-01 08:00:00 UTC;5;6\n"
    "h;-1;2024-03-01 08:30:00 UTC;LINUX-RESTART\t(8 CPU)\n# host;t;user;idle\nh;2024-03-01 09:00:00 UTC;2;98\n"
)


@pytest.mark.parametrize("unknown", ["refuse", "ignore"])
def test_tables_of_other_things_are_refused_with_their_number_until_one_is_chosen(unknown):
    cpu, disk = ({"host": "text"} | dict.fromkeys(names, "float") for names in (("user", "idle"), ("tps", "rtps")))
    for fields in (cpu, disk):
        with pytest.raises(InputError, match=r"(?s)It has 2 tables.*2: host, t, tps, rtps.*input\.table"):
            read(SYSSTAT, fields, unknown_fields=unknown)
    found = read(SYSSTAT, cpu, table=1)
    assert ([row[2] for row in found.rows], found.rejected) == ([1, 2], [])
    assert [row[2] for row in read(SYSSTAT, disk, table=2).rows] == [5]
    with pytest.raises(InputError, match="it has 2 tables"):
        read(SYSSTAT, cpu, table=3)


def test_a_first_table_without_the_time_field_is_no_title():
    with pytest.raises(InputError, match="It has 2 tables"):
        read(f"when,x\n2024-03-01,1\n2024-03-02,2\nt,v\n{SECOND},3\n")


def test_a_workbook_with_a_second_header():
    rows = [
        ["t", "temp", "rh"],
        [datetime(2024, 3, 1, 8), 20, 80],
        [],
        ["t", "rh", "temp"],
        [datetime(2024, 3, 1, 9), 81, 21],
    ]
    assert read(workbook(a=rows), CLIMATE).rows == BOTH
    assert read(workbook(a=rows), CLIMATE, table=2).rows == BOTH[1:]


def test_a_header_whose_names_are_all_new_is_one():
    with pytest.raises(InputError, match="2 tables"):
        read(f"{FIRST}Sample Time,volts,amps\n{SECOND},81,21\n", CLIMATE)
    assert read(f"{FIRST}# t was reset\nInvalid Date,,\n{SECOND},21,81\n", CLIMATE).rows == BOTH


def test_what_only_looks_like_a_header_changes_nothing():
    found = read(
        f't,k,v\n2024-03-01,"a\nt,v,k\nb",1\nnot a date,x,y\n# a, b, c\n{SECOND},t,2\n', {"k": "text", "v": "float"}
    )
    assert [row[1:] for row in found.rows] == [("a\nt,v,k\nb", 1), ("t", 2)]


@pytest.mark.parametrize(
    "above",
    [
        "Report, by site, by hour, final, really\nt,v",
        "Site;Roof;North\nt,v",
        "# t; and; v; follow\nt,v",
        "# t,v",
        "#t,v",
        "// t,v",
        "% t, v",
        "# Columns: t,v",
        "# t v",
        "note\n" * 200 + "t,v",
    ],
    ids=lambda above: above[:12],
)
def test_titles_and_headers_in_comments(above):
    found = read(f"{above}\n2024-03-01,1\n2024-03-02,2\n")
    assert ([row[1] for row in found.rows], found.rejected) == ([1, 2], [])


@pytest.mark.parametrize("lines", [205, 400])
def test_a_title_past_the_limit_is_named(lines):
    for content in (
        "Made,2024-01-01\n" + "note\n" * lines + FIRST,
        workbook(a=[["note"]] * lines + [["t", "v"], [datetime(2024, 3, 1), 1]]),
    ):
        with pytest.raises(InputError, match="limit of 200 lines"):
            read(content, CLIMATE)


def test_only_as_many_footer_lines_as_stated_are_passed_over():
    content = FIRST + "oops,1,2\n" + f"{SECOND},21,81\n2024-03-0\nTotal,41,161\nPrinted on 2024-03-02 at 10:00\n"
    assert [line for line, _ in read(content, CLIMATE, footer_rows=9).rejected] == [3, 5]
    assert [line for line, _ in read(content, CLIMATE, footer_rows=1).rejected] == [3, 5, 6]


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize(
    "cells",
    [
        ['"Big" pump', "b"],
        ['5" disk', "b", '3" disk'],
        ['"open', "b", '"again'],
        ['a "b" c', '"x" and "y"'],
    ],
)
def test_quotes_that_enclose_no_cell_are_text(cells, delimiter):
    content = "t,k,v\n" + "".join(f"2024-03-01,{cell},1\n" for cell in cells)
    found = read(content.replace(",", delimiter), {"k": "text", "v": "float"})
    assert ([row[1] for row in found.rows], found.rejected) == (cells, [])


@pytest.mark.parametrize("row", ["2024-03-01\t{}\t1\n", "2024-03-01\t1\t{}\n"])
def test_two_stray_quotes_swallow_no_rows(row):
    cells, fields = ['"open', "b", 'shut"', "d"], {"a": "text", "b": "text"}
    content = "t\ta\tb\n" + "".join(map(row.format, cells))
    with pytest.raises(InputError, match=r"(?s)lines 2 to 4.*input\.quote"):
        read(content, fields)
    assert [set(each[1:]) - {"1"} for each in read(content, fields, quote="none").rows] == [{cell} for cell in cells]
    assert len(read(content, fields, quote='"').rows) == 2


@pytest.mark.parametrize("cell", ['a "b" \nc', '"\n"', 'a\n\n  b "" \n,c'])
def test_a_cell_of_several_lines_keeps_every_character(cell):
    escaped = cell.replace('"', '""')
    assert read(f't,v\n2024-03-01 08:00,"{escaped}"', {"v": "text"}).rows[0][1] == cell


@pytest.mark.parametrize("names", ["wann,feuchte,grad", "# wann,feuchte,grad", "x,ch2,ch1"])
def test_words_that_could_be_names_never_leave_rows_under_the_old_header(names):
    with pytest.raises(InputError, match=r"(?s)2 tables.*remove that line"):
        read(f"{FIRST}{names}\n{SECOND},81,21\n", CLIMATE)


@pytest.mark.parametrize("line", ["ERR,ERR,ERR", "never,NA,x", "not a time,x,y"])
def test_a_row_that_has_lost_its_values_is_no_header(line):
    found = read(f"{FIRST}{line}\n{SECOND},21,81\n", CLIMATE)
    assert (found.rows, len(found.rejected)) == (BOTH, 1)


def test_influxdb_defaults_hold_wherever_the_column_of_annotations_stands():
    table = "long,string,#datatype,dateTime\n,{},#default,\nv,result,,t\n1,,,2024-03-01\n\n"
    found = read(table.format("min") + table.format("max"), {"result": "text", "v": "float"})
    assert ([row[1] for row in found.rows], found.rejected) == (["min", "max"], [])
