"""A cycle on two workers, with real Redis and PostgreSQL. Checks its result, and projects more workers from its parts."""

import os
import shutil
import time
from contextlib import nullcontext
from importlib import import_module

from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.contenders import Lifecycle
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, timed
from benchmarks.shapes import NOW, SET_ASIDE, SHAPES
from lifecycle_pipeline.actions.cycle import run_rules
from lifecycle_pipeline.actions.partials import handing_over, slice_count, summarise_slice
from lifecycle_pipeline.orchestration.runs import AS_OF_TAG
from lifecycle_pipeline_tests.orchestration.cluster import cluster, family
from lifecycle_pipeline_tests.orchestration.driving import logged, materialize

LARGER = 100
SLICE_SECONDS = 20


def fresh_copy(folder):
    shutil.rmtree(home := folder / "store", ignore_errors=True)
    return shutil.copytree(folder / "collected", home)


def answer(home, shape):
    return lp.sql(lp.Store(home), "d", "FROM rule_1", memory="8GB").sort("t", *shape.keys)


def _local(home):
    import_module("lifecycle_pipeline.actions.moves")
    return lambda: lp.run(lp.Store(home), "d", as_of=NOW)[0].rows_in


def _in_turn(home):
    """The workers' part and then the store's, one after the other, so that each has the machine to itself."""
    import_module("lifecycle_pipeline.actions.moves")
    parts = {}

    def summariser(tasks):
        with handing_over(tasks := list(tasks)) as handover:
            cpu = time.process_time()
            shared = sum(timed(summarise_slice, handover.folder, each).seconds for each in range(len(handover.slices)))
            parts.update(cpu=time.process_time() - cpu, segments=len(tasks), shared=shared)
            yield from handover.summaries(lambda file: None)
            assert not handover.done_here

    def work():
        list(run_rules(lp.Store(home), "d", as_of=NOW, summariser=summariser))
        return parts

    return work


def cpu_seconds(machines):
    return sum(sum(process.cpu_times()[:2]) for worker in machines.workers for process in family(worker))


def on_workers(machines, folder, shape, expected, killing=False):
    """One cycle as Dagster runs it. Its result is how long the first slice took to start."""
    os.environ["LIFECYCLE_HOME"] = str(home := fresh_copy(folder))
    instance = machines.instance
    with machines.killing_mid_slice(lp.Store(home)) if killing else nullcontext():
        cycle = timed(materialize, instance, "d/rule_1", tags={AS_OF_TAG: NOW.isoformat()})
    assert cycle.result.success and "Workers summarised" in logged(instance, cycle.result)
    assert_frame_equal(answer(home, shape), expected, rel_tol=1e-9, abs_tol=0)
    run = machines.slice_runs()[0]
    assert len(set(machines.takers(run)["slice_000"])) == 1 + killing, "another worker takes a killed one's slice"
    [parent] = instance.get_run_step_stats(cycle.result.run_id)
    first_slice = min(step.start_time for step in instance.get_run_step_stats(run.run_id))
    return Timing(cycle.seconds, result=first_slice - parent.start_time)


def project(local, serial, parts, start, per_slice):
    """As if no commit began before the last slice ended, and shared storage were as fast as this disk."""
    heading("Projection, not measured: machines like this one, against one machine without workers")
    for times in (1, LARGER):
        slices = slice_count(parts["segments"] * times)
        each_slice = times * parts["shared"] / slices + per_slice
        alone = Timing(times * local.seconds)
        figure(f"{times * local.result:,} rows: one machine", alone)
        for workers in (10, 100):
            seconds = start + times * serial + -(-slices // workers) * each_slice
            name = f"{times * local.result:,} rows: {workers} workers"
            figure(name, Timing(seconds), f"{alone.seconds / seconds:.2f}× as fast")


def main():
    options = harness.options(__doc__, shape="design")
    shape = {each.name: each for each in SHAPES + SET_ASIDE}[options.shape].scaled(options.scale)
    heading(f"{shape.name}: {shape.rows:,} rows, {len(shape.keys)} keys, {shape.metrics} metrics")
    with harness.scratch() as folder:
        collected = Lifecycle(folder / "collected", shape)
        collected.load(shape.write_parquet(folder / "rows.parquet"))
        collected.store.catalog.close()

        local = median(in_fresh_process(_local, fresh_copy(folder)) for _ in range(options.repeats))
        expected = answer(folder / "store", shape)
        turns = [in_fresh_process(_in_turn, fresh_copy(folder)) for _ in range(options.repeats)]
        serial = median(Timing(turn.seconds - turn.result["shared"]) for turn in turns).seconds
        parts = sorted((turn.result for turn in turns), key=lambda each: each["shared"])[len(turns) // 2]
        slices = slice_count(parts["segments"])
        figure("one cycle without workers", local)
        figure(f"the workers' part: {parts['segments']} segments in {slices} slices", Timing(parts["shared"]))
        figure("the serial part: planning, merging and committing", Timing(serial))
        print(f"  the share of the work that stays serial: {serial / (serial + parts['shared']):.1%}")

        heading("Redis, PostgreSQL and two workers, all on this machine's cores")
        with cluster(folder, SLICE_SECONDS) as machines:
            machines.start_workers(2)
            on_workers(machines, folder, shape, expected)  # workers import Polars with their first slice
            before = cpu_seconds(machines)
            cycles = [on_workers(machines, folder, shape, expected) for _ in range(options.repeats)]
            per_slice = ((cpu_seconds(machines) - before) / len(cycles) - parts["cpu"]) / slices
            start = median(Timing(cycle.result) for cycle in cycles)
            figure("one cycle", median(cycles), "equal to the local result")
            figure("  until the first slice starts", start)
            figure("  Dagster's and Celery's CPU time in a worker, per slice", Timing(per_slice))
            killed = on_workers(machines, folder, shape, expected, killing=True)
            figure(
                f"with a worker killed mid-slice (noticed after {SLICE_SECONDS} s)", killed, "equal to the local result"
            )
        project(local, serial, parts, start.seconds, per_slice)


if __name__ == "__main__":
    main()
