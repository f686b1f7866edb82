from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.cycle import run_rules
from lifecycle_pipeline.engine import partials, summarising, time_ranges
from lifecycle_pipeline.engine.partials import handing_over, summarise_slice
from lifecycle_pipeline.model.errors import NotFoundError
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.drawing import FIELDS, KEYS, RESULTS, some_rows
from lifecycle_pipeline_tests.support import add, assert_law, at, define

FAULTS = {
    "none": lambda file: None,
    "missing": lambda file: file.unlink(),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "another count": lambda file: file.write_bytes(file.read_bytes()[:15] + b"\2" + file.read_bytes()[16:]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_rest_of_a_slice_is_done_here_after_a_bad_partial_state(store, monkeypatch, fault):
    # Two slices of several partial states each.
    monkeypatch.setattr(partials, "_FEWEST_SLICES", 2)
    monkeypatch.setattr(summarising, "SLICE_BYTES", 1)
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 20)
    define(store, ["1 day: 1 day"], FIELDS, weight_field="n")
    rows, handovers = some_rows(1), []
    for start in range(6):
        add(store, rows[start::6])

    def summariser(tasks):
        with handing_over(list(tasks)) as handover:
            handovers.append(handover)
            for number in (1, 0, 1):
                summarise_slice(handover.folder, number)
            FAULTS[fault](handover.folder / "0-from-1.states")
            yield from handover.summaries(lambda file: None)

    list(run_rules(store, "d", summariser=summariser))
    oracle.assert_rows(
        lp.sql(store, "d", "FROM rule_1"), oracle.aggregate(rows, "1 day", RESULTS, KEYS, weight="n"), KEYS
    )
    assert_law(store)
    assert len(handovers[0].done_here) == (0 if fault == "none" else len(handovers[0].slices[0]) - 1)
    with pytest.raises(NotFoundError, match="This worker cannot find"):
        summarise_slice(handovers[0].folder, 0)
    assert not list(store.folder_of("d").glob("partials/*"))


def test_steps_join_across_the_slices_of_workers(store, monkeypatch):
    monkeypatch.setattr(time_ranges, "_MOST_ROWS", 10)
    define(store, ["1 day: 1 day"], {"v": {"type": "integer", "operations": ["INCREASE", "TAVG"]}})
    add(store, rows := [{"t": at("01-01") + timedelta(minutes=37 * each), "v": each % 23} for each in range(100)][::-1])

    def summariser(tasks):
        with handing_over(list(tasks)) as handover:
            assert [summarise_slice(handover.folder, number) for number in range(len(handover.slices))] == [1, 1, 1]
            yield from handover.summaries(lambda file: None)

    list(run_rules(store, "d", summariser=summariser))
    days = oracle.with_steps(
        oracle.aggregate(rows, "1 day", {}), oracle.walk(rows, "v", "1 day"), "v", ["INCREASE", "TAVG"]
    )
    oracle.assert_rows(lp.sql(store, "d", "FROM rule_1"), days)
