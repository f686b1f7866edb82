"""A cycle on two workers, with real Redis and PostgreSQL, checked against the local one. Projects more workers."""

import math
import os
import shutil
import statistics
import time
from contextlib import nullcontext
from dataclasses import astuple, dataclass
from datetime import timedelta
from importlib import import_module

from polars.testing import assert_frame_equal

import lifecycle_pipeline as lp
from benchmarks import harness
from benchmarks.contenders import Lifecycle
from benchmarks.harness import Timing, figure, heading, in_fresh_process, median, timed
from benchmarks.shapes import NOW, SET_ASIDE, SHAPES
from lifecycle_pipeline.actions.ageing.cycle import run_rules
from lifecycle_pipeline.engine.partials import handing_over, slice_count, summarise_slice
from lifecycle_pipeline.orchestration.runs import AS_OF_TAG
from lifecycle_pipeline_tests.orchestration.cluster import cluster, family
from lifecycle_pipeline_tests.orchestration.driving import logged, materialize

PROJECTED_ROWS = (200_000_000, 2_000_000_000)
SLICE_SECONDS = 20
QUIET = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}


def fresh_copy(folder):
    shutil.rmtree(home := folder / "store", ignore_errors=True)
    return shutil.copytree(folder / "collected", home)


def answer(home, shape):
    return lp.sql(lp.Store(home), "d", "FROM rule_1", memory="8GB").sort("t", *shape.keys)


@dataclass
class Parts:
    """Of one cycle. Times are in seconds."""

    rows: float
    ranges: float
    local: float  # all of it, without workers
    shared: float  # the workers' part
    shared_cpu: float
    serial: float

    def extended(self, smaller, rows):
        """Along the line through two sizes, so that what a cycle costs only once is not multiplied."""
        stretch = (rows - self.rows) / (self.rows - smaller.rows)
        pairs = zip(astuple(self), astuple(smaller), strict=True)
        return Parts(*(value + max(0, value - less) * stretch for value, less in pairs))


def _local(home, as_of):
    import_module("lifecycle_pipeline.actions.ageing.moves")
    return lambda: lp.run(lp.Store(home), "d", as_of=as_of)[0].rows_in


def _in_turn(home, as_of):
    """The workers' part and then the store's, one after the other, so that each has the machine to itself."""
    import_module("lifecycle_pipeline.actions.ageing.moves")
    found = []

    def summariser(tasks):
        with handing_over(tasks := list(tasks)) as handover:
            cpu = time.process_time()
            shared = sum(timed(summarise_slice, handover.folder, each).seconds for each in range(len(handover.slices)))
            found.extend([len(tasks), shared, time.process_time() - cpu])
            yield from handover.summaries(lambda file: None)
            assert not handover.done_here

    def work():
        list(run_rules(lp.Store(home), "d", as_of=as_of, summariser=summariser))
        return found

    return work


def measure_parts(folder, as_of, repeats):
    trials = []
    for _ in range(repeats):
        turn = in_fresh_process(_in_turn, fresh_copy(folder), as_of)
        local = in_fresh_process(_local, fresh_copy(folder), as_of)
        ranges, shared, cpu = turn.result
        trials.append((local.result, ranges, local.seconds, shared, cpu, turn.seconds - shared))
    return Parts(*map(statistics.median, zip(*trials, strict=True)))


def cpu_seconds(machines):
    return sum(sum(process.cpu_times()[:2]) for worker in machines.workers for process in family(worker))


def on_workers(machines, folder, shape, expected, killing=False):
    """One cycle as Dagster runs it. Its result is how long the first slice took to start."""
    os.environ["LIFECYCLE_HOME"] = str(home := fresh_copy(folder))
    instance = machines.instance
    with machines.killing_mid_slice(lp.Store(home)) if killing else nullcontext():
        cycle = timed(materialize, instance, "d/rule_1", config=QUIET, tags={AS_OF_TAG: NOW.isoformat()})
    assert cycle.result.success and "Workers summarised" in logged(instance, cycle.result)
    assert_frame_equal(answer(home, shape), expected, rel_tol=1e-9, abs_tol=0)
    run = machines.slice_runs()[0]
    if killing:
        assert any(len(set(each)) == 2 for each in machines.takers(run).values()), "no slice went to the other worker"
    [parent] = instance.get_run_step_stats(cycle.result.run_id)
    first_slice = min(step.start_time for step in instance.get_run_step_stats(run.run_id))
    return Timing(cycle.seconds, result=first_slice - parent.start_time)


def project(parts, start, per_slice):
    """As if no commit began before the last slice ended, and shared storage were as fast as this disk."""
    heading(f"Projection, not measured: {parts.rows:,.0f} rows on machines like this one")
    print(f"  the share of the work that stays serial: {serial_share(parts):.1%}")
    figure("without workers", Timing(parts.local))
    slices = slice_count(round(parts.ranges))
    for workers in (10, 100):
        seconds = start + parts.serial + math.ceil(slices / workers) * (parts.shared / slices + per_slice)
        figure(f"{workers} workers", Timing(seconds), f"{parts.local / seconds:.2f}× as fast")


def serial_share(parts):
    return parts.serial / (parts.serial + parts.shared)


def main():
    options = harness.options(__doc__, shape="design")
    shape = {each.name: each for each in SHAPES + SET_ASIDE}[options.shape].scaled(options.scale)
    heading(f"{shape.name}: {shape.rows:,} rows, {len(shape.keys)} keys, {shape.metrics} metrics")
    with harness.scratch() as folder:
        collected = Lifecycle(folder / "collected", shape)
        collected.load(shape.write_parquet(folder / "rows.parquet"))
        collected.store.catalog.close()

        first_bucket_due = NOW + timedelta(seconds=shape.ages[0] + shape.grains[0] - shape.span)
        smallest, parts = (measure_parts(folder, as_of, options.repeats) for as_of in (first_bucket_due, NOW))
        expected, slices = answer(folder / "store", shape), slice_count(round(parts.ranges))
        figure("one cycle without workers", Timing(parts.local))
        figure(f"the workers' part: {parts.ranges:.0f} ranges of time in {slices} slices", Timing(parts.shared))
        figure("the serial part: planning and committing", Timing(parts.serial))
        figure("  the same for only the first bucket", Timing(smallest.serial))
        print(f"  the share of the work that stays serial: {serial_share(parts):.1%}")

        heading("Redis, PostgreSQL and two workers, all on this machine's cores")
        with cluster(folder, SLICE_SECONDS) as machines:
            machines.start_workers(2)
            on_workers(machines, folder, shape, expected)  # workers import Polars with their first slice
            before = cpu_seconds(machines)
            cycles = [on_workers(machines, folder, shape, expected) for _ in range(options.repeats)]
            per_slice = ((cpu_seconds(machines) - before) / len(cycles) - parts.shared_cpu) / slices
            start = median(Timing(cycle.result) for cycle in cycles)
            figure("one cycle", median(cycles), "equal to the local result")
            figure("  until the first slice starts", start)
            figure("  Dagster's and Celery's CPU time in a worker, per slice", Timing(per_slice))
            killed = on_workers(machines, folder, shape, expected, killing=True)
            figure(
                f"with a worker killed mid-slice (noticed after {SLICE_SECONDS} s)", killed, "equal to the local result"
            )
        for rows in PROJECTED_ROWS:
            project(parts.extended(smallest, rows), start.seconds, per_slice)


if __name__ == "__main__":
    main()
