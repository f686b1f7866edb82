"""The data that the benchmarks age. Nine tenths of each shape lie before the first cutoff."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pyarrow.parquet

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.instants import to_instant
from lifecycle_pipeline.sources.generator import Rhythm, generate

NOW = datetime(2024, 4, 10, tzinfo=UTC)
DAY, HOUR = 86_400, 3600


@dataclass(frozen=True)
class Shape:
    name: str
    series: int
    step: int  # seconds, as are span, ages and grains
    span: int
    keys: tuple[str, ...]
    metrics: int
    ages: tuple[int, ...] = (7 * DAY, 28 * DAY, 49 * DAY)
    grains: tuple[int, ...] = (HOUR, 6 * HOUR, DAY)
    partition: int = 7 * DAY  # ClickHouse's, chosen so that the first cutoff falls between two
    metric_type: str = "float"
    texts: tuple[str, ...] = ()  # kept in collected only
    shuffled: bool = False
    noisy: bool = False  # floats with all their digits, and a tenth of them missing
    monitored: bool = False  # as an agent reports them: long labels, and counters and constants among the metrics
    operations: tuple[str, ...] = ("AVG", "MIN", "MAX")
    zone: str = "UTC"
    extra: dict = field(default_factory=dict)

    @property
    def metric_names(self):
        return [f"m{number}" for number in range(self.metrics)]

    @property
    def rows(self):
        return self.series * (self.span // self.step)

    def scaled(self, scale):
        if self.series == 1:
            return replace(self, step=max(1, round(self.step / scale)))
        return replace(self, series=max(2, round(self.series * scale)))

    def cutoff(self, tier):
        moment = int(NOW.timestamp()) - self.ages[tier]
        return moment - moment % self.grains[tier]

    def dataset(self):
        fields = {"t": {"type": "datetime"}} | {key: {"type": "text"} for key in self.keys}
        fields |= {name: {"type": self.metric_type, "operations": list(self.operations)} for name in self.metric_names}
        fields |= {name: {"type": "text", "operations": []} for name in self.texts}
        return {"time_field": "t", "timezone": self.zone, "fields": fields} | self.extra

    def definitions(self, tiers=1):
        rules = [
            {"older_than": f"{age // 60} minutes", "aggregate": f"{grain // 60} minutes"}
            for age, grain in list(zip(self.ages, self.grains, strict=True))[:tiers]
        ]
        return {"strategies": {"s": {"rules": rules}}, "datasets": {"d": self.dataset() | {"strategy": "s"}}}

    def frames(self):
        start, rhythm = NOW - timedelta(seconds=self.span), Rhythm(self.series, self.step * 10**6)
        random = np.random.default_rng(0)
        for frame in generate(DatasetDefinition(**self.dataset()), to_instant(start), to_instant(NOW), rhythm):
            if self.noisy:
                frame = frame.with_columns(
                    pl.when(pl.Series(random.random(frame.height) > 0.1))
                    .then(pl.col(name) + pl.Series(random.random(frame.height)))
                    .alias(name)
                    for name in self.metric_names
                )
            yield self._as_monitored(frame, start) if self.monitored else frame

    def _as_monitored(self, frame, start):
        series = pl.Series(frame[list(self.keys)].hash_rows() % 5000 + 1).cast(pl.Float64)
        seconds = (pl.col("t") - start).dt.total_seconds()
        kinds = [
            lambda name: seconds * series + (pl.col(name) * 100).round() % series,
            lambda name: series * 2**20,
            pl.col,
        ]
        labels = (pl.format(f'{key}="{{}}.prod.example.org:9100"', key).alias(key) for key in self.keys)
        values = (kinds[number % 3](name).alias(name) for number, name in enumerate(self.metric_names))
        return frame.with_columns(*labels, *values)

    def write_parquet(self, path):
        frames = self.frames()
        if self.shuffled:
            frames = pl.concat(frames).sample(fraction=1, shuffle=True, seed=0).iter_slices(500_000)
        writer = None
        for frame in frames:
            table = frame.to_arrow()
            writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema)
            writer.write_table(table, row_group_size=122_880)
        writer.close()
        return path


DESIGN = Shape("design", 200, 60, 70 * DAY, ("host", "region", "service"), 10)
SHAPES = [
    DESIGN,
    Shape(
        "million-keys",
        *(1_000_000, 15 * 60, 5 * HOUR, ("device",), 2),
        ages=(HOUR, 2 * HOUR, 4 * HOUR),
        grains=(HOUR, 2 * HOUR, 4 * HOUR),
        partition=HOUR,
    ),
    Shape("200-metrics", 10, 60, 70 * DAY, ("host",), 200),
    Shape("every-second", 1, 1, 231 * DAY, (), 3, ages=(21 * DAY, 91 * DAY, 161 * DAY), partition=21 * DAY),
    Shape(
        "shuffled-events",
        100,
        60,
        70 * DAY,
        ("host", "service", "level"),
        1,
        texts=("message", "detail"),
        shuffled=True,
    ),
    Shape("noisy-sensors", 50, 30, 70 * DAY, ("sensor", "site"), 6, noisy=True),
    Shape("integer-meters", 3000, 900, 70 * DAY, ("meter", "tariff"), 2, metric_type="integer", grains=(DAY, DAY, DAY)),
    Shape("late-fleet", 2000, 1200, 70 * DAY, ("truck", "depot"), 4, shuffled=True, grains=(6 * HOUR, DAY, DAY)),
    Shape("request-log", 20, 12, 70 * DAY, ("route", "method"), 3, metric_type="integer", texts=("message",)),
]
# Nothing was tuned on these.
SET_ASIDE = [
    Shape(
        "host-counters",
        *(175, 15, 10 * DAY, ("instance", "device"), 6),
        ages=(DAY, 4 * DAY, 7 * DAY),
        partition=DAY,
        monitored=True,
    ),
    Shape(
        "many-labels",
        *(20_000, 60, 10 * HOUR, ("pod", "container", "namespace"), 2),
        ages=(HOUR, 4 * HOUR, 8 * HOUR),
        grains=(HOUR, 2 * HOUR, 4 * HOUR),
        partition=HOUR,
        monitored=True,
    ),
]
