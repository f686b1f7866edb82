"""A keyed record ends at the value last sent, and records that differ stay apart."""

import json
import os

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.stream import Post, accept_posts
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline_tests.soak import covering
from lifecycle_pipeline_tests.sources.test_keyed import FIELDS, NEW, OLD, held, records
from lifecycle_pipeline_tests.support import at, define, offer, select, write_rows
from lifecycle_pipeline_tests.viewing import define_view, history


@pytest.mark.parametrize("way", ["file", "frame", "post", "one path of a source", "files of a source"])
def test_a_then_b_then_a_ends_at_a(store, tmp_path, way):
    (folder := tmp_path / "in").mkdir()
    define(store, fields=FIELDS, keys=["k"], sources=[{"kind": "files", "path": str(folder)}])
    for number, value in enumerate([1, 2, 1, 2, 2]):
        rows = records(("a", NEW, value))
        if way == "post":
            accept_posts(store, "d", [Post(json.dumps(rows, default=str).encode())])
        elif "source" in way:
            path = write_rows(store, rows).rename(folder / f"{number * way.startswith('files')}.jsonl")
            os.utime(path, (1e9, 1e9))
            lp.collect(store, "d")
        else:
            lp.collect(store, "d", pl.DataFrame(rows) if way == "frame" else write_rows(store, rows))
        assert held(store) == [("a", NEW, value)]


def test_an_idempotency_key_or_a_rotation_brings_no_old_value_back(store, tmp_path):
    (folder := tmp_path / "in").mkdir()
    define(store, fields=FIELDS, keys=["k"], sources=[{"kind": "files", "path": str(folder)}])
    first, second = (Post(json.dumps(records(("a", NEW, v)), default=str).encode(), f"key {v}") for v in (1, 2))
    assert [accept_posts(store, "d", [post])[0].repeat for post in (first, second, first)] == [False, False, True]
    write_rows(store, records(("b", NEW, 1))).rename(folder / "log")
    lp.collect(store, "d")
    offer(store, records(("b", NEW, 5)))
    (folder / "log").rename(folder / "log.1")
    assert lp.collect(store, "d")[0].repeat
    assert held(store) == [("a", NEW, 2), ("b", NEW, 5)]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_retracting_a_wrong_file_leaves_what_later_ones_sent(store, is_loaded):
    define(store, fields=FIELDS, keys=["k"])
    define_view(store, ["day"], fields={"d": ["v"]})
    [wrong] = offer(store, records(("a", NEW, 1), ("b", NEW, 2), ("c", NEW, 4), ("d", NEW, 8)))
    if is_loaded:
        lp.run_view(store, "n")
    offer(store, records(("a", NEW, 100)))
    [again] = offer(store, records(("b", NEW, 2), ("e", NEW, 16)))
    assert lp.retract(store, "d", wrong.batch, yes=True).rows == 2
    lp.run_view(store, "n")
    assert history(store, "day", "v") == [118]
    assert lp.retract(store, "d", again.batch, yes=True).rows == 2
    assert (held(store), history(store, "day", "v")) == ([("a", NEW, 100)], [100])
    lp.verify(store)


def test_a_record_that_moves_to_another_key_moves_in_its_histories(store):
    define(store, fields=FIELDS | {"state": {"type": "text"}}, keys=["k"])
    define_view(store, ["day", "year"], where="state != 'void'", fields={"d": ["state", "v"]})
    order = {"t": NEW, "k": "a", "v": 1}
    offer(store, [{"t": OLD, "k": "b", "v": 2, "state": "paid"}, order | {"state": "open"}])
    for state, expected in (("paid", [(3, "paid")]), ("void", [(2, "paid")]), ("open", [(1, "open"), (2, "paid")])):
        lp.run_view(store, "n")
        lp.run(store, "d")
        offer(store, [order | {"state": state}])
        lp.run_view(store, "n")
        assert history(store, "year", "v, state") == expected
        lp.verify(store)


@pytest.mark.parametrize("spell", ["2025-05-31T00:00:00.000000{}Z", "1748649600000000{}"])
def test_records_that_are_nanoseconds_apart_stay_apart(store, tmp_path, spell):
    define(store, fields=FIELDS, keys=["k"])
    for number, rows in enumerate([[("000", 1), ("100", 2), ("200", 2)], [("300", 2), ("100", 8), ("200", 2)]]):
        (path := tmp_path / f"{number}.csv").write_text(
            "t,k,v\n" + "".join(f"{spell.format(n)},a,{v}\n" for n, v in rows)
        )
        [report] = lp.collect(store, "d", path)
    assert (report.rows, report.replacing, report.skipped) == (1, 1, 1)
    assert [v for *_, v in held(store)] == [1, 2, 2, 8]


@pytest.mark.soak
@pytest.mark.parametrize(("options", "together"), covering([{"keys": ["k"]}, {}], [False, True]))
def test_the_second_pass_of_a_repeated_hour_in_a_file_of_its_own_is_asked_about(store, tmp_path, options, together):
    zoned = {"timezone": "Europe/Brussels", "repeated_hour": "in_order", "overlap": "skip"}
    define(store, fields=FIELDS, input=zoned, **options)
    paths = [tmp_path / f"{number}.csv" for number in range(3)]
    for value, (path, key) in enumerate(zip(paths, "aba", strict=True)):
        path.write_text(f"t,k,v\n2024-10-27 02:00,{key},{value}\n2024-10-27 02:30,{key},{value}\n")
    with pytest.raises(InputError, match=r"(?s)2\.csv was refused.*line 2 is ambiguous.*input\.repeated_hour"):
        for files in [paths] if together else paths:
            lp.collect(store, "d", files)
    define(store, fields=FIELDS, input=zoned | {"repeated_hour": "later"}, **options)
    lp.collect(store, "d", paths[2])
    assert select(store, "SELECT min(t), count(*) FROM collected GROUP BY v ORDER BY v") == [
        (at(time), 2) for time in ("10-27 00:00", "10-27 00:00", "10-27 01:00")
    ]


def test_a_value_that_looks_like_the_start_of_the_next_comes_back(store, tmp_path):
    define(store, fields=FIELDS, keys=["k"])
    for value in (1, 12, 1, 12, 1):
        (path := tmp_path / "now.csv").write_text(f"t,k,v\n{NEW.isoformat()},a,{value}")
        lp.collect(store, "d", path)
        assert held(store) == [("a", NEW, value)]


def test_a_correction_that_was_erased_in_part_brings_no_erased_record_back(store):
    define(store, fields=FIELDS, keys=["k"])
    offer(store, records(("a", NEW, 1), ("b", NEW, 1)))
    offer(store, correction := records(("a", NEW, 2), ("b", NEW, 2)))
    for key, rows in (("a", 0), ("b", 2)):
        lp.erase(store, "d", where=f"k = '{key}'", yes=True)
        assert offer(store, correction)[0].rows == rows
