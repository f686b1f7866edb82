"""Whatever the bytes, reading gives rows, rejected rows or a refusal in words."""

import contextlib
import csv
import gzip
import io
import json
import os
import random

import pytest

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import limits
from lifecycle_pipeline.reading.conversion import UnknownColumnsError
from lifecycle_pipeline_tests.reading import test_delimited, test_json
from lifecycle_pipeline_tests.reading.support import parquet, read
from lifecycle_pipeline_tests.reading.test_times import SPELLINGS
from lifecycle_pipeline_tests.support import at

SEEDS = range(500 if os.environ.get("HYPOTHESIS_PROFILE") == "soak" else 50)
KEYS = ["", "a", "v", "V", "v.a", "*", "^a$", "column_1", "\0", "'", '"']
PIECES = [
    *'",;\t\n\r{}[]:\\.-+eE0 9%/(',
    "\0",
    "\ufeff",
    "é",
    "null",
    "1e999",
    "\\ud800",
    "\\u0000",
    "9" * 40,
    '""',
    "Z",
    "\r\n",
]


def mutated(content, draw):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(draw.randint(1, 4)):
        start = draw.randrange(len(content) + 1)
        content[start : start + draw.choice([0, 0, 1, 5])] = draw.choice([*map(str.encode, PIECES), b"", b"\xff"])
    return bytes(content)


@pytest.mark.parametrize("module", [test_delimited, test_json])
def test_damaged_files(module):
    for seed in SEEDS:
        draw = random.Random(seed)
        fields = module.FIELDS | {"v": draw.choice(["float", "integer", "decimal", "boolean", "datetime", "text"])}
        content = mutated(draw.choice(list(module.SAVED.values())), draw)
        try:
            found = read(content, fields, timezone="Europe/Brussels", unknown_fields=draw.choice(["ignore", "refuse"]))
        except InputError as error:
            assert error.advice, content
        else:
            assert all(row[0] is not None for row in found.rows), content


def test_objects_of_any_shape():
    def value(draw, depth):
        if depth and draw.random() < 0.5:
            return {draw.choice(KEYS): value(draw, depth - 1) for _ in range(draw.randint(0, 3))}
        return draw.choice([1, 1.5, "x", "\\", None, True, [], [1, "a"], [{"x": 1}]])

    for seed in SEEDS:
        draw = random.Random(seed)
        records = [
            {draw.choice(KEYS): value(draw, 2) for _ in range(2)} | {"t": "2024-01-01"}
            for _ in range(draw.randint(1, 3))
        ]
        fields = {"v": draw.choice(["text", "float"]), "w": {"type": "text", "from": "v.a"}}
        with contextlib.suppress(UnknownColumnsError):
            found = read("\n".join(map(json.dumps, records)), fields, unknown_fields=draw.choice(["ignore", "refuse"]))
            assert len(found.rows) + len(found.rejected) == len(records), records


def test_every_damaged_value_is_either_a_row_or_rejected():
    for seed in SEEDS:
        draw = random.Random(seed)
        kind = draw.choice(["float", "integer", "decimal", "datetime", "date"])
        starts = SPELLINGS if kind.startswith("date") else ["1,234.5", "-12", "1e-3", "(1.234,50)"]
        cells = [mutated(draw.choice(starts), draw).decode(errors="ignore") for _ in range(6)]
        with contextlib.suppress(InputError):
            found = read(parquet(t=[at("01-01")] * 6, v=cells), {"v": kind})
            assert len(found.rows) + len(found.rejected) == 6, cells


def test_text_comes_back_as_the_standard_library_wrote_it():
    for seed in SEEDS:
        draw = random.Random(seed)
        texts = ["<" + "".join(draw.choices(PIECES, k=draw.randint(0, 5))) + ">" for _ in range(4)]
        records = [{"t": "2024-01-01", "v": text} for text in texts]
        table = io.StringIO()
        csv.writer(table, delimiter=draw.choice(",;\t")).writerows([("t", "v"), *map(dict.values, records)])
        for content in (table.getvalue(), json.dumps(records, indent=1), "\n".join(map(json.dumps, records))):
            found = [row[1] for row in read(content, {"v": "text"}).rows]
            assert [text.replace("\r", "") for text in found] == [text.replace("\r", "") for text in texts], content


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: b"t,v\n2024-01-01," + b"1" * (limits.LINE_BYTES + 1), "longer than the limit"),
        (lambda: b'[{"t": "' + b"1" * (limits.LINE_BYTES + 1), "longer than the limit"),
        (lambda: "t" + ",v" * 20_000 + "\n", "limit of 10,000 columns"),
        (lambda: json.dumps({"t": 1} | dict.fromkeys(map(str, range(20_000)), 1)), "limit of 10,000 columns"),
        (lambda: "[" * 100_000, "nested deeper than the limit"),
        (lambda: gzip.compress(bytes(20_000_000)), "unpacks to more than the limit"),
    ],
)
def test_input_past_a_limit_is_refused(content, limit, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1_000_000)
    with pytest.raises(InputError, match=limit):
        read(content())


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_a_line_nested_too_deep_is_rejected(opening, closing):
    found = read(
        f'{{"t": "2024-01-01", "v": 1}}\n{{"t": "2024-01-01", "v": {opening * 100_000}1{closing * 100_000}}}\n'
    )
    assert (len(found.rows), found.rejected) == (1, [(2, "the line is nested deeper than the limit of 64 levels")])
