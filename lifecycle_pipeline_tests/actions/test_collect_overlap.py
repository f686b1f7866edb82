from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting import overlap, stored_rows
from lifecycle_pipeline.actions.collecting.rejected import collect_rejected
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import text
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline_tests.soak import examples
from lifecycle_pipeline_tests.support import add, assert_law, at, command, define, offer, select, write_rows
from lifecycle_pipeline_tests.viewing import define_view, history


def days(first, last):
    return [(f"01-{day:02} 12:00", day) for day in range(first, last + 1)]


@pytest.mark.parametrize(("first", "last", "repeated"), [(2, 8, 6), (3, 4, 2)])
def test_an_overlap_is_refused_with_its_count_unless_it_is_skipped_or_kept(store, first, last, repeated):
    define(store)
    offer(store, days(1, 7))
    with pytest.raises(InputError, match=rf"(?s)batch 1: {repeated} of its.*input\.overlap"):
        offer(store, days(first, last))
    define(store, input={"overlap": "skip"})
    [report] = offer(store, days(first, last))
    assert (report.rows, report.skipped) == (last - first + 1 - repeated, repeated)
    define(store, input={"overlap": "keep"})
    assert offer(store, days(1, 7)[::-1])[0].rows == 7


def test_a_row_that_two_overlapping_files_had_rejected_comes_in_once(store):
    define(store, fields={"v": {"type": "float", "max": 2}}, input={"overlap": "skip"})
    offer(store, days(1, 3))
    offer(store, days(2, 3))
    define(store, fields={"v": {"type": "float"}}, input={"overlap": "skip"})
    assert [(report.rows, report.skipped) for report in collect_rejected(store, "d")] == [(1, 0), (0, 1)]
    assert select(store, "SELECT sum(v), (SELECT count(*) FROM rejected) FROM collected") == [(6, 0)]


def test_rows_that_differ_in_any_way_are_no_overlap(store):
    define(
        store, fields={"j": {"type": "text"}, "k": {"type": "text"}, "v": {"type": "float"}}, input={"rows": "events"}
    )
    for row in ({}, {"v": 0}, {"k": ""}, {"j": ""}, {"j": "a", "k": "b"}, {"j": "b", "k": "a"}):
        assert offer(store, [{"t": at("01-01"), "j": None, "k": None, "v": None} | row])[0].rows == 1


@pytest.mark.parametrize(("now", "skipped", "rejected"), [("02-01", 0, 6), ("01-12", 3, 3)])
def test_after_ageing_an_overlap_is_still_noticed(store, clock, now, skipped, rejected):
    clock.now = at(now)
    define(store)
    offer(store, days(1, 7))
    lp.run(store, "d")
    with pytest.raises(InputError, match=f"{rejected} within the times"):
        offer(store, days(2, 9))
    assert offer(store, [("01-02 12:30", 100)])[0].rows == 1
    define(store, input={"overlap": "skip"})
    [report] = offer(store, days(2, 9))
    assert (report.rows, report.skipped, report.rejected) == (2, skipped, rejected)
    assert [report.rows for report in offer(store, days(2, 9))] == [0]
    assert_law(store)


@pytest.mark.soak
@examples(quick=10, long=40)
@given(
    st.lists(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 1)), max_size=8), min_size=2, max_size=4),
    st.booleans(),
)
def test_skipping_keeps_each_row_as_often_as_any_one_file_has_it(tmp_path_factory, files, together):
    store = lp.Store((folder := tmp_path_factory.mktemp("overlap")) / "store", create=True)
    define(store, rules=(), input={"overlap": "skip", "rows": "events"})
    paths, expected = [folder / f"{number}.csv" for number in range(len(files))], Counter()
    for path, rows in zip(paths, files, strict=True):
        path.write_text(f"# {path.name}\nt,v\n" + "".join(f"2024-01-0{day},{value}\n" for day, value in rows))
        expected |= Counter(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 40)
        patch.setattr(text, "_FIRST_BLOCK_BYTES", 40)
        patch.setattr(stored_rows, "_HASHES_IN_MEMORY", 4)
        for group in [paths] if together else [[path] for path in paths]:
            lp.collect(store, "d", group)
    assert Counter(select(store, "SELECT day(t), v FROM collected")) == expected


HOURS = [(f"01-{day:02} {hour:02}:00", day * 100 + hour) for day in range(1, 11) for hour in range(24)]
TEXT, SUMMED = {"type": "text"}, {"type": "integer", "operations": ["SUM"]}
FIELDS = {"host": TEXT, "v": SUMMED}


def of(host, rows, field="v"):
    return [{"t": at(time), "host": host, field: value} for time, value in rows]


def accepted(store):
    return lp.verify(store, "d")[0].accepted


@pytest.mark.parametrize("grain", ["1 hour", "1 day", "1 week", "1 month"])
def test_no_excerpt_of_aged_rows_is_taken_again(store, grain):
    define(store, [f"7 days: {grain}"], FIELDS, timezone="Asia/Kolkata")
    offer(store, of("a", HOURS))
    lp.run(store, "d")
    for excerpt in (HOURS[24:48], HOURS[:1], HOURS[-1:], HOURS[100:101], HOURS[::-7]):
        with pytest.raises(InputError, match=rf"(?s){len(excerpt)} of its .*from 2024-01.*line 1: .*'skip'.*lp\.erase"):
            offer(store, of("a", excerpt))
    assert accepted(store) == len(HOURS)


@pytest.mark.parametrize("has_aged", [False, True])
def test_what_is_certainly_new_is_never_refused(store, has_aged):
    define(store, ["7 days: 1 day"], FIELDS | {"w": SUMMED})
    offer(store, of("a", HOURS[2:30] + HOURS[100:]))
    for rows in (of("a", HOURS[30:100]), of("b", HOURS), of("a", HOURS[:2]), of("a", HOURS, "w"), of(None, HOURS)):
        if has_aged:
            lp.run(store, "d")
        assert offer(store, rows)[0].rows == len(rows)


@pytest.mark.parametrize("has_aged", [False, True])
@pytest.mark.parametrize(
    ("fields", "more"),
    [
        (FIELDS | {"w": SUMMED}, {"w": 1}),
        (FIELDS | {"disk": TEXT}, {"disk": "x"}),
        (FIELDS | {"v": {"type": "float", "operations": ["SUM"]}}, {}),
        ({"v": SUMMED}, {"host": ...}),
        (FIELDS, {"host": ...}),
        (FIELDS | {"host": TEXT | {"drop_at_rule": 1}}, {}),
    ],
)
def test_no_change_of_fields_hides_an_overlap(store, fields, more, has_aged):
    define(store, ["7 days: 1 day"], FIELDS)
    offer(store, of("a", [*HOURS[:47], (HOURS[47][0], None)]))
    if has_aged:
        lp.run(store, "d")
    define(store, ["7 days: 1 day"], fields)
    export = [
        {name: value for name, value in (row | more).items() if value is not ...} for row in of("a", HOURS[24:72])
    ]
    with pytest.raises(InputError, match="24 of its 48 rows"):
        offer(store, export)
    [report] = offer(store, export, overlap="skip")
    assert (report.rows, report.rejected if has_aged else report.skipped) == (24, 24)


def test_a_frame_is_judged_in_any_order(store):
    define(store, (), FIELDS)
    lp.collect(store, "d", frame := pl.DataFrame(of("a", HOURS)))
    assert lp.collect(store, "d", frame)[0].repeat
    with pytest.raises(InputError, match="240 equal to collected ones"):
        lp.collect(store, "d", frame.reverse())


def test_a_corrected_file_is_refused_skipped_or_replaces(store):
    define(store, (), FIELDS | {"w": SUMMED})
    offer(store, wrong := [row | {"w": 7} for row in of("a", [("01-01", 1), ("01-02", 2), ("01-03", 3)])])
    right = of("a", [("01-01", 10), ("01-02", 20), ("01-03", 3), ("01-04", 4)])
    with pytest.raises(InputError, match=r"(?s)1 equal.*2 with the time and keys.*'replace'.*input\.rows"):
        offer(store, right)
    assert offer(store, right, overlap="skip", dry_run=True)[0].skipped == 3
    [report] = offer(store, right, overlap="replace")
    assert (report.rows, report.replacing, report.skipped) == (1, 2, 1)
    assert select(store, "SELECT v, w FROM collected ORDER BY t") == [(10, 7), (20, 7), (3, 7), (4, None)]
    assert offer(store, wrong)[0].repeat
    assert offer(store, wrong, overlap="replace")[0].replacing == 2
    assert select(store, "SELECT list(v ORDER BY t) FROM collected") == [([1, 2, 3, 4],)]
    assert_law(store)


def test_replacements_that_wait_for_a_busy_dataset_follow_each_other(store):
    define(store, (), FIELDS, input={"overlap": "replace"})
    offer(store, of("a", [("01-01", 1), ("01-01", 1)]))
    with Lock(store, "d", "work").exclusive("a load"):
        for values in ([1, 2], [3, 2], [3, 4]):
            assert offer(store, of("a", [("01-01", value) for value in values]))[0].replacing == 1
    lp.free_space(store, yes=True)
    assert select(store, "SELECT v FROM collected ORDER BY v") == [(3,), (4,)]


@pytest.mark.parametrize("rules", [["7 days: 1 month"], ["7 days: delete"]])
def test_a_replacement_reaches_load_views_and_undo(store, clock, rules):
    define(store, rules, {"host": TEXT, "v": {"type": "integer", "operations": ["SUM", "MIN"]}})
    define_view(store, ["hour", "month"])
    offer(store, of("a", [("01-01", 1), ("01-01 00:30", 2), ("01-02", 4)]))
    lp.run_view(store, "n")
    offer(store, of("a", [("01-01", 10)]), overlap="replace")
    lp.run(store, "d")
    lp.undo(store, "d")
    assert select(store, "SELECT sum(v) FROM collected") == [(16,)]
    lp.activate(store, "d", yes=True)
    for _ in range(2):
        lp.run(store, "d")
        clock.now += timedelta(days=2)
    for _ in range(2):
        offer(store, of("a", [(clock.now.isoformat(), 0)]))
        lp.run_view(store, "n")
        lp.rollback_view(store, "n", yes=True)
        assert [history(store, scope, "v_SUM, v_MIN") for scope in ("hour", "month")] == [[(12, 2), (4, 4)], [(16, 2)]]
        lp.verify(store)
    with pytest.raises(InputError, match=r"lp\.erase"):
        offer(store, of("a", [("01-01", 11)]), overlap="replace")


def test_a_missing_value_is_corrected_like_any_other(store):
    define(store, (), FIELDS)
    offer(store, of("a", [("01-01", None), ("01-02", 2)]))
    assert offer(store, of("a", [("01-01", 1), ("01-02", None)]), overlap="replace")[0].replacing == 2
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(1,), (None,)]


def test_retracting_a_wrong_file_leaves_its_correction(store):
    define(store, (), FIELDS)
    define_view(store, ["day"])
    [wrong] = offer(store, of("a", [("01-01", 1), ("01-02", 2), ("01-03", 99)]))
    lp.run_view(store, "n")
    [right] = offer(store, of("a", [("01-01", 10), ("01-02", 2)]), overlap="replace")
    with pytest.raises(lp.LifecycleError, match="has replaced stored rows"):
        lp.retract(store, "d", right.batch, yes=True)
    assert lp.retract(store, "d", wrong.batch, yes=True).rows == 1
    lp.run_view(store, "n")
    assert (
        history(store, "day", "v") == [row[0] for row in select(store, "SELECT v FROM collected ORDER BY t")] == [10, 2]
    )
    assert [each.batch for each in lp.batches(store)] == [right.batch]
    lp.verify(store)


@pytest.mark.parametrize("has_aged", [False, True])
def test_logs_that_follow_each_other_share_an_instant(store, has_aged):
    define(store, ["7 days: 1 day"], FIELDS, input={"rows": "events"})
    offer(store, of("b", [("01-01", 1), ("01-09", 1)]))
    offer(store, of("a", [("01-01", 1), ("01-01 05:00", 1)]))
    if has_aged:
        lp.run(store, "d")
    for overlapping in ([("01-01", 1), ("01-20", 1)], [("01-01 05:00", 1)]):
        with pytest.raises(InputError, match="1 of its"):
            offer(store, of("a", overlapping))
    for host, last in (("a", "01-01 05:00"), ("b", "01-09")):
        [report] = offer(store, of(host, [(last, 1), (last, 2), (f"{last[:5]} 09:00", 1)]))
        assert report.rows == 3
        assert f"where {'2 rows' if has_aged else '1 row'} may repeat" in str(report)


def test_each_metric_of_the_vertical_layout_is_a_series(store):
    def samples(*metrics, value=1):
        return [{"t": at("01-01"), "OBJNM": metric, "VALUE": value, "seconds": 60} for metric in metrics]

    define(store, ["7 days: 1 day"], dict.fromkeys(("cpu", "mem", "disk", "seconds"), SUMMED), layout="vertical")
    offer(store, samples("cpu"))
    offer(store, samples("mem"))
    assert offer(store, samples("mem", value=5), overlap="replace")[0].replacing == 1
    lp.run(store, "d")
    [report] = offer(store, samples("disk", "cpu"), overlap="skip")
    assert (report.rows, report.rejected) == (1, 1)
    assert lp.query(store, "d", "all")["cpu", "mem", "disk"].rows() == [(1, 5, 1)]


def test_drained_rows_are_known_by_their_history(store):
    define(store, (), FIELDS)
    define_view(store, ["day"], drain=True)
    offer(store, of("a", HOURS))
    lp.run_view(store, "n")
    assert offer(store, of("a", HOURS))[0].repeat
    with pytest.raises(InputError, match="24 of its 24"):
        offer(store, of("a", HOURS[24:48]))
    assert offer(store, of("b", HOURS))[0].rows == len(HOURS)


def test_deleted_rows_are_asked_about_up_to_the_newest_of_them(store):
    define(store, ["7 days: 1 day", "30 days: delete"], FIELDS)
    offer(store, rows := of("a", HOURS[:30]))
    lp.run(store, "d")
    with pytest.raises(InputError, match="30 no newer than rows that a rule has deleted"):
        offer(store, rows)
    assert offer(store, of("a", HOURS[30:40]))[0].rows == 10
    assert offer(store, rows, overlap="keep")[0].rows == 30
    assert offer(store, rows, overlap="keep")[0].repeat


@pytest.mark.parametrize("options", [{"where": "host = 'a'"}, {"start": "2024-01-01", "end": "2024-01-05"}])
def test_a_file_that_was_read_in_the_wrong_zone_and_erased_is_taken_again_by_hand(store, tmp_path, options):
    (path := tmp_path / "in" / "a.csv").parent.mkdir()
    path.write_text("t,host,v\n2024-01-02 00:00,a,1\n2024-01-03 00:00,a,2\n")
    sources = [{"kind": "files", "path": str(path.parent)}]
    define(store, ["7 days: 1 day"], FIELDS, sources=sources)
    lp.collect(store, "d")
    offer(store, of("b", HOURS))
    lp.run(store, "d")
    lp.erase(store, "d", start="2024-01-03", end="2024-01-04", yes=True)
    assert lp.collect(store, "d", path)[0].repeat
    lp.erase(store, "d", **options, yes=True)
    define(store, ["7 days: 1 day"], FIELDS, sources=sources, input={"timezone": "Asia/Tokyo"})
    path = path.rename(path.with_name("renamed.csv"))
    assert lp.collect(store, "d")[0].repeat
    assert [lp.collect(store, "d", path)[0].rows for _ in range(2)] == [2, 0]


def test_a_rejected_row_comes_in_though_its_neighbours_have_aged(store):
    define(store, ["7 days: 1 day"], {"v": SUMMED | {"max": 5}})
    offer(store, [("01-01 01:00", 1), ("01-01 02:00", 9), ("01-01 03:00", 1)])
    lp.run(store, "d")
    define(store, ["7 days: 1 day"], {"v": SUMMED})
    assert collect_rejected(store, "d")[0].rows == 1
    offer(store, [("01-01 01:30", 4)], overlap="skip")
    assert [collect_rejected(store, "d", overlap=choice)[0].rows for choice in (None, "keep")] == [0, 1]


def test_an_undo_in_the_middle_of_a_batch_hides_no_row(store, monkeypatch):
    def undoing_first(*arguments):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool:
            pool.submit(lp.undo, store, "d").result()
        return overlap.within_summaries(*arguments)

    define(store, ["7 days: 1 day"], FIELDS)
    offer(store, of("a", HOURS))
    lp.run(store, "d")
    monkeypatch.setattr(overlap, "within_summaries", undoing_first)
    with pytest.raises(InputError, match="5 equal"):
        offer(store, of("a", HOURS[:5]))


def test_the_command_and_a_source_take_a_choice(store, tmp_path):
    (folder := tmp_path / "in").mkdir()
    define(store, (), sources=[{"kind": "files", "path": str(folder)}])
    offer(store, days(1, 2))
    write_rows(store, days(2, 3)).rename(folder / "more.jsonl")
    assert "--overlap skip" in command(store, "collect", "d").stderr
    assert "1 row was accepted" in command(store, "collect", "d", "--overlap", "skip").stdout
    with pytest.raises(InputError, match="no choice"):
        offer(store, days(2, 3), overlap="ignore")


@pytest.mark.parametrize("is_for_good", [False, True])
def test_a_correction_that_was_skipped_can_still_replace(store, is_for_good):
    define(store, ())
    [wrong] = offer(store, [("01-01", 1)])
    offer(store, right := [("01-01", 10), ("01-02", 2)], overlap="skip")
    with pytest.raises(lp.UnconfirmedError) as question:
        lp.retract(store, "d", wrong.batch)
    assert "later batches brought again" in question.value.plan
    define(store, (), input={"overlap": "replace" if is_for_good else "refuse"})
    reports = [offer(store, right, overlap=None if is_for_good else "replace")[0] for _ in range(2)]
    assert [(report.replacing, report.repeat) for report in reports] == [(1, False), (0, True)]
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(10,), (2,)]


def test_vertical_metrics_that_no_child_keeps_are_series_too(store):
    define(store, (), dict.fromkeys("xy", SUMMED | {"operations": []}), layout="vertical")
    for metric in "xy":
        assert offer(store, [{"t": at("01-01"), "OBJNM": metric, "VALUE": 1}])[0].rows == 1
    with pytest.raises(InputError, match="1 with the time and keys"):
        offer(store, [{"t": at("01-01"), "OBJNM": "x", "VALUE": 2}])


def test_a_log_without_years_that_follows_december_is_asked_about(store, tmp_path):
    define(store, (), input={"year": 2023})
    for name, time in {"old": "Dec 31 23:59:58", "new": "Jan  1 00:00:03"}.items():
        (tmp_path / name).write_text(f"t,v\n{time},1\n")
    with pytest.raises(InputError, match=r"Set input\.year to 2024"):
        lp.collect(store, "d", [tmp_path / "old", tmp_path / "new"])
    define(store, (), input={"year": 2024})
    lp.collect(store, "d", tmp_path / "new")
    assert select(store, "SELECT year(t) FROM collected ORDER BY t") == [(2023,), (2024,)]


def test_an_earlier_correction_keeps_no_row_of_a_retracted_batch(store):
    define(store)
    offer(store, [("01-01", 1)])
    offer(store, [("01-01", 2)], overlap="replace")
    lp.retract(store, "d", add(store, [("01-01", 3)])[0].batch, yes=True)
    assert select(store, "SELECT v FROM collected") == [(2,)]
