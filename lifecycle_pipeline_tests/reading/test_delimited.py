import bz2
import gzip
import lzma

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline.reading.content import zstd
from lifecycle_pipeline_tests.reading.support import read, zipped
from lifecycle_pipeline_tests.support import at

FIELDS = {"site name": "text", "v": "float"}
CLEAN = "t,site name,v\n2024-01-13 10:00:00,Café Zürich,1234.5\n2024-01-14 11:30:00,007,\n"
ROWS = [(at("01-13 10:00"), "Café Zürich", 1234.5), (at("01-14 11:30"), "007", None)]

SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("é", "e\u0301"),
    "title": "Sites, by hour\nExported,2024-02-01\n\n" + CLEAN,
    "comments": "# one\n# two, three\n" + CLEAN + "# end\n",
    "commented header": "# " + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "header again": CLEAN + "t,site name,v\n",
    "header spelled otherwise": CLEAN.replace("t,site name,v", " T , Site_Name ,V"),
    "spaces": CLEAN.replace(",", " , "),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "other order": "v,t,site name\n1234.5,2024-01-13T10:00Z,Café Zürich\nNA,2024-01-14T12:30+01:00,007\n",
    "padded quotes": 't, "site name", v\n2024-01-13 10:00, "Café Zürich", "1,234.5"\n2024-01-14 11:30, "007", ""\n',
    "german": 't;site name;v\n13.01.2024 10:00;Café Zürich;1.234,5\n14.01.2024 11:30;="007";#N/A\n',
    "american": 't,site name,v\n1/13/24 10:00 AM,Café Zürich,"1,234.50"\n1/14/24 11:30 AM,007,null\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(**{"in/": "", "in/rows.csv": CLEAN, "__MACOSX/in/._rows.csv": "x", "README.txt": "Hello"}),
    "zstd": zstd.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_the_rows_are_the_same(way):
    found = read(SAVED[way], FIELDS)
    assert (found.rows, found.rejected) == (ROWS, [])


def test_another_code_page_is_read_once_it_is_named():
    assert read("t,v\n2024-01-01,Größe ÄÖÜ\n".encode("cp1252"), {"v": "text"}).rows[0][1] == "Größe ÄÖÜ"
    with pytest.raises(InputError, match=r"input\.encoding"):
        read("t,v\n2024-01-01,Москва\n".encode("cp1251"), {"v": "text"})
    content = "t,v\n2024-01-01,東京の観測所\n".encode("shift_jis")
    assert read(content, {"v": "text"}, encoding="shift_jis").rows[0][1] == "東京の観測所"


def test_a_bad_line_costs_only_itself_and_keeps_its_number():
    content = (
        b'title\nt,k,v\n2024-01-01,"two\nlines",1\n2024-01-02,short\n2024-01-03,long,3,3\n2024-01-04,5" disk,4\n'
        b'2024-01-05,"open,5\n2024-01-06,caf\xc3\xa9,6\n2024-01-07,\xff,7\n2024-01-08,"a ""b"", c",8\n'
    )
    found = read(content, {"k": "text", "v": "integer"})
    assert [row[1:] for row in found.rows] == [
        ("two\nlines", 1),
        ('5" disk', 4),
        ('"open', 5),
        ("café", 6),
        ('a "b", c', 8),
    ]
    assert [line for line, _ in found.rejected] == [5, 6, 10]


def test_rows_with_line_breaks_survive_any_cut_between_blocks(monkeypatch):
    content = "t,k,v\n" + "".join(f'2024-01-01,"a\n{n},\nb",{n}\n' for n in range(8))
    for size in (20, 27, 45):
        monkeypatch.setattr(text, "BLOCK_BYTES", size)
        monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", size)
        found = read(content, {"k": "text", "v": "integer"})
        assert ([row[1:] for row in found.rows], found.rejected) == ([(f"a\n{n},\nb", n) for n in range(8)], [])


def test_a_file_without_a_header_takes_its_names_from_the_definition():
    found = read("a;2024-01-01;1,5\nb;2024-01-02;2,5\n", columns=["k", "t", "v"], skip="k")
    assert found.rows == [(at("01-01"), 1.5), (at("01-02"), 2.5)]
    with pytest.raises(InputError, match="no column 't'"):
        read("a;2024-01-01;1,5\n")
    with pytest.raises(InputError, match="has 2 names, and the rows have 3"):
        read("a;2024-01-01;1\nb;2024-01-01;1\n", columns=["t", "v"])


def test_an_unknown_column_is_named_and_a_second_of_one_name_is_unknown():
    with pytest.raises(InputError, match=r"'tmep'\. Did you mean 'temp'"):
        read("t,tmep\n2024-01-01,1\n", {"temp": "float"})
    with pytest.raises(InputError, match="'v_3'"):
        read("t,v,v\n2024-01-01,1,2\n")
    assert read("t,v,x\n2024-01-01,1,2\n", unknown_fields="ignore").rows == [(at("01-01"), 1)]


def test_a_zip_archive_of_several_files_is_refused_with_their_names():
    with pytest.raises(InputError, match="holds 2 files and not one: a, b"):
        read(zipped(a=CLEAN, b=CLEAN), FIELDS)


def test_only_an_empty_cell_is_missing_text_unless_the_definition_says_more():
    cells, content = ["NA", "", "null", " "], "t,k\n2024-01-01,NA\n2024-01-01,\n2024-01-01,null\n2024-01-01, \n"

    def texts(content, field="text", **options):
        return [row[1] for row in read(content, {"k": field}, **options).rows]

    assert texts(content) == ["NA", None, "null", None]
    assert texts(content, missing="NA") == texts(content, missing_cells="NA") == [None, None, "null", None]
    assert texts(content, {"type": "text", "allowed": ["NA"]}, missing_cells=cells) == ["NA", None, None, None]
    assert texts('{"t": "2024-01-01", "k": "NA"}', missing_cells="NA") == ["NA"]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        *((word, "cp1250") for word in ("Wrocław", "Částka", "Plzeň", "Hőmérséklet")),
        *(("Sıcaklık", "cp1254"), ("Rīga", "cp1257"), ("Klaipėda", "cp1257")),  # noqa: RUF001
        *(("Температура", "cp1251"), ("Αθήνα", "cp1253"), ("東京の観測所", "cp932"), ("北京温度", "gb18030")),
    ],
)
def test_other_code_pages_are_not_read_as_the_western_one(word, encoding):
    content = ("t,v\n" + f"2024-01-01,{word}\n" * 100).encode(encoding)
    with pytest.raises(InputError, match=r"(?s)encoding is ambiguous.*input\.encoding"):
        read(content, {"v": "text"})
    assert read(content, {"v": "text"}, encoding=encoding).rows[-1][1] == word


@pytest.mark.parametrize("word", ["°", "µ", "é", "µg/m³", "£", "Malmö", "élève", "¿Qué día?", "São Paulo", "Forlì"])
def test_western_words_need_no_encoding(word):
    assert read(f"t,v\n2024-01-01,{word}\n".encode("cp1252"), {"v": "text"}).rows[0][1] == word


@pytest.mark.parametrize("rows", [1, 100])
def test_a_header_full_of_degrees_needs_no_encoding(rows):
    names = [f"T{number} [°C]" for number in range(8)]
    content = f"t,{','.join(names)}\n" + f"2024-01-01{',   50.0 ' * 8}\n" * rows
    assert read(content.encode("cp1252"), dict.fromkeys(names, "float")).rows[0][1:] == (50,) * 8


def test_rows_above_a_late_header_are_not_passed_over():
    with pytest.raises(InputError, match="line 1 is a row already"):
        read("2024-01-01,1\n2024-01-02,2\nt,v\n2024-01-03,3\n")
    assert len(read("From,2024-01-01\nRows,1\nt,v\n2024-01-03,3\n").rows) == 1


def test_rows_need_not_end_with_a_delimiter_as_the_header_does():
    found = read("t,v,\n2024-01-01,1,\n2024-01-02,2\n2024-01-03\n")
    assert ([row[1] for row in found.rows], [line for line, _ in found.rejected]) == ([1, 2], [4])


def test_a_block_that_was_decoded_ahead_heeds_the_mark_that_the_one_before_showed(monkeypatch):
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 20)
    assert [row[1] for row in read("t\tv\n2024-01-01\t0,5\n2024-01-02\t1.234\n").rows] == [0.5, 1234]


@pytest.mark.parametrize("name", ["license_usage.csv", "./rows.csv"])
def test_no_data_file_in_a_zip_archive_is_passed_over(name):
    assert read(zipped(**{name: CLEAN}), FIELDS).rows == ROWS
    with pytest.raises(InputError, match="holds 2 files"):
        read(zipped(**{name: CLEAN, "other.csv": CLEAN}), FIELDS)
