"""How a table holds its states, so that DuckDB's compression takes hold: mostly as numbers that repeat, or are small.

Each state has a Polars expression that encodes it, and SQL that gives it back exactly.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from lifecycle_pipeline.model.dtypes import instants, sql_type
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import ROWS, SPAN_END, SPAN_START, Layout
from lifecycle_pipeline.model.periods import DAY, Grain
from lifecycle_pipeline.rollup.operations import states_of, table_schema
from lifecycle_pipeline.rollup.states import Count, Edge, Extreme
from lifecycle_pipeline.rollup.steps.states import Reach, Rise, difference

# A bucket's start, in whole units and the microseconds that are left, which its zone decides.
UNITS, _REST = "_units", "_rest"
# DuckDB compresses no wider decimal. A column is widened when a value needs it.
NARROW_DIGITS = 18
_ALL_ROWS = _NOT_COVERED = -1


class Stored(NamedTuple):
    sql_type: str
    encoded: pl.Expr | None = None  # unless it is stored as it is


@dataclass(frozen=True, eq=False)
class Encoding:
    stored: dict[str, Stored]
    decoded: dict[str, str]  # by the name of a state, a key or a result
    unit: int
    decimals: dict[str, int]  # the stored columns that may have to be widened, with their scale

    @property
    def instant(self) -> str:
        """The bucket's start."""
        return _instant(self.unit)

    def between(self, start: int = EARLIEST, end: int = LATEST) -> str:
        """The first condition of each pair lets DuckDB pass over whole row groups."""
        lower = f"{UNITS} >= {start // self.unit} AND {self.instant} >= {start}" if start > EARLIEST else "true"
        return lower + (f" AND {UNITS} <= {(end - 1) // self.unit} AND {self.instant} < {end}" if end < LATEST else "")

    def select(self, names: list[str]) -> str:
        return ", ".join(f"{self.decoded.get(name, name)} AS {name}" for name in names)


def _instant(unit: int) -> str:
    return f"({UNITS}::BIGINT * {unit} + {_REST})"


def _as_seconds(microseconds: pl.Expr) -> Stored:
    """DuckDB finds how many decimals a float needs, but not the zeros that end a whole number."""
    return Stored("DOUBLE", (microseconds / 1e6).round(6))


def _microseconds(seconds: str) -> str:
    return f"({seconds} * 1e6)::BIGINT"


@lru_cache(maxsize=256)
def encoding_of(layout: Layout) -> Encoding:
    assert isinstance(layout.grain, Grain)
    time, unit, schema = layout.time, DAY if layout.grain.months else layout.grain.length, table_schema(layout)
    bucket, start, end = instants(time), pl.col(SPAN_START), pl.col(SPAN_END)
    stored = {UNITS: Stored("INTEGER", (bucket // unit).cast(pl.Int32)), _REST: Stored("BIGINT", bucket % unit)}
    stored |= {name: Stored(sql_type(dtype)) for name, dtype in schema.items() if name != time.id}
    stored |= {SPAN_START: _as_seconds(start), SPAN_END: _as_seconds(end - start)}
    decoded = {
        time.id: f"make_timestamp({_instant(unit)})::DATE"
        if time.type == "date"
        else f"make_timestamptz({_instant(unit)})",
        SPAN_START: _microseconds(SPAN_START),
        SPAN_END: f"({_microseconds(SPAN_START)} + {_microseconds(SPAN_END)})",
    }
    states = dict.fromkeys(states_of(layout))
    for state in states:
        name = state.name
        if isinstance(state, Count):
            stored[name] = Stored("BIGINT", pl.when(state.value == pl.col(ROWS)).then(_ALL_ROWS).otherwise(state.value))
            decoded[name] = f"if({name} = {_ALL_ROWS}, {ROWS}, {name})"
        elif isinstance(state, Edge):
            at, edge = state.time_name, SPAN_START if state.edge == "first" else SPAN_END
            stored[at] = _as_seconds(pl.col(at).to_physical() - bucket - pl.col(edge))
            decoded[at] = f"make_timestamptz({_instant(unit)} + {decoded[edge]} + {_microseconds(at)})"
        elif (
            isinstance(state, Extreme)
            and state.column.type == "float"
            and (last := Edge(state.column, time, "last")) in states
        ):
            # A counter's maximum is its last value. No stored value is NaN.
            stored[name] = Stored(
                "DOUBLE", pl.when(state.value == last.value).then(float("nan")).otherwise(state.value)
            )
            decoded[name] = f"if(isnan({name}), {last.name}, {name})"
        elif isinstance(state, Rise) and state.column.type != "decimal":
            # Without a reset or a gap, a counter rose by its last value less its first.
            first, last = (Edge(state.column, time, edge) for edge in ("first", "last"))
            is_plain = state.value == difference(first.value, last.value, state.column)
            stored[name] = Stored("DOUBLE", pl.when(is_plain).then(float("nan")).otherwise(state.value))
            wide = "::HUGEINT" * (state.column.type == "integer")
            decoded[name] = f"if(isnan({name}), ({last.name}{wide} - {first.name})::DOUBLE, {name})"
        elif isinstance(state, Reach):
            for part, edge, none in zip(state.schema, ("first", "last"), (LATEST, EARLIEST), strict=True):
                own, offset = Edge(state.column, time, edge), pl.col(part) - Edge(state.column, time, edge).instant
                stored[part] = Stored(
                    "BIGINT", pl.when(pl.col(part) == none).then(_NOT_COVERED).otherwise(offset.abs())
                )
                sign = "+" if edge == "first" else "-"
                decoded[part] = f"if({part} = {_NOT_COVERED}, {none}, epoch_us({decoded[own.time_name]}) {sign} {part})"
    decimals = {
        name: dtype.scale
        for name, dtype in schema.items()
        if isinstance(dtype, pl.Decimal) and name not in layout.group_ids
    }
    for name, scale in decimals.items():
        stored[name] = Stored(f"DECIMAL({NARROW_DIGITS}, {scale})")
        decoded[name] = f"{name}::DECIMAL(38, {scale})"
    return Encoding(stored, decoded, unit, decimals)
