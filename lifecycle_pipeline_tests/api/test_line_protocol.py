import gzip
import random
import sqlite3
from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.source_control import pause
from lifecycle_pipeline.api import agents, stream_queue
from lifecycle_pipeline.reading.agents import line_protocol
from lifecycle_pipeline.reading.agents.line_protocol import read_lines
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.maintenance import compaction
from lifecycle_pipeline_tests.orchestration.serving import eventually
from lifecycle_pipeline_tests.support import add, assert_law, at, define, select

MAY = int(at("2025-05-01").timestamp())
TOKEN = {"authorization": "Token writer:pässword".encode()}


@pytest.fixture
def write(store, client):
    define(store)

    def write(body, path="/write?db=d&precision=s", status=204, **headers):
        answer = client.post(path, content=body, headers=TOKEN | headers)
        assert answer.status_code == status, answer.text
        return answer

    return write


def parsed(text):
    samples = read_lines(text if isinstance(text, bytes) else text.encode(), "s", 0)
    rows = [{k: v for k, v in row.items() if v is not None} for row in samples.cells.drop("time").to_dicts()]
    return rows, samples.unreadable["line"].to_list()


@pytest.mark.parametrize(
    ("line", "measurement", "cells"),
    [
        (r"a\ b\,c,k\=\ =x\,\ y\= f\ \,=-1.5e3 1", "a b,c", {"tag:k= ": "x, y=", "float:f ,": -1500}),
        (r'a=b=c,k="x,l=\y f="1, \"2\" =\\",g="" 1', "a=b=c",
         {"tag:k": '"x', "tag:l": r"\y", "text:f": '1, "2" =\\', "text:g": ""}),
        ('m f="two\nlines",g="# é" 1', "m", {"text:f": "two\nlines", "text:g": "# é"}),
        ("  m,k=1i  i=-9223372036854775808i,u=7u   1 \r", "m", {"tag:k": "1i", "integer:i": -(2**63), "unsigned:u": 7}),
        ('\t# a="\n\t\n\t \t\tm,k=a\tb\\ \tc \tf=" \t\n\t" \t1', "m", {"tag:k": "a\tb \tc", "text:f": " \t\n\t"}),
        ('\ufeff\0m f="\n\ufeff \0" 1', "m", {"text:f": "\n\ufeff \0"}),
        ("m a=t,b=FALSE,c=True,d=.5 ", "m", {"boolean:a": True, "boolean:b": False, "boolean:c": True, "float:d": 0.5}),
    ],
)  # fmt: skip
def test_escapes_and_types(line, measurement, cells):
    assert parsed(f'# a comment, a="\n\n{line}\n') == ([{"tag:measurement": measurement} | cells], [])


def test_a_bad_line_costs_only_itself():
    bad = ["m", "m 1", "m,k v=1", "m,k= v=1", "m,k=a=b v=1", ",k=a v=1", "m v=", "m =1", "m v=1,", "m v=1 1 1", "m v=x"]
    bad += ["m v=NaN", "m v=inf", "m v=1e999", "m v=1.5i", f"m v={2**63}i", "m v=yes", 'm v="open 1', 'm v=a"', "m v=i"]
    bad += [
        "m v=-1u",
        "m v=1 1.5",
        f"m v=1 {10**18}",
        "m v=1,v=2",
        "m,k=a,k=b v=1",
        "m,measurement=a v=1",
        "m,k=\udcff v=1",
        "=",
    ]
    good = {"tag:measurement": "m", "float:v": 1}
    for line in bad:
        assert parsed(f"m v=1\n{line}\nm v=1".encode(errors="surrogateescape")) == ([good, good], [2]), line
        assert parsed(line.encode(errors="surrogateescape")) == ([], [1]), line


def test_new_tags_and_fields_are_added_with_their_types(store, write):
    define(store, fields={"v": {"type": "float", "operations": ["INCREASE"]}})
    write(f'cpu,host=a v=1i,n=2i,ok=t,note="x" {MAY}\nnonsense\ncpu,host=b,_rows=1 v=1 {MAY}')
    write(
        f"cpu,HOST=a n=2.5 {MAY + 1}\ncpu,host=a N=1,n=1 {MAY + 1}\ncpu,host=a n=3 {MAY + 2}\ncpu,host=a n=4i {MAY + 3}"
    )
    assert select(store, "SELECT measurement, host, v, n, ok, note FROM collected ORDER BY t") == [
        ("cpu", "a", 1, 2, True, "x"),
        ("cpu", "a", None, 3, None, None),
        ("cpu", "a", None, 4, None, None),
    ]
    assert sorted(lp.status(store, "d")[0].dataset.definition.series_keys) == ["host", "measurement"]
    reasons = " ".join(reason for (reason,) in select(store, "SELECT reason FROM rejected"))
    assert all(each in reasons for each in ("line is not", "_rows is not a field", "whole number", "n twice"))


def test_a_tag_and_a_value_of_one_name_stay_apart(store, write):
    write(f'mem active=1i,up=t,note="x" {MAY}\nunit,active=yes active=5i {MAY}\nmem active=3i {MAY + 1}')
    write(f"\ufeffunit,v=01,note=a,up=no w=1 {MAY}\nunit,v=1,note=a,up=no w=2 {MAY}\nmem active=3i {MAY + 1}")
    lp.run(store, "d")
    assert lp.query(store, "d", "all", where="measurement = 'mem'")["active_value", "_rows"].rows() == [(2, 2)]
    tagged = lp.query(store, "d", "all", where="note_tag = 'a' AND up_tag = 'no'")
    assert sorted(tagged["v_tag", "w"].rows()) == [("01", 1), ("1", 2)]
    assert select(store, "SELECT count(*) FROM rejected") == [(0,)]


def test_quoted_text_with_the_name_of_a_tag_stays_out_of_the_series(store, write):
    write(f'a,state=up v=1 {MAY}\nb state="x",v=2 {MAY}\nb,state=up state="y",v=3 {MAY + 1}')
    assert select(store, "SELECT state, state_value FROM collected ORDER BY v") == [
        ("up", None),
        (None, "x"),
        ("up", "y"),
    ]
    define(store, name="e", fields={"state": {"type": "text"}}, input={"unknown_fields": "ignore"})
    write('b state="x"', "/write?db=e")
    assert lp.sql(store, "e", "SELECT reason FROM rejected").rows() == [("state_value is not a field",)]


def test_a_whole_number_is_stored_exactly_or_rejected(store, write):
    define(store, fields={"v": {"type": "float"}, "wide": {"type": "decimal", "scale": 0}})
    write(f"m v={2**53 + 1}i 1\nm v={2**53}i 2\nm wide={2**64 - 1}u,n=1u 3\nm n={2**63}u 4")
    write(f"m v={2**53 + 1}i 5\nm v={2**53 + 1} 6")
    assert select(store, "SELECT epoch(t), v, wide FROM collected ORDER BY t") == [
        *[(2, 2**53, None), (3, None, 2**64 - 1), (6, 2**53, None)]
    ]
    assert select(store, "SELECT reason FROM rejected ORDER BY 1") == [
        (f"n: '{2**63}' is too large for an integer",),
        *[(f"v: '{2**53 + 1}' would be rounded as a float",)] * 2,
    ]


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        (["1.234", "2.25", '"1,5"', '"2,5"', "7i", f"{10**18 + 100}i"], [1.234, 2.25, 1.5, 2.5, 7, 1e18 + 100]),
        (["2.25", '"1,234"'], [2.25]),
        (["3.125", '"1,5"', '"1.234"'], [3.125, 1.5]),
    ],
)
def test_a_quoted_number_neither_changes_nor_refuses_the_lines_beside_it(store, write, values, stored):
    define(store, fields={"v": {"type": "float"}})
    write("\n".join(f"m v={value} {MAY + second}" for second, value in enumerate(values)))
    assert select(store, "SELECT v FROM collected ORDER BY t") == [(each,) for each in stored]
    assert select(store, "SELECT count(*) FROM rejected WHERE reason LIKE '%ambiguous%'") == [
        (len(values) - len(stored),)
    ]


def test_each_line_of_one_stamp_keeps_its_derived_keys(store, write):
    define(store, fields={"host": {"type": "text"}, "site": {"type": "text", "expression": "upper(host)"}})
    write(f"m,host=a v=1 {MAY}\nm,host=a w=1 {MAY}")
    write(f"m,host=a v=1,x=1 {MAY}")
    assert select(store, "SELECT site, count(*), sum(v) FROM collected GROUP BY 1") == [("A", 3, 1)]


def test_a_resent_line_counts_once_when_it_is_collected_from_rejected(store, write):
    fields = {"v": {"type": "integer"}, "measurement": {"type": "text"}}
    define(store, fields=fields, input={"unknown_fields": "refuse"})
    write(f"m v=0.5 {MAY}\nm w=1 {MAY}\n" * 2)
    write(f"m v=0.5 {MAY}\nm v=0.25 {MAY + 1}")
    define(store, fields=fields | {"v": {"type": "float"}, "w": {"type": "float"}})
    lp.collect_rejected(store, "d", overlap="skip")
    assert select(store, "SELECT sum(v), sum(w) FROM collected") == [(0.75, 1)]


def test_the_definition_may_refuse_or_ignore_new_names(store, write):
    define(store, input={"unknown_fields": "refuse", "skip": ["measurement"]})
    write(f"m v=1 {MAY}\nm v=2,w=3 {MAY + 1}\nbad")
    assert select(store, "SELECT v FROM collected") == [(1,)]
    define(store, input={"unknown_fields": "ignore"})
    write(f"m v=4,w=5 {MAY + 2}")
    lp.collect_rejected(store, "d")
    assert select(store, "SELECT * EXCLUDE t FROM collected ORDER BY t") == [(1,), (2,), (4,)]
    assert select(store, "SELECT text FROM rejected") == [("bad",)]


def test_a_sample_counts_once_in_any_batching(store, client, write):
    chance, sent = random.Random(1), set()
    for number in range(12):
        lines = []
        for _ in range(chance.randint(1, 6)):
            tags, second = chance.choice(["m", "m,k=a", "n,k=a"]), number // 3 + chance.randint(0, 2)
            names = chance.sample("abc", chance.randint(1, 3))
            lines.append(f"{tags} {','.join(f'{name}=1' for name in names)} {MAY + second}")
            sent |= {(tags, second, name) for name in names}
        write("\n".join(lines))
        if number == 6:
            client.app.state.stream_queue.newest_times.clear()
    expected = tuple(sum(name == each for *_, each in sent) for name in "abc")
    assert select(store, "SELECT sum(a), sum(b), sum(c) FROM collected") == [expected]
    assert_law(store)


def test_small_segments_are_merged_while_writes_go_on(store, write):
    for second in range(18):
        write(f"m v=1 {MAY + second}\nm v=1 {MAY}")
    eventually(lambda: len(catalog.segments.live(store, catalog.definitions.load_dataset(store, "d"))) < 16)
    assert select(store, "SELECT sum(v) FROM collected") == [(18,)]
    lp.verify(store)


def test_a_full_disk_leaves_merging_for_later(store, write, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(compaction, "crowded", lambda *_: True)
    monkeypatch.setattr(compaction, "compact", fail)
    write('{"t": "2025-05-01T00:00:00Z", "v": 1}', "/stream/d", 200)


def test_rows_that_came_another_way_count_too_and_the_first_value_stays(store, write):
    write(f"m v=1 {MAY}")
    add(store, [{"t": at("2025-05-01 00:00:05"), "measurement": "m", "v": 2}])
    write(f"m v=3,w=4 {MAY + 5}")
    assert select(store, "SELECT sum(v), sum(w) FROM collected") == [(3, 4)]
    assert any("left out 1 value" in entry.message for entry in lp.logs(store, "d"))


def test_erased_samples_may_be_sent_again_in_the_same_body(store, write):
    write(body := f"m,k=a v=1 {MAY}\nm,k=b v=2 {MAY}")
    lp.erase(store, "d", where="k = 'b'", yes=True)
    write(body)
    write(body)
    assert select(store, "SELECT k, v FROM collected ORDER BY k") == [("a", 1), ("b", 2)]


def test_a_sample_that_may_have_aged_is_rejected(store, write):
    write(f"m,k=a v=1 {MAY}\nm,k=a v=1 {MAY + 20}")
    lp.run(store, "d")
    write(f"m,k=a v=1 {MAY + 20}\nm,k=b v=1 {MAY + 20}\nm,k=a w=1 {MAY + 20}\nm,k=a v=1 {MAY + 30}")
    assert lp.query(store, "d", "all", keys=[])["v_SUM", "w"].row(0) == (4, 1)
    assert select(store, "SELECT line FROM rejected") == [(1,)]
    lp.collect_rejected(store, "d", overlap="keep")
    assert lp.query(store, "d", "all", where="k = 'a'")["v_SUM"].item() == 4


def test_a_definition_for_files_suits_lines_too(store, write):
    fields = {"t": {"type": "datetime", "from": "ts", "format": "epoch_s"}, "v": {"type": "float", "from": "load"}}
    fields |= {"host": {"type": "text", "operations": []}, "twice": {"type": "float", "expression": "2 * v"}}
    define(store, fields=fields, input={"timezone": "Asia/Tokyo"})
    for last in ("m t=1", "m ts=1"):
        write(f"m,host=a load=1 {MAY}\nm,host=b load=1 {MAY}\n{last}")
    assert select(store, "SELECT epoch(t), host, twice FROM collected ORDER BY 2") == [(MAY, "a", 2), (MAY, "b", 2)]


def test_precisions_and_lines_without_a_stamp(store, clock, write):
    for precision, stamp in {"h": MAY // 3600, "m": MAY // 60, "ms": MAY * 10**3, "u": MAY * 10**6}.items():
        write(f"m v=1 {stamp}", f"/api/v2/write?bucket=d/autogen&org=o&precision={precision}")
    for nanoseconds in (0, 1, 2, 1, 0):
        write(f"m v=1 {MAY * 10**9 + nanoseconds}" + "\n" * (nanoseconds == 1), "/write?db=d&rp=x&consistency=any")
    write(f"m v=1 {MAY * 10**9 + 2}\nm v=1 {MAY * 10**9}", "/write?db=d")
    for _ in range(2):
        clock.now += timedelta(seconds=1)
        write("m v=1")
    assert select(store, f"SELECT epoch(t) - {MAY}, t_nanoseconds FROM collected ORDER BY ALL") == [
        *[(0, 1), (0, 2), (0, None)],
        *[(31 * 86400 + second, None) for second in (1, 2)],
    ]


def test_statuses(store, client, write, monkeypatch):
    write("")
    assert "database not found" in write("m v=1", "/write?db=e", 404).json()["error"]
    refusal = write("m v=1", "/api/v2/write?bucket=e&org=", 404).json()
    assert (refusal["code"], "no dataset 'e'" in refusal["message"]) == ("not found", True)
    write("m v=1", "/write?db=d&precision=weeks", 400)
    assert "No line can be read" in write("nonsense", status=400).text
    write("m v=1", status=403, authorization="Token reader:pässword".encode())
    assert client.head("/ping").headers["x-influxdb-version"]
    assert write('q=CREATE+DATABASE+"e"', "/query", 200).json() == {"results": [{"statement_id": 0}]}
    write("q=DROP+DATABASE+d", "/query", 400)
    assert [each.dataset.name for each in lp.status(store)] == ["d"]
    with monkeypatch.context() as patched:
        patched.setattr(line_protocol, "MOST_SERIES", 1)
        assert "limit of 1 series" in write("m v=1\nn v=1", status=413).text
        patched.setattr(stream_queue, "WAITING_BYTES", 1)
        assert write("m v=1", status=503).headers["retry-after"]
    define(store, sources=[{"kind": "stream"}])
    pause(store, "d")
    assert "paused" in write("m v=1", status=503).text
    for status in [401] * 5 + [503]:
        write("m v=1", status=status, authorization="Token writer:wrong")
    assert select(store, "SELECT count(*) FROM collected") == [(0,)]


def test_lines_that_end_in_a_carriage_return(store, write):
    assert "carriage return" in write("m v=1 1\rm v=2 2\r", status=400).text
    assert write('{"t": "2025-05-01", "v": 1}\r{"t": "2025-05-02", "v": 2}\r', "/stream/d", 200).json()["accepted"] == 2


def test_gzip(store, write, monkeypatch):
    packed = {"content-encoding": "gzip"}
    write(gzip.compress(b"m v=1 1\n") + gzip.compress(b"m v=2 2"), **packed)
    write(gzip.compress(b'{"t": "2025-05-01T00:00:00Z", "v": 4}'), "/stream/d", 200, **packed)
    write(gzip.compress(b"m v=8 3")[:-3], status=400, **packed)
    write(b"m v=8 3", status=415, **{"content-encoding": "br"})
    monkeypatch.setattr(agents, "MOST_UNPACKED_BYTES", 100)
    write(gzip.compress(b"m v=8 3" + b"\n" * 100), status=413, **packed)
    assert select(store, "SELECT sum(v) FROM collected") == [(7,)]
