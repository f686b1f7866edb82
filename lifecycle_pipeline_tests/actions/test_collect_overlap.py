import gzip
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting import held_rows
from lifecycle_pipeline.actions.collecting.rejected import collect_rejected
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading import content, text
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select


def days(first, last):
    return [(f"01-{day:02} 12:00", day) for day in range(first, last + 1)]


@pytest.mark.parametrize(("first", "last", "repeated"), [(2, 8, 6), (3, 4, 2)])
def test_an_overlap_is_refused_with_its_count_unless_it_is_skipped_or_kept(store, first, last, repeated):
    define(store)
    add(store, days(1, 7))
    with pytest.raises(InputError, match=rf"(?s)batch 1: {repeated} of its.*input\.overlap"):
        add(store, days(first, last))
    define(store, input={"overlap": "skip"})
    [report] = add(store, days(first, last))
    assert (report.rows, report.skipped) == (last - first + 1 - repeated, repeated)
    define(store, input={"overlap": "keep"})
    assert add(store, days(1, 7)[::-1])[0].rows == 7


def test_an_hour_from_the_middle_of_an_aged_file_is_noticed_and_late_rows_for_that_hour_are_not(store):
    define(store)
    rows = [(f"01-01 {hour:02}:{n // 2:02}:{n % 2 * 30:02}", n) for hour in range(24) for n in range(120)]
    add(store, rows)
    lp.run(store, "d")
    with pytest.raises(InputError, match="up to 120 rows repeat ones that have aged"):
        add(store, hour := rows[7 * 120 : 8 * 120])
    assert add(store, [(time, value + 1000) for time, value in hour])[0].rows == 120


def test_a_row_that_two_overlapping_files_had_rejected_comes_in_once(store):
    define(store, fields={"v": {"type": "float", "max": 2}}, input={"overlap": "skip"})
    add(store, days(1, 3))
    add(store, days(2, 3))
    define(store, fields={"v": {"type": "float"}}, input={"overlap": "skip"})
    assert [(report.rows, report.skipped) for report in collect_rejected(store, "d")] == [(1, 0), (0, 1)]
    assert select(store, "SELECT sum(v), (SELECT count(*) FROM rejected) FROM collected") == [(6, 0)]


def test_rows_that_differ_in_any_way_are_no_overlap(store):
    define(store, fields={"j": {"type": "text"}, "k": {"type": "text"}, "v": {"type": "float"}})
    for row in ({}, {"v": 0}, {"k": ""}, {"j": ""}, {"j": "a", "k": "b"}, {"j": "b", "k": "a"}):
        assert add(store, [{"t": at("01-01")} | row])[0].rows == 1


@pytest.mark.parametrize(("now", "skipped", "rejected"), [("02-01", 0, 6), ("01-12", 3, 3)])
def test_after_ageing_an_overlap_is_still_noticed(store, clock, now, skipped, rejected):
    clock.now = at(now)
    define(store)
    add(store, days(1, 7))
    lp.run(store, "d")
    with pytest.raises(InputError, match=f"up to {rejected} rows repeat ones that have aged"):
        add(store, days(2, 9))
    assert add(store, [("01-02 12:00", 100)])[0].rows == 1
    define(store, input={"overlap": "skip"})
    [report] = add(store, days(2, 9))
    assert (report.rows, report.skipped, report.rejected) == (2, skipped, rejected)
    assert [report.rows for report in add(store, days(2, 9))] == [0]
    assert_law(store)


@given(
    st.lists(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 1)), max_size=8), min_size=2, max_size=4),
    st.booleans(),
)
def test_skipping_keeps_each_row_as_often_as_any_one_file_has_it(tmp_path_factory, files, together):
    store = lp.Store((folder := tmp_path_factory.mktemp("overlap")) / "store", create=True)
    define(store, rules=(), input={"overlap": "skip"})
    paths, expected = [folder / f"{number}.csv" for number in range(len(files))], Counter()
    for path, rows in zip(paths, files, strict=True):
        path.write_text(f"# {path.name}\nt,v\n" + "".join(f"2024-01-0{day},{value}\n" for day, value in rows))
        expected |= Counter(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 40)
        patch.setattr(text, "_FIRST_BLOCK_BYTES", 40)
        patch.setattr(held_rows, "_HASHES_IN_MEMORY", 4)
        for group in [paths] if together else [[path] for path in paths]:
            lp.collect(store, "d", group)
    assert Counter(select(store, "SELECT day(t), v FROM collected")) == expected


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
    define(store)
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


def test_a_line_that_was_taken_half_is_not_counted_again(store, tmp_path):
    define(store)
    (log := tmp_path / "log").write_text("t,v\n2024-01-01,1\n2024-01-02,2")
    lp.collect(store, "d", log)
    log.write_text(log.read_text() + "5\n2024-01-03,3\n")
    lp.collect(store, "d", log)
    assert select(store, "SELECT list(v ORDER BY t), (SELECT text FROM rejected) FROM collected") == [
        ([1, 2, 3], "2024-01-02,25")
    ]
