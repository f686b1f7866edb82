"""Names, values and paths that look like code go through every use case, and come back as they were."""

import csv
import io

import polars as pl

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.defining.unassigning import unassign
from lifecycle_pipeline.actions.load_views.running import run_view
from lifecycle_pipeline.actions.querying.output import encode
from lifecycle_pipeline.actions.recovering.backup import backup, restore
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.retract import retract
from lifecycle_pipeline.actions.recovering.undo import undo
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
]
KEY, METRIC = "k\"'; -- <i>../*", "^v.*$"


def quoted(text, quote):
    return quote + text.replace(quote, quote * 2) + quote


def test_text_stays_text_through_a_whole_life(tmp_path, clock):
    folder = tmp_path / "it's [a] * x=9 #%20"
    store = lp.Store(folder / "store", create=True, clock=clock)
    fields = {KEY: {"type": "text"}, METRIC: {"type": "integer", "operations": ["SUM"], "description": TEXTS[4]}}
    define(store, ["7 days: 1 hour", "30 days: 1 day"], fields, publish=str(folder / "out"))
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"]}}})
    expected = {text: 2**place for place, text in enumerate(TEXTS)}
    add(store, [{"t": at("01-01"), KEY: text, METRIC: value} for text, value in expected.items()])
    [extra] = add(store, [{"t": at("01-01"), KEY: "*", METRIC: 1000}])
    run_view(store, "h")
    retract(store, "d", extra.batch, yes=True)
    lp.run(store, "d")
    for text in TEXTS:
        assert lp.query(store, "d", "all", where=f"{quoted(KEY, chr(34))} = {quoted(text, chr(39))}").rows()[0][:2] == (
            text,
            expected[text],
        )
    erase(store, "d", where=f"{quoted(KEY, chr(34))} IN ('*', {quoted(TEXTS[4], chr(39))})", yes=True)
    del expected["*"], expected[TEXTS[4]]
    undo(store, "d")
    store = lp.Store(restore(backup(store, folder / "b*").target, folder / "r'").target, clock=clock)
    (folder / "again.yaml").write_text(lp.export(store))
    assert not lp.apply(store, folder / "again.yaml").changes
    archive = unassign(store, "d", archive=True, yes=True).archive
    answers = [
        lp.query(store, archive, "1 day").to_dicts(),
        lp.sql(store, "d", "FROM history_h").to_dicts(),
        pl.read_parquet(next((folder / "out").iterdir()).read_bytes()).to_dicts(),
        csv.DictReader(io.StringIO(b"".join(encode([lp.query(store, archive, "all")], "csv")).decode())),
    ]
    for rows in answers:
        assert {row[KEY]: int(row[METRIC]) for row in rows} == expected
    assert list(tmp_path.iterdir()) == [folder]
