import pytest
from pydantic import ValidationError

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import InputOptions
from lifecycle_pipeline_tests.reading.support import read
from lifecycle_pipeline_tests.support import at

FIELDS = {"k": "text", "v": "integer"}
PLUG_IN = """
def pairs(lines):
    return lines.str.extract_groups(r"t=(?P<t>\\S+) k=(?P<k>\\S+) v=(?P<v>\\S+)").struct.unnest()
"""


def test_an_access_log_by_named_groups():
    log = '::1 [15/Mar/2024:15:05:00 +0100] "GET /a" 12\nnoise\n\n::1 [15/Mar/2024:15:06:00 +0100] "GET /b" -\n'
    found = read(log, FIELDS, parser=r'^(\S+) \[(?P<t>.+?)\] "\w+ (?P<k>\S+)" (?P<v>\S+)')
    assert found.rows == [(at("03-15 14:05"), "/a", 12), (at("03-15 14:06"), "/b", None)]
    assert found.rejected == [(2, "the line does not match input.parser")]


def test_fixed_width_records():
    found = read(
        "T       K     V\n20240102café  012\n20240103        5\n", FIELDS, parser={"t": "1-8", "k": "9-14", "v": "15-"}
    )
    assert (found.rows, found.rejected) == ([(at("01-02"), "café", 12), (at("01-03"), None, 5)], [])


def test_a_plug_in_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "pairs_parser.py").write_text(PLUG_IN)
    (info := tmp_path / "pairs_parser-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: pairs-parser\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lifecycle_pipeline.parsers]\npairs = pairs_parser:pairs\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert read("t=2024-01-02 k=a v=3\n", FIELDS, parser="pairs").rows == [(at("01-02"), "a", 3)]
    with pytest.raises(InputError, match="Did you mean 'pairs'"):
        read("t=2024-01-02 k=a v=3\n", FIELDS, parser="pears")


@pytest.mark.parametrize(
    ("parser", "problem"), [("(?P<t>", "not a regular"), ("(.*)", "named groups"), ({"t": "9-3"}, "first and last")]
)
def test_a_faulty_parser_is_refused_in_the_definition(parser, problem):
    with pytest.raises(ValidationError, match=problem):
        InputOptions(parser=parser)
