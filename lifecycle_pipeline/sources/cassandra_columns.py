"""How a Cassandra column is asked for and becomes a series, by its type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

_PLAIN: dict[str, type[pl.DataType]] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "counter"), pl.Int64),
    **dict.fromkeys(("text", "ascii"), pl.String),
    "boolean": pl.Boolean,
    "double": pl.Float64,
    "float": pl.Float32,
    "blob": pl.Binary,
}
# Collections and counters have no one time of writing.
_WITH_WRITE_TIME = {*_PLAIN, "decimal", "varint", "timestamp", "date", "uuid", "timeuuid"} - {"counter"}
_MILLISECONDS_PER_DAY = 86_400_000


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class Selected:
    name: str
    type: str
    # A timeuuid is read as its time, and not as its text.
    as_time: bool = False

    @property
    def is_time(self) -> bool:
        return self.type in ("timestamp", "date") or (self.type == "timeuuid" and self.as_time)

    @property
    def expression(self) -> str:
        """The driver is slow to make objects of other types, and fails a whole page for one year beyond 9999."""
        if self.type in _PLAIN:
            return quoted(self.name)
        return f"{'toUnixTimestamp' if self.is_time else 'toJson'}({quoted(self.name)})"

    def series(self, values: Sequence[Any]) -> pl.Series:
        if self.type == "float":
            # By way of its shortest text, 0.1 stays 0.1.
            return pl.Series(values, dtype=pl.Float32).cast(pl.String).cast(pl.Float64)
        if self.type in _PLAIN:
            return pl.Series(values, dtype=_PLAIN[self.type])
        if self.is_time:
            times = pl.Series(values, dtype=pl.Int64)
            if self.type == "date":
                return (times // _MILLISECONDS_PER_DAY).cast(pl.Date)
            return times.cast(pl.Datetime("ms", "UTC"))
        # No type that JSON gives as one quoted text, such as uuid or inet, has a character to escape.
        texts = pl.Series(values, dtype=pl.String)
        return texts.set(texts == "null", None).str.strip_chars('"')


def write_times(types: Mapping[str, str]) -> dict[str, Selected]:
    """By their expressions, for those of these columns that have one."""
    timed = (name for name, kind in types.items() if kind in _WITH_WRITE_TIME)
    return {f"writetime({quoted(name)})": Selected(name, "bigint") for name in timed}
