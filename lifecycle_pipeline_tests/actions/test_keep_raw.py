"""Kept rows: by condition and age, as a hold, and exported."""

from datetime import timedelta

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.model.errors import DamageError, DefinitionError, RefusedError, RuleError, UnconfirmedError
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.maintenance import kept_files
from lifecycle_pipeline_tests.soak.searching import files_holding
from lifecycle_pipeline_tests.support import add, assert_law, at, define, definitions, offer, select

FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
DELETING = ["7 days: delete"]
BIG, HOLD = {"where": "v >= 4", "for": "1 year"}, {"where": "k = 'acme'", "hold": True}


def rows(*triples):
    return [{"t": at(t), "k": k, "v": v} for t, k, v in triples]


def kept(store, name):
    """From the listed files, which is far quicker than SQL."""
    dataset = catalog.definitions.load_dataset(store, "d")
    paths = (each.segment.folder / each.segment.file for each in catalog.kept_files.listed(store, dataset, name))
    return sorted(v for path in paths for v in pl.read_parquet(path)[dataset.columns["v"].id])


def exported(folder):
    return sorted(v for file in folder.iterdir() for v in pl.read_parquet(file)["v"])


def change(store, keep_raw, **options):
    return lp.apply(store, definitions(DELETING, FIELDS, keep_raw=keep_raw), **options)


def test_no_export_goes_where_it_would_be_deleted_or_collected(store, tmp_path):
    sources = [{"kind": "files", "path": str(tmp_path / "in")}]
    for folder, message in ((store.folder_of("d") / "kept", "store's own"), (tmp_path / "in/cold", "collects from")):
        with pytest.raises(DefinitionError, match=message):
            lp.apply(store, definitions(DELETING, FIELDS, keep_raw={"cold": {"to": str(folder)}}, sources=sources))


def test_each_row_is_kept_once_through_undo_and_shows_everywhere(store, tmp_path):
    define(store, fields=FIELDS, keep_raw={"big": BIG, "case": HOLD, "cold": {"to": str(cold := tmp_path / "cold")}})
    add(store, rows(("01-01", "acme", 8), ("2025-01-01", "a", 4), ("2025-01-02", "a", 1), ("2025-05-31", "acme", 16)))
    assert [(each.name, each.rows) for each in lp.plan(store, "d").kept] == [("big", 1), ("case", 1), ("cold", 3)]
    lp.run(store, "d")
    lp.undo(store, "d")
    assert (kept(store, "big"), kept(store, "case"), exported(cold)) == ([], [], [])
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert (kept(store, "big"), kept(store, "case"), exported(cold)) == ([4], [8], [1, 4, 8])
    assert select(store, "SELECT kept_big.v, kept_case.v FROM kept_big, kept_case") == [(4, 8)]
    assert pl.read_parquet(cold).columns == ["t", "k", "v"]
    counts = {"kept_big": 1, "kept_case": 1, "kept_cold": 3}
    assert {each.name: each.held.rows for each in lp.status(store)[0].kept} == counts
    measures = [each for each in lp.stats(store, "d").measures if each.tier in counts and each.unit == "rows"]
    assert {each.tier: (each.previous, each.value) for each in measures} == {name: (0, n) for name, n in counts.items()}
    assert_law(store)


def test_a_draining_view_and_an_archive_keep_rows_too(store, tmp_path):
    entries = {"all": {}, "cold": {"to": str(cold := tmp_path / "cold")}}
    define(store, (), FIELDS, keep_raw=entries)
    lp.apply(store, {"load_views": {"h": {"datasets": ["d"], "scopes": ["day"], "drain": True}}})
    add(store, rows(("01-01", "a", 1)))
    lp.run_view(store, "h")
    lp.rollback_view(store, "h")
    assert (kept(store, "all"), exported(cold)) == ([], [])
    lp.run_view(store, "h")
    lp.remove(store, "load view", "h", yes=True)
    define(store, ["7 days: 1 day"], FIELDS, active=False, keep_raw=entries)
    add(store, rows(("01-02", "a", 2)))
    lp.unassign(store, "d", archive=True, yes=True)
    assert kept(store, "all") == exported(cold) == [1, 2]
    with pytest.raises(UnconfirmedError, match=r"kept_all is deleted, with its 2 rows\n.*cold stays"):
        lp.remove(store, "dataset", "d")


def test_rows_expire_by_their_own_time_and_small_files_are_merged(store, clock, monkeypatch):
    monkeypatch.setattr(kept_files, "_CROWD", 3)
    define(store, DELETING, FIELDS, keep_raw={"big": BIG})
    for day in (4, 5, 6):
        add(store, rows((f"06-0{day}", "a", day)))
        lp.run(store, "d")
    clock.now += timedelta(days=2)
    lp.run(store, "d")
    assert (kept(store, "big"), len(list((store.folder_of("d") / "kept").iterdir()))) == ([4, 5, 6], 1)
    clock.now = at("2025-06-05")
    lp.deactivate(store, "d")
    clean_up(store, "d")
    assert "DELETE 1 that are past" in str(lp.plan(store, "d"))
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert kept(store, "big") == [5, 6]
    with pytest.raises(UnconfirmedError, match="kept_big that are older than 1 month are deleted"):
        change(store, {"big": BIG | {"for": "1 month"}})
    change(store, {"big": BIG | {"for": "2 days"}}, yes=True)
    assert "past that age before they leave" in str(lp.plan(store, "d"))


def test_a_rule_that_cannot_export_moves_nothing_and_leaves_nothing(store, tmp_path):
    entries = {name: {"to": str(tmp_path / name)} for name in ("open", "blocked")}
    define(store, DELETING, FIELDS, keep_raw={"all": {}} | entries)
    add(store, rows(("01-01", "a", 1)))
    (tmp_path / "blocked").touch()
    with pytest.raises(RuleError, match=r"cannot be written to .*blocked"):
        lp.run(store, "d")
    assert (select(store, "SELECT v FROM collected"), kept(store, "all"), exported(tmp_path / "open")) == (
        [(1,)],
        [],
        [],
    )
    (tmp_path / "blocked").unlink()
    lp.restart(store, "d", 1)
    lp.run(store, "d")
    assert kept(store, "all") == exported(tmp_path / "open") == exported(tmp_path / "blocked") == [1]


def test_erase_reaches_kept_and_exported_rows_and_undo_finds_the_rest(store, tmp_path):
    define(store, DELETING, FIELDS, keep_raw={"all": {}, "cold": {"to": str(cold := tmp_path / "cold")}})
    add(store, rows(("01-01", "secret-Qx7", 1), ("01-01", "a", 2)))
    lp.run(store, "d")
    erased = lp.erase(store, "d", where="k = 'secret-Qx7'", yes=True)
    assert (erased.places["kept_all"], erased.places[f"the export to {cold}"]) == (1, 1)
    assert (kept(store, "all"), exported(cold), files_holding("secret-Qx7", store.home, cold)) == ([2], [2], [])
    lp.undo(store, "d")
    assert kept(store, "all") == exported(cold) == []
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    cold.rename(tmp_path / "moved")
    assert lp.erase(store, "d", where="k = 'a'", yes=True).unreached == (
        f"the exported files in {cold} that are no longer there: 1 file",
    )


def test_backups_have_kept_rows_and_leave_exports_alone_and_verify_reads_them(store, clock, tmp_path):
    define(store, DELETING, FIELDS, keep_raw={"all": {}, "cold": {"to": str(cold := tmp_path / "cold")}})
    add(store, rows(("01-01", "a", 1)))
    lp.run(store, "d")
    lp.backup(store, tmp_path / "backup")
    copy = lp.Store(tmp_path / "backup", clock=clock)
    assert kept(copy, "all") == [1]
    lp.undo(copy, "d")
    assert exported(cold) == [1]
    [file] = (store.folder_of("d") / "kept").iterdir()
    file.write_bytes(file.read_bytes()[::-1])
    with pytest.raises(DamageError, match=file.name):
        lp.verify(store)


def test_nothing_takes_a_held_row_until_the_hold_is_taken_out(store):
    define(store, DELETING, FIELDS, keep_raw={"case": HOLD})
    [batch] = add(store, rows(("01-01", "acme", 1), ("2025-05-31", "acme", 2), ("2025-05-31", "a", 4)))
    [report] = offer(store, rows(("2025-05-31", "acme", 8), ("2025-05-31", "a", 16)), overlap="replace")
    assert (report.replacing, report.rejected) == (1, 1)
    with pytest.raises(RefusedError, match="hold 'case'"):
        lp.retract(store, "d", batch.batch, yes=True)
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    lp.deactivate(store, "d")
    for attempt in (
        lambda: lp.erase(store, "d", end="2025-01-01", yes=True),
        lambda: lp.erase(store, "d", start="2025-01-01", yes=True),
        lambda: lp.remove_field(store, "d", "v", yes=True),
        lambda: lp.remove(store, "dataset", "d", yes=True),
        lambda: lp.unassign(store, "d", delete=True, yes=True),
    ):
        with pytest.raises(RefusedError, match="hold 'case'"):
            attempt()
    assert lp.erase(store, "d", where="k = 'a'", yes=True).rows == 1
    assert (kept(store, "case"), select(store, "SELECT v FROM collected")) == ([1], [(2,)])
    for entries in ({}, {"case": HOLD | {"where": "k = 'b'"}}, {"case": {"where": HOLD["where"]}}):
        with pytest.raises(UnconfirmedError, match="the hold 'case'"):
            change(store, entries)
    change(store, {}, yes=True)
    assert list((store.folder_of("d") / "kept").iterdir()) == []
    assert lp.erase(store, "d", where="k = 'acme'", yes=True).rows == 1


def test_a_held_record_is_not_corrected_whatever_its_new_values(store):
    define(store, (), FIELDS, keys=["k"], keep_raw={"case": {"where": "v = 1", "hold": True}})
    offer(store, rows(("01-01", "a", 1), ("01-01", "b", 2)))
    [report] = offer(store, rows(("01-01", "a", 1), ("01-01", "a", 5), ("01-01", "b", 6)))
    assert (report.skipped, report.rejected, report.replacing) == (1, 1, 1)
    assert select(store, "SELECT v FROM collected ORDER BY k") == [(1,), (6,)]


def test_a_repeat_is_one_though_a_changed_expression_would_put_it_under_a_hold_or_not(store):
    for factor in (1, -1):
        fields = FIELDS | {"w": {"type": "integer", "expression": f"v * {factor}"}}
        lp.apply(store, definitions((), fields, keys=["k"], keep_raw={"case": {"where": "w > 0", "hold": True}}))
        [report] = offer(store, rows(("01-01", "a", 1), ("01-01", "b", -1))[::factor])
    assert (report.skipped, report.rejected, report.replacing) == (2, 0, 0)


def test_a_later_hold_protects_rows_that_another_entry_has(store, clock):
    define(store, DELETING, FIELDS, keep_raw={"big": BIG})
    add(store, rows(("07-01", "acme", 4), ("07-01", "a", 8)))
    lp.run(store, "d")
    assert "kept_case gets none of the rows that have left" in str(change(store, {"big": BIG, "case": HOLD}))
    add(store, rows(("07-02", "acme", 16)))
    lp.run(store, "d")
    clock.now = at("2026-01-01")
    lp.run(store, "d")
    assert (kept(store, "big"), kept(store, "case")) == ([4], [16])
    with pytest.raises(RefusedError, match="only copy"):
        change(store, {"case": HOLD}, yes=True)
    change(store, {"big": BIG}, yes=True)
    lp.run(store, "d")
    assert kept(store, "big") == []


def test_the_time_field_stays_once_rows_are_exported(store, tmp_path):
    fields, entries = FIELDS | {"u": {"type": "datetime"}}, {"cold": {"to": str(tmp_path / "cold")}}
    define(store, DELETING, fields, keep_raw=entries)
    add(store, rows(("01-01", "a", 1)))
    lp.run(store, "d")
    with pytest.raises(RefusedError, match="erase finds its rows"):
        define(store, DELETING, fields, time_field="u")


def test_kept_rows_follow_their_fields(store):
    entries, note = {"odd": {"where": "k::INTEGER % 2 = 1"}}, {"note": {"type": "text", "operations": []}}
    define(store, DELETING, FIELDS | note, keep_raw=entries)
    add(store, [row | {"note": "secret-Qx7"} for row in rows(("01-01", "1", 2**53 + 1), ("01-01", "2", 2))])
    # The condition fails on this one.
    add(store, rows(("01-01", "x", 4)))
    lp.run(store, "d")
    lp.free_space(store, yes=True)
    for kind, said in (("float", "would be rounded as a float"), ("text", "while kept_odd holds rows")):
        with pytest.raises(RefusedError, match=said):
            define(store, DELETING, FIELDS | note | {"v": {"type": kind}}, keep_raw=entries)
    define(store, DELETING, FIELDS | {"w": {"type": "float"}}, keep_raw=entries)
    assert select(store, "SELECT k, w FROM kept_odd ORDER BY k") == [("1", None), ("x", None)]
    assert files_holding("secret-Qx7", store.home) == []


@pytest.mark.parametrize(
    "entry",
    [HOLD | {"for": "1 day"}, HOLD | {"to": "x"}, BIG | {"to": "x"}, {"where": "w > 1"}, {"to": "s3://a:b@c/d"}],
)
def test_an_entry_that_makes_no_sense_is_refused(store, entry):
    with pytest.raises(DefinitionError, match=r"keep_raw\.x\.(for|to|where): "):
        change(store, {"x": entry})
