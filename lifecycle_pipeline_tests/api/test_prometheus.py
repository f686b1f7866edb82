import math
from itertools import pairwise

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.api import prometheus_wire as wire
from lifecycle_pipeline_tests.api.prometheus_wire import STALE
from lifecycle_pipeline_tests.support import assert_law, at, define, rule, select

APRIL, MINUTE, HOUR = int(at("2025-04-01").timestamp()) * 1000, 60_000, 3_600_000


def define_metrics(store, first_rule="30 days: 1 hour"):
    strategies = {"s": {"rules": [rule(first_rule)]}}
    lp.apply(
        store, {"strategies": strategies, "datasets": {"d": {"structure": "PROMETHEUS", "strategy": "s"}}}, yes=True
    )


@pytest.fixture(autouse=True)
def metrics(store, client):
    client.auth = ("writer", "pässword")
    define_metrics(store)


def write(client, *series):
    answer = client.post("/prometheus/d/write", content=wire.write_request(*series))
    assert answer.status_code == 204, answer.text


def read(client, *matchers, start=-HOUR, end=APRIL * 2, **hints):
    answer = client.post("/prometheus/d/read", content=wire.read_request(start, end, matchers, **hints))
    assert answer.status_code == 200, answer.text
    return wire.read_response(answer.content)


def age(store):
    lp.activate(store, "d", yes=True)
    lp.run(store, "d")
    assert_law(store)


def test_samples_come_back_as_they_were_sent_and_count_once(store, client):
    labels = {"__name__": "m", "a.b": 'x",c="\\\n', "c": "é"}
    samples = [(-5, 1.5), (0, 0.0), (1, math.inf), (2, -math.inf), (APRIL, 0.0), (APRIL + 1, 2.5), (APRIL + 2, STALE)]
    write(client, (labels, samples[:5]), ({"__name__": "n"}, [(5, math.nan)]))
    write(client, ({"__name__": "none"}, []), (dict(reversed(labels.items())) | {"empty": ""}, samples[1:]))
    [first, (name, [(_, number)])] = read(client, ("__name__", "=~", ".+"))
    assert first == (labels, samples) and name == {"__name__": "n"} and math.isnan(number)
    assert read(client, ("c", "=", "é"), start=1, end=APRIL) == [(labels, samples[2:5])]
    assert lp.query(store, "d", "all", where="metric = 'm'")["value_AVG", "_rows"].row(0) == (1, 7)
    assert select(store, "SELECT count(*) FROM rejected") == [(0,)]


def test_a_series_may_be_written_in_any_order_and_with_its_zeros(client):
    labels, written_out = wire.encoded_labels({"__name__": "m"}), wire.field(2, b"\x09" + bytes(8) + wire.field(2, 3))
    forms = [wire.encoded_sample(1, 1.5) + labels, wire.encoded_sample(2, 2.5) + labels + written_out]
    forms.append(labels + wire.encoded_sample(4, 4.5) + wire.field(9, "of a later version"))
    body = wire.snappy(b"".join(wire.field(1, each) + wire.field(3, "metadata") for each in forms))
    assert client.post("/prometheus/d/write", content=body).status_code == 204
    assert read(client, ("__name__", "=", "m")) == [({"__name__": "m"}, [(1, 1.5), (2, 2.5), (3, 0), (4, 4.5)])]


@pytest.mark.parametrize("is_aged", [False, True])
def test_label_matchers(store, client, is_aged):
    series = [{"__name__": "m", "job": "api"}, {"__name__": "m", "job": "api-2", "subjob": "x"}, {"__name__": "m"}]
    series.append({"__name__": "mm", "a": ',job="api"'})
    write(client, *((labels, [(APRIL, 1.0)]) for labels in series))
    if is_aged:
        age(store)
    for matchers, expected in {
        (("job", "=", "api"),): [0],
        (("__name__", "=", "m"), ("job", "!=", "api")): [2, 1],
        (("job", "=~", "api|x"),): [0],
        (("__name__", "=~", "m"), ("job", "!~", r"\Qapi-\E\d")): [2, 0],
        (("job", "=", ""), ("__name__", "!=", "m")): [3],
        (("__name__", "=", "m"), ("__name__", "=", "mm")): [],
    }.items():
        assert [series.index(labels) for labels, _ in read(client, *matchers)] == expected, matchers


def test_aged_time_gives_what_each_function_needs(store, client):
    values = [*range(1000, 1090), *range(5, 95)]
    samples = [(APRIL + MINUTE * number, float(value)) for number, value in enumerate(values)]
    write(client, ({"__name__": "m"}, [*samples, (samples[-1][0] + 1, STALE)]))
    age(store)

    def made(function, window, step=10 * MINUTE):
        hints = {"function": function, "window": window, "step": step}
        [(_, found)] = read(client, ("__name__", "=", "m"), start=APRIL, **hints)
        assert found.pop() == (samples[-1][0] + 1, STALE)
        return found

    counter = made("rate", 5 * MINUTE)
    assert increase(counter) == pytest.approx(89 + 5 + 89)
    assert max(b - a for (a, _), (b, _) in pairwise(counter)) <= 5 * MINUTE / 4
    assert (counter[0], counter[-1]) == (samples[0], samples[-1])
    assert [value for _, value in made("max_over_time", HOUR)] == [1059, 1059, 1089, 1089, 94, 94]
    gauge = made("", 0)
    assert gauge[:2] == [samples[0], (APRIL + 5 * MINUTE - 1, 1029.5)] and gauge[-1] == samples[-1]
    assert len(gauge) == 18 + 2 * 3


def increase(samples):
    return sum(b - a if b >= a else b for (_, a), (_, b) in pairwise(sorted(samples)))


def test_a_reset_in_aged_time_counts_once(store, client):
    """Of counters that stand still before their reset, or after it too."""
    cases = [[100.0, 100.0, 0.0, 0.0], [100.1, 100.1, 0.0, 0.3], [0.7, 0.7, 0.1, 1e3], [5.0, 0.0, 9.0, 0.0]]
    sent = [[(APRIL + 19 * MINUTE * number, value) for number, value in enumerate(each)] for each in cases]
    write(client, *(({"__name__": f"m{number}"}, each) for number, each in enumerate(sent)))
    age(store)
    found = read(client, ("__name__", "!=", ""), start=APRIL, function="increase", window=5 * MINUTE)
    assert [increase(each) for _, each in found] == pytest.approx(list(map(increase, sent)))


def test_no_samples_are_made_where_prometheus_shows_that_it_has_its_own(store, client):
    sent = [(APRIL + MINUTE * number, 1e6 + 100 * ((number + 10) // 60)) for number in range(8 * 60)]
    write(client, ({"__name__": "m"}, sent))
    age(store)
    for own_from in (APRIL + 2 * HOUR, APRIL + 2 * HOUR + 30 * MINUTE):
        hints = {"function": "rate", "window": 5 * MINUTE, "selected": (APRIL, APRIL + 8 * HOUR)}
        [(_, found)] = read(client, ("__name__", "=", "m"), start=APRIL, end=own_from + 4 * HOUR, **hints)
        assert increase(found + [each for each in sent if each[0] >= own_from]) == pytest.approx(increase(sent))


@pytest.mark.parametrize("is_aged", [False, True])
def test_only_what_the_selector_needs_is_given(store, client, is_aged):
    write(client, ({"__name__": "m"}, [(APRIL + MINUTE * number, 1.0) for number in range(180)]))
    if is_aged:
        age(store)
    [(_, found)] = read(client, ("__name__", "=", "m"), selected=(APRIL + HOUR, APRIL + 2 * HOUR))
    assert (found[0][0], found[-1][0]) == (APRIL + HOUR, APRIL + 2 * HOUR)
    for start, end in ((-(2**62), 2**62), (APRIL + MINUTE, APRIL + 3 * MINUTE)):
        [(_, found)] = read(client, ("__name__", "=", "m"), start=start, end=end, function="series")
        assert len(found) == 1


def test_what_cannot_be_stored_is_rejected_or_refused(store, client):
    twice, late = [("__name__", "m"), ("a", "1"), ("a", "2")], [(2**62, 1.0), (1, 1.0)]
    write(client, (twice, [(1, 1.0)]), ({"__name__": b"\xff"}, [(1, 1.0)]), ({"__name__": "m"}, late))
    histogram = wire.field(1, wire.encoded_labels({"__name__": "h"}) + wire.field(4, b"\x08\x01" * 20))
    histogram += wire.field(1, wire.encoded_labels({"__name__": "beside"}) + wire.encoded_sample(1, 2.0))
    for body, status in [
        (wire.snappy(histogram), 204),
        (wire.snappy(wire.field(3, b"only metadata")), 204),
        (wire.snappy(b"\x0a\x7f"), 400),
        (b"not snappy", 400),
        (wire.varint(2**31), 413),
        (wire.snappy(b"\x0a\x00" * 200_001), 413),
    ]:
        assert client.post("/prometheus/d/write", content=body).status_code == status, body[:20]
    assert select(store, "SELECT metric, value FROM collected ORDER BY 1") == [("beside", 2), ("m", 1)]
    assert select(store, "SELECT count(*) FROM rejected") == [(4,)]
    version_2 = {"content-type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
    assert client.post("/prometheus/d/write", content=wire.snappy(b""), headers=version_2).status_code == 415
    assert client.post("/prometheus/d/read", content=wire.read_request(0, 1, [("a", "=~", "(")])).status_code == 400
    define(store, name="other")
    assert "structure: PROMETHEUS" in client.post("/prometheus/other/write", content=wire.snappy(b"")).text


def test_plan_warns_if_raw_rows_may_not_outlast_prometheus(store):
    assert not lp.plan(store, "d").warnings
    define_metrics(store, "29 days: 1 hour")
    assert "less than 30 days" in lp.plan(store, "d").warnings[0]
