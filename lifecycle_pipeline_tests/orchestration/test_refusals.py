"""What a run that is refused shows, and what Dagster must not store of it."""

import dagster as dg
import pytest

from lifecycle_pipeline_tests.orchestration.driving import launch, logged

GOOD_ROWS = "".join(f"2024-01-{day:02} 10:00:00,{day}\n" for day in range(1, 29))


def stored(instance, run):
    return "".join(map(dg.serialize_value, instance.all_logs(run.run_id)))


def test_a_refusal_has_no_stack_trace(store, instance):
    run = launch(instance, "init", {"file": ""})
    [failure] = run.get_step_failure_events()
    assert failure.step_failure_data.error.to_string().startswith("'file' is empty.\nNothing was changed.")
    assert ".py" not in stored(instance, run)


@pytest.mark.parametrize(
    ("rows", "said", "succeeds"),
    [
        (f"{GOOD_ROWS}2024-01-29 Marguerite,1\n{GOOD_ROWS.replace('-01-', '-02-')}", "would be rejected", True),
        ("01/02/2024 10:47:11,1\n01/02/2024 11:47:11,2\n", "ambiguous", False),
        ("10:47:11,1\n11:47:11,2\n", "times of day", False),
    ],
)
def test_init_quotes_no_cell(store, instance, tmp_path, rows, said, succeeds):
    (path := tmp_path / "rows.csv").write_text(f"time,v\n{rows}")
    run = launch(instance, "init", {"file": str(path)})
    assert run.success == succeeds and said in logged(instance, run)
    assert not any(cell in stored(instance, run) for cell in ("Marguerite", "47:11"))
