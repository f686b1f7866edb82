"""A cycle with INCREASE, beside DuckDB's window functions and ClickHouse by hand. Results are checked to agree.

Samples fall on the buckets' edges, so the peers have no step to cut. They get that advantage.
"""

from datetime import UTC, datetime

from benchmarks import harness
from benchmarks.ageing import compare, contest
from benchmarks.contenders import ClickHouse, DuckDB, Lifecycle
from benchmarks.harness import heading, target
from benchmarks.shapes import DAY, DESIGN, Shape

_COUNTING = {"metric_type": "integer", "operations": ("INCREASE", "LAST")}
SHAPES = [
    Shape("counters", DESIGN.series, DESIGN.step, DESIGN.span, DESIGN.keys, 4, **_COUNTING),
    Shape("shuffled-counters", 2000, 600, 70 * DAY, ("meter", "depot"), 1, shuffled=True, **_COUNTING),
]


def _amount(before, after):
    return f"if({after} < 0.9 * {before}, {after}, {after} - {before})"


class DuckDBWindows(DuckDB):
    def age(self):
        shape, grain = self.shape, self.shape.grains[0] * 10**6
        keys, cutoff = ", ".join(shape.keys), f"TIMESTAMP '{datetime.fromtimestamp(shape.cutoff(0), UTC):%F %T}'"
        following = ", ".join(f"lead({name}) OVER series AS next_{name}" for name in shape.metric_names)
        results = ", ".join(
            f"sum({_amount(name, f'next_{name}')})::BIGINT AS {name}_INCREASE, arg_max({name}, t) AS {name}_LAST"
            for name in shape.metric_names
        )
        steps = (
            f"SELECT *, {following} FROM tier_0 WHERE t <= {cutoff} WINDOW series AS (PARTITION BY {keys} ORDER BY t)"
        )
        self.db.execute(
            f"BEGIN; CREATE TABLE tier_1 AS SELECT make_timestamp(epoch_us(t) // {grain} * {grain}) AS t, {keys}, "
            f"count(*) AS _rows, {results} FROM ({steps}) WHERE t < {cutoff} GROUP BY ALL; "
            f"DELETE FROM tier_0 WHERE t < {cutoff}; COMMIT; CHECKPOINT"
        )


class ClickHouseArrays(ClickHouse):
    """Each bucket's values as an array, and a window only over the buckets. A window over all rows is slower."""

    name = "ClickHouse, arrays"

    def summaries(self, tier):
        shape, keys, names = self.shape, ", ".join(self.shape.keys), self.shape.metric_names
        inner = ", ".join(
            f"arraySort((value, time) -> time, groupArray({name}), groupArray(t)) AS all_{name}, "
            f"arraySum((a, b) -> {_amount('a', 'b')}, arrayPopBack(all_{name}), arrayPopFront(all_{name})) "
            f"AS in_{name}, "
            f"all_{name}[1] AS first_{name}, all_{name}[-1] AS {name}_LAST"
            for name in names
        )
        buckets = (
            f"SELECT toStartOfHour(t) AS hour, {keys}, count() AS _rows, {inner} FROM tier_0 "
            f"WHERE t <= {shape.cutoff(0)} GROUP BY {keys}, hour"
        )
        results = ", ".join(
            f"in_{name} + {_amount(f'{name}_LAST', f'(leadInFrame(first_{name}) OVER series)')} AS {name}_INCREASE, "
            f"{name}_LAST"
            for name in names
        )
        series = f"PARTITION BY {keys} ORDER BY hour ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING"
        joined = f"SELECT hour AS t, {keys}, _rows, {results} FROM ({buckets}) WINDOW series AS ({series})"
        return f"SELECT * FROM ({joined}) WHERE t < {shape.cutoff(0)}"


def main():
    options = harness.options(__doc__, shapes="all")
    for shape in (each for each in SHAPES if options.shapes in ("all", each.name)):
        with harness.scratch() as folder:
            shape = shape.scaled(options.scale)
            heading(f"{shape.name}: {shape.rows:,} rows, {shape.metrics} with INCREASE and LAST")
            parquet = shape.write_parquet(folder / "rows.parquet")
            _, ages = contest([Lifecycle, DuckDBWindows, ClickHouseArrays], folder, shape, parquet, options.repeats)
            compare("one cycle", ages)
            target("peak memory", ages[Lifecycle.name].megabytes, at_most=1000, unit=" MB")


if __name__ == "__main__":
    main()
