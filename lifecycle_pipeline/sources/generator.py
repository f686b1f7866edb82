"""Believable rows for any definition, from a seed. The demo, the benchmarks and `monte_carlo` sources share this."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.field import COUNTER_OPERATIONS, TIME_TYPES, Field
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE

_CELLS_PER_FRAME = 6_000_000
_WORDS = {
    "region|zone|site|city|location": ("north", "south", "east", "west", "coast", "valley", "harbour", "uplands"),
    "service|app|component": ("checkout", "search", "billing", "catalog", "login", "mailer", "reports", "gateway"),
    "level|severity": ("info", "info", "info", "debug", "warning", "error"),
    "status|state|result": ("ok", "ok", "ok", "slow", "failed"),
    "category|kind|type|tariff|class": ("standard", "premium", "basic", "trial"),
    "method": ("GET", "GET", "GET", "POST", "PUT"),
}
_ROLES = ("web", "db", "cache", "queue", "batch")
_MESSAGES = ("request served", "cache refreshed", "connection reused", "retry scheduled", "report written")

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Rhythm:
    series: int = 10  # distinct combinations of keys
    step: int = MINUTE  # microseconds between a series' samples
    gaps: float = 0.0  # the share of each series' hours that have no rows
    late: float = 0.0  # the share of rows that belong up to three days before their neighbours
    seed: int = 0


def generate(definition: DatasetDefinition, start: int, end: int, rhythm: Rhythm) -> Iterator[pl.DataFrame]:
    """The samples from `start` up to `end`, oldest first, in frames of bounded size under the fields' names."""
    step, series = rhythm.step, rhythm.series
    first, last = -(-start // step) * series, -(-end // step) * series
    keys = _keys(definition, series)
    size = max(1000, _CELLS_PER_FRAME // len(definition.fields))
    for offset in range(first, last, size):
        random = np.random.default_rng([rhythm.seed, abs(offset)])
        tick, member = np.divmod(np.arange(offset, min(offset + size, last)), series)
        instant = tick * step
        if rhythm.gaps:
            present = _steady(member * 1_000_003 + instant // HOUR, rhythm.seed) >= rhythm.gaps
            instant, member = instant[present], member[present]
        if rhythm.late:
            instant -= (
                (random.random(len(instant)) < rhythm.late)
                * random.integers(1, 3 * DAY // MINUTE, len(instant))
                * MINUTE
            )
        load = _load(instant)
        columns = {}
        for name, field in definition.fields.items():
            if name in keys:
                columns[name] = keys[name].gather(member)
            elif field.type in TIME_TYPES:
                columns[name] = pl.Series(instant).cast(TIME).cast(pl.Date if field.type == "date" else TIME)
            elif name == definition.weight_field:
                columns[name] = _typed(np.full(len(instant), step / 1e6), field)
            else:
                level = 0.4 + 0.6 * _steady(member, zlib.crc32(name.encode()) + rhythm.seed)
                if {*COUNTER_OPERATIONS} & {*(field.operations or ())}:
                    columns[name] = _counter(field, instant, level, step * random.random(len(instant)))
                else:
                    columns[name] = _metric(name, field, load * level, random)
        yield pl.DataFrame(columns)


def _steady(numbers: NDArray[np.int64], salt: int) -> Floats:
    """Between 0 and 1, and always the same for the same number."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    shares: Floats = (mixed >> np.uint64(11)) / 2.0**53
    return shares


def _load(instant: NDArray[np.int64]) -> Floats:
    """Highest on weekday afternoons."""
    daily = 0.65 - 0.35 * np.cos((instant % DAY - 3 * HOUR) * (2 * np.pi / DAY))
    load: Floats = daily * np.where((instant // DAY + 3) % 7 >= 5, 0.6, 1.0)
    return load


def _counter(field: Field, instant: NDArray[np.int64], level: Floats, jitter: Floats) -> pl.Series:
    """It rises with the daily load. One of whole numbers starts again every few weeks, as after a restart."""
    is_whole = field.type == "integer"
    lifetime = (level * 40 * DAY).astype(np.int64) if is_whole else 100 * 365 * DAY

    def total(until: NDArray[np.int64]) -> Floats:
        turn = 2 * np.pi / DAY
        summed: Floats = 0.65 * until - 0.35 * np.sin((until % DAY - 3 * HOUR) * turn) / turn
        return summed

    hours = (total(instant) - total(instant - instant % lifetime) + 0.25 * jitter) / HOUR
    return _typed((hours * level * (10**6 if is_whole else 10)).round(2), field)


def _keys(definition: DatasetDefinition, series: int) -> dict[str, pl.Series]:
    """The first key that has no vocabulary tells the series apart; the others describe them."""
    names = [name for name in definition.series_keys if name not in definition.expressions]
    identity = next((name for name in names if not _vocabulary(name, definition.fields[name])), None)
    keys, stride = {}, 1
    for name in names:
        field, number = definition.fields[name], pl.int_range(series, eager=True)
        if words := _vocabulary(name, field):
            keys[name] = pl.Series(words).gather(number // stride % len(words))
            stride = stride * len(words) if stride * len(words) < series else 1
            continue
        number = number if name == identity else number % 12
        if field.type in TIME_TYPES:
            keys[name] = number.cast(pl.Date).cast(pl.Date if field.type == "date" else TIME)
        elif field.type != "text":
            keys[name] = _typed(number.to_numpy() + 1.0, field)
        else:
            is_host = re.search("host|server|node|sys", name.lower())
            prefix = pl.Series(_ROLES).gather(number % len(_ROLES)) if is_host else name.lower().removesuffix("_id")
            keys[name] = prefix + "-" + (number + 1).cast(pl.String).str.zfill(len(str(series)))
    return keys


def _vocabulary(name: str, field: Field) -> tuple[object, ...]:
    if field.allowed:
        return field.allowed
    if field.type == "boolean":
        return (True, False)
    found = (words for pattern, words in _WORDS.items() if re.search(pattern, name.lower()))
    return next(found, ()) if field.type == "text" else ()


def _metric(name: str, field: Field, share: Floats, random: np.random.Generator) -> pl.Series:
    count = len(share)
    if words := _vocabulary(name, field):
        return pl.Series(words).gather(random.integers(len(words), size=count))
    if field.type == "text":
        message = pl.Series(_MESSAGES).gather(random.integers(len(_MESSAGES), size=count))
        return message + ", trace " + pl.Series(random.integers(10**12, size=count)).cast(pl.String)
    least, most = field.min, field.max
    low = float(least) if least is not None else min(0.0, float(most or 0) - 100 * (float(most or 1) <= 0))
    high = float(most) if most is not None else low + (1000 if field.type == "integer" else 100)
    values = low + (high - low) * np.clip(share * (1 + 0.15 * random.standard_normal(count)), 0, 1)
    return _typed(np.clip(values.round(2 if high - low > 10 else 4), low, high), field)


def _typed(values: Floats, field: Field) -> pl.Series:
    if field.type == "decimal":
        return pl.Series(values).cast(pl.Decimal(38, field.scale))
    return pl.Series(values.astype(np.int64) if field.type == "integer" else values)
