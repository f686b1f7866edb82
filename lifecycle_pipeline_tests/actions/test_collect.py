import gzip
import math
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting import commits as collect_commits
from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.rejected import collect_rejected
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.reading import parquet, text
from lifecycle_pipeline.sources.base import Delivery, Messages
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.catalog.positions import read as read_position
from lifecycle_pipeline.store.session import collecting
from lifecycle_pipeline_tests.support import add, assert_law, at, command, define, select


def accept(store, dataset, delivery, source=""):
    with collecting(store, dataset.name) as session:
        [report] = accept_all(session, [delivery], source=source)
    return report


def collect_text(store, content, name="rows.csv", **options):
    (path := store.home.parent / name).write_text(content)
    return lp.collect(store, "d", path, **options)


def minutes(values, hour=10):
    return "".join(f"2024-01-01 {hour + n // 60}:{n % 60:02},{value}\n" for n, value in enumerate(values))


def files_in(store):
    return sorted(path for path in store.home.glob("datasets/*/*/*"))


def test_the_same_content_is_a_repeat_under_any_name_and_packing_also_after_ageing(store, tmp_path):
    define(store)
    [first] = collect_text(store, "t,v\n" + minutes([1, 2]))
    lp.run(store, "d")
    (packed := tmp_path / "other.gz").write_bytes(gzip.compress((tmp_path / "rows.csv").read_bytes()))
    [again] = lp.collect(store, "d", packed)
    assert (again.repeat, again.batch, again.rows) == (True, first.batch, 0)
    assert select(store, "SELECT v_SUM, (SELECT count(*) FROM collected) FROM rule_1") == [(3, 0)]


def test_rejected_rows_are_kept_with_source_line_and_reason_up_to_the_limit(store):
    define(store)
    [report] = collect_text(store, "t,v\n" + minutes([*range(198), "x", "y"]))
    assert (report.rows, report.rejected) == (198, 2)
    [first, _] = select(store, "SELECT source, line, reason, text FROM rejected ORDER BY line")
    assert first == (report.source, 200, "v: 'x' is not a number", "2024-01-01 13:18,x")
    before = files_in(store)
    with pytest.raises(InputError, match=r"(?s)2 of its 199 rows.*line 199: v: 'secret'.*Nothing was changed"):
        collect_text(store, "t,v\n" + minutes([*range(197), "secret", "y"], hour=15))
    assert (files_in(store), lp.status(store, "d")[0].accepted) == (before, 198)
    assert not store.rows("SELECT * FROM log WHERE message LIKE '%secret%'")


def test_json_nested_past_the_limit_refuses_its_file(store):
    define(store)
    with pytest.raises(InputError, match="limit of 64 levels"):
        collect_text(store, '{"t": "2024-01-01", "v": ' + "[" * 100)


def test_a_refused_file_does_not_keep_the_others_out(store, tmp_path):
    define(store, input={"rows": "events"})
    (folder := tmp_path / "in [1]").mkdir()
    for name, content in {
        "a": "t,v\n" + minutes([1]),
        "b": "t,w\n" + minutes([2]),
        "c": "t,v\n" + minutes([4]),
    }.items():
        (folder / f"{name}.csv").write_text(content)
    with pytest.raises(BatchesRefusedError, match=r"(?s)b\.csv was refused.*'w'.*Accepted besides: 2 batches") as error:
        lp.collect(store, "d", folder)
    assert [report.rows for report in error.value.reports] == [1, 0, 1]
    assert select(store, "SELECT sum(v) FROM collected") == [(5,)]


def test_a_dry_run_says_what_would_happen_and_leaves_no_trace(store):
    define(store, input={"unknown_fields": "add"})
    [report] = collect_text(store, "t,v,w\n" + minutes(["1,2", "x,2"]), dry_run=True)
    assert "1 row would be accepted. 1 rejected" in str(report)
    assert (files_in(store), store.rows("SELECT * FROM batches"), list(load_dataset(store, "d").columns)) == (
        [],
        [],
        ["t", "v"],
    )


def test_unknown_columns_are_added_only_with_an_accepted_batch(store):
    define(store, input={"unknown_fields": "add"})
    with pytest.raises(InputError):
        collect_text(store, "t,v,never\n" + minutes(["x,1", "y,1"]))
    add(store, [("01-01 10:30", 1)])
    collect_text(store, "t,v,w,host\n" + minutes(["2,8,a"]))
    assert [(c.name, c.type) for c in load_dataset(store, "d").columns.values()][2:] == [
        ("w", "integer"),
        ("host", "text"),
    ]
    lp.run(store, "d")
    assert select(store, "SELECT host, v_SUM, w FROM rule_1 ORDER BY 2") == [(None, 1, None), ("a", 2, 8)]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_rejected_rows_come_in_once_the_definition_is_right(store, tmp_path, form):
    def allow(most):
        define(
            store, fields={"k": {"type": "text"}, "v": {"type": "integer", "max": most}}, input={"max_rejected": "100%"}
        )

    rows, path = pl.DataFrame({"t": [at("01-01")] * 3, "k": ["a", "b,\nc", None], "v": [1, 20, 300]}), tmp_path / "rows"
    {"csv": rows.write_csv, "jsonl": rows.write_ndjson, "parquet": rows.write_parquet}[form](path)
    allow(1)
    lp.collect(store, "d", path)
    [(line,)] = select(store, "SELECT max(line) FROM rejected")
    assert [report.batch for report in collect_rejected(store, "d")] == [None]
    allow(20)
    assert [(report.rows, report.rejected) for report in collect_rejected(store, "d")] == [(1, 1)]
    assert select(store, "SELECT source, line FROM rejected") == [(str(path), line)]
    allow(300)
    assert [report.rows for report in lp.collect(store, "d", path)] == [0, 1]
    assert select(store, "FROM collected ORDER BY v") == rows.rows()
    assert (collect_rejected(store, "d"), select(store, "FROM rejected")) == ([], [])


def test_frames_and_messages_go_through_the_same_rules_with_their_position(store):
    define(store)
    frame, dataset = pl.DataFrame({"T": [at("01-01")] * 2, "v": [1.0, float("inf")]}), load_dataset(store, "d")
    assert [(r.rows, r.rejected, r.repeat) for _ in range(2) for r in lp.collect(store, "d", frame)] == [
        (1, 1, False),
        (0, 0, True),
    ]
    values = [b'{"t": "2024-01-01",\n "v": 2}', b"\xff", b'{"t": "01/02/2024"}', b'{"t": "2024-01-01", "x": 1}', b"{}"]
    accept(
        store, dataset, Delivery("topic", Messages(values, range(40, 45)), "h", {"0": 45}, tolerant=True), source="s"
    )
    assert select(store, "SELECT line FROM rejected WHERE source = 'topic' ORDER BY 1") == [(41,), (42,), (43,), (44,)]
    assert accept(store, dataset, Delivery("topic", b'{"x": 1}', "i", {"0": 46}), source="s").refusal
    assert (read_position(store, dataset, "s"), select(store, "SELECT sum(v) FROM collected")) == ({"0": 45}, [(3,)])


def test_a_batch_that_another_collector_commits_first_is_left_out_of_the_shared_segment(store):
    define(store)
    dataset = load_dataset(store, "d")
    one, two, four = (Delivery("d", b'{"t": "2024-01-01", "v": %d}\nbad' % v, str(v)) for v in (1, 2, 4))

    def racing():
        yield from (one, two, four)
        accept(store, dataset, two)

    with collecting(store, "d") as session:
        assert [report.repeat for report in accept_all(session, racing())] == [False, True, False]
    assert select(store, "SELECT sum(v), (SELECT count(*) FROM rejected) FROM collected") == [(7, 3)]
    assert len(files_in(store)) == 5
    assert_law(store)


def test_small_files_share_a_segment_and_stay_batches_of_their_own(store, tmp_path, monkeypatch):
    monkeypatch.setattr(collect_commits, "_LONGEST_WAIT_SECONDS", 600)
    define(store, input={"overlap": "keep"})
    for number in range(20):
        (tmp_path / f"{number:02}.csv").write_text("t,v\n" + minutes([number] * (number % 3)))
    with ThreadPoolExecutor() as pool:
        reports = [
            report for each in pool.map(lambda _: lp.collect(store, "d", tmp_path / "*.csv"), "ab") for report in each
        ]
    assert (sum(report.rows for report in reports), len(files_in(store))) == (19, 1)
    [batch] = {report.batch for report in reports if report.source.endswith("05.csv")}
    lp.retract(store, "d", batch, yes=True)
    assert select(store, "SELECT count(*), count(*) FILTER (v = 5) FROM collected") == [(17, 0)]


SAMPLES = """TS;DURATION;SYSNM;OBJNAME;SUBOBJNM;VALUE;DS_SYSNM
2024-01-01 10:00:00;900;web;CPU_UTIL;GLOBAL;0.2;web
2024-01-01 10:15:00;2700;web;CPU_UTIL;GLOBAL;0.6;web
2024-01-01 10:00:00;900;web;QUEUE;GLOBAL;8;web
2024-01-01 10:15:00;2700;web;queue;GLOBAL;4;web
2024-01-01 10:00:00;900;web;OS_TYPE;GLOBAL;Linux;web
2024-01-01 10:00:00;900;web;FAN_SPEED;GLOBAL;9;web
2024-01-01 10:15:00;900;web;FAN_SPEED;GLOBAL;9;web
2024-01-01 11:00:00;900;web;CPU_UTIL;GLOBAL;60;web
"""


def with_structure(store, name, **keys):
    strategy = {"rules": [{"older_than": "1 day", "aggregate": "1 hour"}]}
    lp.apply(store, {"strategies": {"s": strategy}, "datasets": {"d": {"structure": name, "strategy": "s", **keys}}})


def test_a_structure_weights_by_duration_and_reports_unsupported_metrics(store, tmp_path):
    with_structure(store, "SYSDAT", fields={"QUEUE": {"type": "integer"}})
    [report] = collect_text(store, SAMPLES)
    assert report.causes == {"unsupported metric FAN_SPEED": 2, "CPU_UTIL is above the maximum of 1": 1}
    assert "unsupported metric FAN_SPEED (2)" in str(report)
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert select(store, "SELECT SYSNM, round(CPU_UTIL, 9), QUEUE, OS_TYPE FROM rule_1") == [("web", 0.5, 5, "Linux")]
    (exported := tmp_path / "all.yaml").write_text(lp.export(store))
    assert not lp.apply(store, exported).changes
    with_structure(store, "SYSDAT", fields={"QUEUE": {"type": "integer"}}, input={"unknown_fields": "add"})
    assert [report.rows for report in collect_rejected(store, "d")] == [2]


def test_configuration_takes_no_performance_metric(store):
    with pytest.raises(DefinitionError, match="takes no performance metric"):
        with_structure(store, "APPDAT", fields={"CPU_UTIL": {"type": "float"}})
    with_structure(store, 13)
    [report] = collect_text(store, SAMPLES.replace("OS_TYPE", "OWNER"))
    assert (report.rows, report.causes["unsupported metric CPU_UTIL"]) == (1, 3)
    assert select(store, "SELECT APPNM, OWNER FROM collected") == [("web", "Linux")]


def test_both_layouts_give_the_same_results(store, tmp_path):
    fields = {
        "a": {"type": "integer", "operations": ["SUM", "COUNT"]},
        "b": {"type": "float", "operations": ["LAST", "AVG"]},
    }
    define(store, fields=fields, name="wide")
    define(store, fields=fields, layout="vertical", input={"metric_column": "name"})
    (wide := tmp_path / "wide.csv").write_text("t,a,b\n" + minutes(["1,2.5", "3,4.5", "5,"]))
    lp.collect(store, "wide", wide)
    collect_text(store, "t,name,value\n" + minutes(["a,1", "a,3", "a,5"]) + minutes(["b,2.5", "b,4.5"]))
    for name in ("d", "wide"):
        lp.run(store, name)
        assert select(store, "SELECT * EXCLUDE _rows FROM rule_1", name) == [(at("01-01 10:00"), 9, 3, 4.5, 3.5)]


def test_the_command_reads_standard_input_and_exits_with_a_refusal(store):
    define(store)
    done = command(store, "collect", "d", "-", stdin="t;v\n2024-01-01;1,5\n")
    assert (done.returncode, done.stdout) == (0, "standard input: 1 row was accepted as batch 1.\n")
    refused = command(store, "collect", "d", "-", stdin="t;v\n01/02/2024;1\n")
    assert (refused.returncode, refused.stdout, "fields.t.format" in refused.stderr) == (1, "", True)


def test_large_parquet_comes_in_parts_with_its_keys_and_line_numbers_intact(store, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CELLS_PER_CHUNK", 30)
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}})
    rows = pl.DataFrame(
        {"t": [at("01-01")] * 100, "k": [None] * 40 + ["a", "b"] * 30, "v": [*map(float, range(99)), math.inf]}
    )
    rows.write_parquet(tmp_path / "a", row_group_size=7)
    lp.collect(store, "d", tmp_path / "a")
    assert select(store, "FROM collected ORDER BY v") == rows.head(99).rows()
    assert select(store, "SELECT line FROM rejected") == [(100,)]
    rows.tail(50).write_parquet(tmp_path / "b")
    with pytest.raises(InputError, match="49 of its 49 rows"):
        lp.collect(store, "d", tmp_path / "b")


def test_a_long_csv_whose_keys_are_tidy_in_some_blocks_only(store, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(text, "_FIRST_BLOCK_BYTES", 100_000)
    define(store, fields={"k": {"type": "text"}, "v": {"type": "float"}}, input={"missing": "NA"})
    keys = ["a"] * 7000 + [" a ", "NA"] + [""] * 14_000 + ["b"] * 14_000
    collect_text(store, "t;k;v\n" + "".join(f"2024-01-01;{key};0,5\n" for key in keys))
    lp.run(store, "d")
    assert select(store, "SELECT k, _rows, v FROM rule_1 ORDER BY k") == [
        ("a", 7001, 0.5),
        ("b", 14_000, 0.5),
        (None, 14_001, 0.5),
    ]


def test_a_rejected_record_that_is_read_again_does_not_replace_its_correction(store):
    fields = {"k": {"type": "text"}, "v": {"type": "float"}}
    define(store, (), fields | {"v": {"type": "float", "max": 100}}, keys=["k"], input={"max_rejected": 1})
    collect_text(store, "t,k,v\n2024-01-01,a,400\n2024-01-01,a,500\n2024-01-01,b,600\n")
    collect_text(store, "t,k,v\n2024-01-01,a,50\n")
    define(store, (), fields, keys=["k"])
    assert [(report.rows, report.replacing, report.rejected) for report in collect_rejected(store, "d")] == [(1, 0, 2)]
    assert select(store, "SELECT k, v FROM collected ORDER BY k") == [("a", 50), ("b", 600)]


def test_a_name_that_starts_with_a_tilde_and_is_no_user_is_a_file(store, tmp_path, monkeypatch):
    define(store, ())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~rows.csv").write_text("t,v\n2024-01-01,1\n")
    assert lp.collect(store, "d", "~rows.csv")[0].rows == 1


def test_a_new_field_is_typed_by_the_rules_of_init(store):
    define(store, input={"unknown_fields": "add"})
    first = [
        {
            "t": at(f"01-01 10:0{minute}"),
            "v": 1.5,
            "cpu": str(cpu),
            "lane": lane,
            "n": 7 * minute + cpu,
            "bytes": 1_700_000_000,
        }
        for minute in range(3)
        for cpu in (0, 1)
        for lane in (3, 5)
    ]
    add(store, first)
    add(store, [first[0] | {"t": at("01-01 11:00"), "n": 2**53 + 1}])
    dataset = load_dataset(store, "d")
    assert [column.type for column in dataset.columns.values()][2:] == ["text", "integer", "integer", "integer"]
    assert [key.name for key in dataset.layout("all").keys] == ["cpu", "lane"]
    assert select(store, "SELECT max(n) FROM collected") == [(2**53 + 1,)]


def test_a_tail_and_rejected_rows_keep_their_header_and_their_year(store):
    def allow(most):
        fields = {"a": {"type": "integer", "max": most}, "b": {"type": "integer"}}
        define(store, (), fields, input={"year": 2023, "max_rejected": "100%"})

    allow(5)
    content = "t,a,b\nDec 30 10:00,1,10\nDec 31 10:00,6,60\nt,b,a\nJan 1 10:00,20,2\nJan 2 10:00,70,7\n"
    collect_text(store, content)
    collect_text(store, content + "Jan 3 10:00,30,3\nJan 4 10:00,80,8\n")
    allow(9)
    collect_rejected(store, "d")
    assert select(store, "SELECT strftime(t, '%y-%d'), a, b FROM collected ORDER BY t") == [
        (day, a, 10 * a)
        for day, a in zip(["23-30", "23-31", "24-01", "24-02", "24-03", "24-04"], [1, 6, 2, 7, 3, 8], strict=True)
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('[{"metric": {"hostname": "h"}, "values": [[1710460800, "1"], [1710460860, "7"]]}]', {}),
        (
            "Linux 6 (h) 2024-03-15 x\n\n00:00:00 x\n00:00:00 1\n\n00:00:00 value\n00:00:00 1\n00:01:00 7\n",
            {"table": 2},
        ),
        (
            "AAA,host,h\nA,a,x\nB,b,value\nZZZZ,T1,00:00:00,15-MAR-2024\nA,T1,0\nB,T1,1\nZZZZ,T2,00:01:00,15-MAR-2024\nB,T2,7\n",
            {"table": 2},
        ),
    ],
    ids=["prometheus", "sar", "nmon"],
)
def test_rejected_rows_of_monitors_come_in_too(store, content, options):
    fields = {"t": {"type": "datetime", "from": "time"}, "hostname": {"type": "text"}}
    define(store, (), fields | {"value": {"type": "float", "max": 5}}, input=options)
    collect_text(store, content)
    define(store, (), fields | {"value": {"type": "float"}}, input=options)
    collect_rejected(store, "d")
    assert select(store, "FROM collected ORDER BY t") == [(at("03-15"), "h", 1), (at("03-15 00:01"), "h", 7)]


def test_a_new_field_is_typed_by_the_whole_file(store, monkeypatch):
    monkeypatch.setattr("lifecycle_pipeline.reading.text._FIRST_BLOCK_BYTES", 100)
    define(store, input={"unknown_fields": "add"})
    collect_text(store, "t,v,w,k\n" + minutes(["1,2,7"] * 9 + ["1,2.5,007"]))
    assert select(store, "SELECT DISTINCT w, k FROM collected ORDER BY w") == [(2, "7"), (2.5, "007")]
