import gzip

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import content
from lifecycle_pipeline_tests.soak import covering
from lifecycle_pipeline_tests.support import assert_law, at, define, select
from lifecycle_pipeline_tests.viewing import define_view, history


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("t,v\n", "2024-01-01,{}\n"),
        ("", '{{"t": "2024-01-01", "v": {}}}\n'),
        ("", '{{\n "t": "2024-01-01",\n "v": {}\n}}\n'),
    ],
)
def test_a_file_that_grew_gives_only_its_new_rows_also_when_aged_and_rotated(store, tmp_path, monkeypatch, header, row):
    monkeypatch.setattr(content, "_SPAN", 7)
    define(store, input={"overlap": "keep"})
    log, rotated = tmp_path / "app.log", tmp_path / "app.log.1.gz"
    log.write_text(header + row.format(1).rstrip())
    lp.collect(store, "d", log)
    lp.run(store, "d")
    log.write_text(header + row.format(1) * 3)
    assert lp.collect(store, "d", log)[0].rows == 2
    rotated.write_bytes(gzip.compress(log.read_bytes() + row.format(10).encode()))
    log.write_text(header + row.format(200))
    assert [report.rows for report in lp.collect(store, "d", [log, rotated])] == [1, 1]
    lp.run(store, "d")
    assert select(store, "SELECT v_SUM FROM rule_1") == [(213,)]


def test_two_stages_of_a_file_in_one_command(store, tmp_path):
    define(store, input={"overlap": "keep"})
    for name, rows in (("a", 2), ("b", 3)):
        (tmp_path / name).write_text("t,v\n" + "2024-01-01,1\n" * rows)
    assert [report.rows for report in lp.collect(store, "d", [tmp_path / "a", tmp_path / "b"])] == [2, 1]


def test_the_start_of_a_grown_file_settles_what_its_end_leaves_open(store, tmp_path):
    define(store, input={"timezone": "Europe/Brussels", "repeated_hour": "in_order"})
    (log := tmp_path / "log").write_text("t;v\n27/10/2024 02:30;0,5\n")
    lp.collect(store, "d", log)
    log.write_text(log.read_text() + "27/10/2024 02:30;1,234\n")
    lp.collect(store, "d", log)
    log.write_text(log.read_text() + "01/11/2024 01:00;2\n")
    lp.collect(store, "d", log)
    assert select(store, "FROM collected ORDER BY t") == [
        (at("10-27 00:30"), 0.5),
        (at("10-27 01:30"), 1.234),
        (at("11-01"), 2),
    ]


def grown(store, log, *parts, **options):
    reports = []
    for part in parts:
        with log.open("a") as file:
            file.write(part)
        reports += lp.collect(store, "d", log, **options)
    return reports


def test_a_tail_is_judged_like_any_file(store, tmp_path):
    define(store, input={"rows": "events"})
    assert grown(store, tmp_path / "log", "t,v\n2024-01-01,1\n2024-01-02,1\n", "2024-01-02,1\n")[1].rows == 1
    with pytest.raises(InputError, match="1 of its 2 rows"):
        grown(store, tmp_path / "log", "2024-01-01,1\n2024-01-03,1\n")


LINES = "t,v,host\n2024-01-01,1,web-1\n2024-01-01 00:10:30,1234,web-12\n2024-01-03,3,web-1\n"


@pytest.mark.soak
@pytest.mark.parametrize(
    ("cuts", "keys"), covering([[3], [30], [44], [50], [51, 53], [55], [57, 58, 59], [60, 66]], [[], ["t"]])
)
def test_a_line_that_was_taken_half_ends_whole(store, tmp_path, cuts, keys):
    define(store, fields={"v": {"type": "float", "operations": ["SUM"]}, "host": {"type": "text"}}, keys=keys)
    define_view(store, ["day", "month"], where="host IN ('web-1', 'web-12')")
    for end in (*cuts, None):
        (log := tmp_path / "log").write_text(LINES[:end])
        lp.collect(store, "d", log)
        lp.run_view(store, "n")
    assert select(store, "SELECT v, host FROM collected ORDER BY t") == [(1, "web-1"), (1234, "web-12"), (3, "web-1")]
    assert history(store, "month", "v, host") == [(4, "web-1"), (1234, "web-12")]
    assert (select(store, "FROM rejected"), lp.verify(store)[0].accepted) == ([], 3)


def test_a_cut_line_is_mended_after_a_rotation_and_its_batches_can_be_retracted(store, tmp_path):
    define(store)
    [first] = grown(store, log := tmp_path / "log", "t,v\n2024-01-01,1\n2024-01-02,12")
    for _ in range(2):
        (rotated := tmp_path / "log.1").write_text(log.read_text() + "34\n2024-01-03,3\n")
        [second] = lp.collect(store, "d", rotated)
        assert select(store, "SELECT list(v ORDER BY t) FROM collected") == [([1, 1234, 3],)]
        lp.retract(store, "d", second.batch, yes=True)
    lp.retract(store, "d", first.batch, yes=True)
    assert lp.verify(store)[0].accepted == 0


def test_a_cut_line_that_has_aged_or_cannot_be_read_whole_is_refused_by_name(store, tmp_path):
    define(store)
    grown(store, log := tmp_path / "log", "t,v\n2024-01-01,1\n2024-01-02,12")
    start = log.read_text()
    with pytest.raises(InputError, match=r"(?s)line 3 was cut short.*cannot be read.*retract"):
        grown(store, log, "x\n")
    lp.run(store, "d")
    log.write_text(start)
    with pytest.raises(InputError, match="line 3 was cut short when batch 1 took it, and has aged"):
        grown(store, log, "34\n2024-01-03,3\n")
    [report] = lp.collect(store, "d", log, overlap="skip")
    assert (report.rows, report.rejected) == (1, 1)
    assert_law(store)


@pytest.mark.parametrize("marks", [["\ntwo"], ["two"], ["two", "234", "34"], ["34"]])
def test_a_row_of_several_lines_that_was_taken_half_ends_whole(store, tmp_path, marks):
    define(store, fields={"note": {"type": "text"}, "v": {"type": "float"}})
    text = 't,note,v\n2024-01-01,x,1\n2024-01-02,"one\ntwo",1234\n2024-01-03,y,3\n'
    for end in (*map(text.index, marks), None):
        (log := tmp_path / "log").write_text(text[:end])
        lp.collect(store, "d", log)
    assert select(store, "SELECT note, v FROM collected ORDER BY t") == [("x", 1), ("one\ntwo", 1234), ("y", 3)]
    assert select(store, "FROM rejected") == []


def test_the_rows_after_a_stray_quote_are_not_read_again(store, tmp_path):
    define(store, fields={"note": {"type": "text"}}, input={"overlap": "keep"})
    reports = grown(store, tmp_path / "log", 't,note\n2024-01-01,"x\n2024-01-02,y\n', "2024-01-03,z\n")
    assert [report.rows for report in reports] == [2, 1]


@pytest.mark.parametrize("mark", ["\ntwo", "two", "wo", "three", 'e"'])
def test_a_last_cell_of_several_lines_that_was_taken_half_is_no_stray_quote(store, tmp_path, mark):
    define(store, fields={"note": {"type": "text"}}, input={"max_rejected": 1})
    text = 't,note\n2024-01-01,x\n2024-01-02,"a\ntwo\nthree"\n2024-01-03,y\n'
    grown(store, tmp_path / "log", text[: text.index(mark)], text[text.index(mark) :])
    assert select(store, "SELECT note FROM collected ORDER BY t") == [("x",), ("a\ntwo\nthree",), ("y",)]


@pytest.mark.parametrize(("name", "values"), [("log", [1234]), ("log.1", [1234]), ("other", [12, 1234])])
@pytest.mark.parametrize("header", ["t,v\n", ""])
def test_a_first_row_that_was_taken_half_ends_whole(store, tmp_path, monkeypatch, header, name, values):
    define(store, input={"rows": "events"} | ({} if header else {"columns": ["t", "v"]}))
    grown(store, tmp_path / "log", f"{header}2024-01-01,12")
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(f"{header}2024-01-01,1234\n")
    lp.collect(store, "d", name)
    assert select(store, "SELECT list(v ORDER BY v) FROM collected") == [(values,)]


def test_a_line_that_was_cut_in_the_name_of_its_metric_leaves_no_value_under_another(store, tmp_path):
    define(store, fields={name: {"type": "float"} for name in ("cpu", "cpu2")}, layout="vertical")
    grown(store, tmp_path / "log", "t,VALUE,OBJNM\n2024-01-01,1,cpu\n2024-01-02,5,cpu", "2\n")
    assert select(store, "SELECT cpu, cpu2 FROM collected ORDER BY t") == [(1, None), (None, 5)]


def test_an_older_copy_of_a_log_is_no_tail(store, tmp_path):
    define(store, input={"rows": "events"})
    grown(store, tmp_path / "log", start := "t,v\n2024-01-01,1\n", "2024-01-02,2\n2024-01-02,3\n")
    with pytest.raises(InputError, match="1 equal"):
        grown(store, tmp_path / "copy", start + "2024-01-02,2\n")


def test_a_file_is_no_tail_of_an_empty_export(store, tmp_path):
    define(store, input={"timezone": "Europe/Brussels", "repeated_hour": "in_order"}, keys=["t"])
    grown(store, tmp_path / "first", "t,v\n2024-10-27 02:30,1\n")
    with pytest.raises(InputError, match="ambiguous"):
        grown(store, tmp_path / "second", "t,v\n", "2024-10-27 02:30,2\n")


@pytest.mark.parametrize("keys", [[], ["host"]])
@pytest.mark.parametrize(("where", "rows"), [("host = 'b'", [0, 1]), ("host < 'c'", [2, 1])])
def test_an_aged_log_that_was_erased_in_part_brings_no_erased_row_back(store, tmp_path, keys, where, rows):
    define(store, fields={"host": {"type": "text"}, "v": {"type": "float"}}, keys=keys)
    grown(store, log := tmp_path / "log", "t,host,v\n2024-01-01,a,1\n2024-01-01,b,2\n")
    lp.run(store, "d")
    lp.erase(store, "d", where=where, yes=True)
    reports = grown(store, log, "", "2024-01-02,a,3\n")
    assert [(report.rows, report.rejected) for report in reports] == [(count, 0) for count in rows]
