import json
from decimal import Decimal

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import json_documents
from lifecycle_pipeline_tests.reading.support import parquet, read
from lifecycle_pipeline_tests.support import at

FIELDS = {"t": {"type": "datetime", "from": "at.$date"}, "k": "text", "v": "float"}
KEYS = ['}] "x" \\', "", "NA", " é ", None]
RECORDS = [{"at": {"$date": "2024-01-01T00:00:00Z"}, "k": key, "v": n} for n, key in enumerate(KEYS)]
SAVED = {
    "lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "lines from Windows": "\ufeff" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "inside an object": json.dumps({"at": {"$date": "2025-01-01"}, "data": RECORDS, "next": None}),
    "indented inside an object": json.dumps({"result": {"rows": RECORDS}}, indent=1),
    "paths as keys": "\n".join(
        json.dumps({"at.$date": "2024-01-01", "K": key, "v": str(n)}) for n, key in enumerate(KEYS)
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_arrangement_gives_the_same_rows_with_text_as_it_is(way, monkeypatch):
    monkeypatch.setattr(json_documents, "_BLOCK_BYTES", 150)
    found = read(SAVED[way], FIELDS)
    assert (found.rows, found.rejected) == ([(at("01-01"), key, n) for n, key in enumerate(KEYS)], [])


@pytest.mark.parametrize("number", ["0.123456789012345678", "1234567890.123456789", "0.1", "1e-18", "9999999999"])
def test_numbers_stay_exact(number):
    found = read(f'{{"t": "2024-01-01", "v": {number}}}\n', {"v": {"type": "decimal", "scale": 18}})
    assert found.rows == [(at("01-01"), Decimal(number))]


def test_a_fraction_that_a_float_would_lose_is_still_no_integer():
    found = read(
        '{"t": 1710511500, "v": 1.00000000000000000001}\n{"t": 1710511500, "v": 9007199254740993}', {"v": "integer"}
    )
    assert ([row[1] for row in found.rows], len(found.rejected)) == ([9007199254740993], 1)


def test_a_bad_line_costs_only_itself():
    lines = [
        '"v": 1}',
        '"v": ',
        '"v": NaN}',
        '"v": Infinity}',
        '"v": true}',
        '"v": {"a": 1}}',
        '"v": 1e999}',
        '"v": 2}',
    ]
    found = read("".join(f'{{"t": "2024-01-01", {line}\n' for line in lines) + '[1]\n{"v": 3}\n')
    assert [row[1] for row in found.rows] == [1, None, 2]
    assert [line for line, _ in found.rejected] == [2, 4, 5, 6, 7, 9, 10]


@pytest.mark.parametrize("rest", ['{"t": "2024-01-01", "v": 3}', " 7", ', "v": 3'])
def test_what_follows_an_object_on_its_line_is_not_dropped(rest):
    found = read(f'{{"t": "2024-01-01", "v": 1}}\n{{"t": "2024-01-01", "v": 2}}{rest}\n')
    assert (len(found.rows), found.rejected) == (1, [(2, "the line is not valid JSON")])


@pytest.mark.parametrize("extra", ['"x": 1', '"x" : 1', '"x": {"y": 1}', '"x": [1]'])
@pytest.mark.parametrize("beside", ['"v": 1, ', '"v": null, ', ""])
def test_an_unknown_key_in_any_row_is_noticed(extra, beside):
    content = f'{{"t": "2024-01-01", "v": 1}}\n{{"t": "2024-01-01", {beside}{extra}}}\n'
    with pytest.raises(InputError, match="does not declare the column 'x"):
        read(content)
    assert len(read(content, skip="x").rows) == len(read(content, unknown_fields="ignore").rows) == 2


def test_an_object_in_a_text_field_is_kept_as_json():
    inner = {"a": ['q"uo\\te\n', 1.5, None, 2**62], "é": {"b": True}}
    [(_, kept)] = read(json.dumps({"t": "2024-01-01", "v": inner}), {"v": "text"}).rows
    assert json.loads(kept) == inner


@pytest.mark.parametrize("cut", [1, 2, 20])
def test_an_array_that_is_cut_off_is_refused(cut):
    with pytest.raises(InputError, match="cut off"):
        read(SAVED["array"][:-cut], FIELDS)


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_a_field_may_be_named_like_the_parent_of_its_path(form):
    record = {"t": {"$date": "2024-01-01T00:00:00Z"}, "user": {"name": "ann"}}
    content = json.dumps(record) if form == "json" else parquet(**{key: [value] for key, value in record.items()})
    fields = {"t": {"type": "datetime", "from": "t.$date"}, "user": {"type": "text", "from": "user.name"}}
    assert read(content, fields).rows == [(at("2024-01-01"), "ann")]


@pytest.mark.parametrize("first", ["null", "NaN"])
@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
def test_a_column_that_starts_without_a_value_is_seen(first, end):
    content = "\n".join(f'{{"t": "2024-01-01", "a": {{"temp": {value}}}}}' for value in (first, 5)) + end
    with pytest.raises(InputError, match=r"does not declare the column 'a\.temp'"):
        read(content)


@pytest.mark.parametrize("end", ["", "\n\n"])
def test_a_number_in_a_text_field_stays_as_it_was_written(end):
    written = ["1.10", "1.1", "1.0", "1", "1e3", "1000"]
    content = "\n".join(f'{{"t": "2024-01-01", "k": {each}}}' for each in written) + end
    assert [row[1] for row in read(content, {"k": "text"}).rows] == written


@pytest.mark.parametrize("half", [r"\ud800", r"a\uDC00", r"\ud83dx"])
def test_half_a_character_is_rejected(half):
    found = read("\n".join(f'{{"t": "2024-01-01", "k": "{each}"}}' for each in (r"\ud83d\ude00", half)), {"k": "text"})
    assert ([row[1] for row in found.rows], len(found.rejected)) == (["😀"], 1)


def test_a_text_field_keeps_its_zeros_under_any_spelling_of_its_name():
    assert read('{"t": "2024-01-01", "Fw Ver": 1.10}', {"fw_ver": "text"}).rows[0][1] == "1.10"
