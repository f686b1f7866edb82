"""Names, values and paths that look like code go through every use case, and come back as they were."""

import csv
import io
import json
from xml.etree import ElementTree

import polars as pl
import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.users import find_user, issue_token
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline.cli.main import build_app as build_command
from lifecycle_pipeline_tests.support import add, at, define

TEXTS = [
    'O\'Neil "x"',
    "../../up",
    "*",
    "^.*$",
    "'); DROP TABLE rule_1; --",
    "[a](b) **c** | d",
    "<b>e</b>",
    "${HOME} %s {0}",
    "=1+1",
]
KEY, METRIC = "k\"'; -- <i>../*", "^v.*$"
FIELDS = {KEY: {"type": "text"}, METRIC: {"type": "integer", "operations": ["SUM"], "description": TEXTS[4]}}
READERS = {
    "csv": lambda content: list(csv.DictReader(io.StringIO(content.decode()))),
    "json": json.loads,
    "parquet": lambda content: pl.read_parquet(content).to_dicts(),
}


def quoted(text, quote):
    return quote + text.replace(quote, quote * 2) + quote


def test_text_stays_text_through_a_whole_life(tmp_path, clock):
    folder = tmp_path / "it's [a] * x=9 #%20"
    store = lp.Store(folder / "store", create=True, clock=clock)
    define(store, ["7 days: 1 hour", "30 days: 1 day"], FIELDS, publish=str(folder / "out"))
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"]}}})
    expected = {text: 2**place for place, text in enumerate(TEXTS)}
    add(store, [{"t": at("01-01"), KEY: text, METRIC: value} for text, value in expected.items()])
    [extra] = add(store, [{"t": at("01-01"), KEY: "*", METRIC: 1000}])
    lp.run_view(store, "h")
    lp.retract(store, "d", extra.batch, yes=True)
    lp.run(store, "d")
    for text in TEXTS:
        assert lp.query(store, "d", "all", where=f"{quoted(KEY, chr(34))} = {quoted(text, chr(39))}").rows()[0][:2] == (
            text,
            expected[text],
        )
    lp.erase(store, "d", where=f"{quoted(KEY, chr(34))} IN ('*', {quoted(TEXTS[4], chr(39))})", yes=True)
    del expected["*"], expected[TEXTS[4]]
    lp.undo(store, "d")
    store = lp.Store(lp.restore(lp.backup(store, folder / "b*").target, folder / "r'").target, clock=clock)
    (folder / "again.yaml").write_text(lp.export(store))
    assert not lp.apply(store, folder / "again.yaml").changes
    archive = lp.unassign(store, "d", archive=True, yes=True).archive
    answers = [
        lp.query(store, archive, "1 day").to_dicts(),
        lp.sql(store, "d", "FROM history_h").to_dicts(),
        pl.read_parquet(next((folder / "out").iterdir()).read_bytes()).to_dicts(),
    ]
    for rows in answers:
        assert {row[KEY]: int(row[METRIC]) for row in rows} == expected
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.server
def test_text_stays_text_in_every_export(store, tmp_path, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_HOME", str(store.home))
    fields = FIELDS | {"^when$": {"type": "datetime", "operations": ["MAX"]}, "*": {"type": "float"}}
    define(store, fields=fields, sources=[{"kind": "stream", "name": TEXTS[-1]}])
    for store.who in TEXTS:
        add(store, [{"t": at("01-01"), KEY: store.who, METRIC: 1, "^when$": at("01-02"), "*": 0.5}])
    lp.add_user(store, "ann", "a password for tests")
    command, (token, _) = build_command(), issue_token(store, find_user(store, "ann"))
    api = TestClient(build_app(store), headers={"token": token})

    def printed(*arguments):
        return lambda kind: (
            CliRunner().invoke(command, [*arguments, "--format", kind], catch_exceptions=False).stdout_bytes
        )

    def served(path, **options):
        return lambda kind: api.get(path, params=options | {"format": kind}).content

    exports = [
        (printed("query", "d", "--by", "all"), KEY, TEXTS),
        (printed("sql", "d", "FROM collected"), KEY, TEXTS),
        (printed("browse", "d"), KEY, TEXTS),
        (printed("batches", "d"), "who", TEXTS),
        (printed("logs", "d", "--since", "100 years"), "who", TEXTS),
        (printed("sources", "d"), "source", TEXTS[-1:]),
        (served("/datasets/d/query", by="all"), KEY, TEXTS),
        (served("/datasets/d/browse"), KEY, TEXTS),
    ]
    for export, column, texts in exports:
        for kind, read in READERS.items():
            # A spreadsheet would run the formula, unless an apostrophe comes first.
            expected = {"'" * (kind == "csv" and text.startswith("=")) + text for text in texts}
            assert {row[column] for row in read(export(kind))} >= expected, (column, kind)
    for export, _, texts in exports[:-2]:
        assert all(text.encode() in export("table") for text in texts)
    for name in ("chart.svg", "chart.html"):
        lp.draw_chart(store, "d", lp.query(store, "d", "1 day"), tmp_path / name)
        picture = ElementTree.fromstring("<svg" + (tmp_path / name).read_text().partition("<svg")[2])
        assert {each.text for each in picture.iterfind(".//{*}text")} >= {KEY, METRIC, *TEXTS}
