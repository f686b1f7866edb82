"""The page `statistics`: each tier against the period before."""

from collections.abc import Iterator
from itertools import cycle

import polars as pl

from lifecycle_pipeline.actions.watching.statistics import ALL, stats
from lifecycle_pipeline.model.instants import to_datetime
from lifecycle_pipeline.model.periods import HOUR
from lifecycle_pipeline.model.resolved import child_name
from lifecycle_pipeline.pages.charts import COLOURS, measure_chart
from lifecycle_pipeline.pages.tables import time_spelling
from lifecycle_pipeline.pages.visit import Visit

OPTIONS = ("period",)
_PERIODS = ("1 day", "1 week", "30 days", "90 days", "1 year")


def _period(visit: Visit) -> str:
    return visit.given("period") or _PERIODS[1]


def rows(visit: Visit) -> Iterator[pl.DataFrame]:
    records = stats(visit.store, visit.dataset.name, period=_period(visit)).records()
    yield pl.DataFrame(records, infer_schema_length=None)


def show(visit: Visit) -> None:
    visit.shown.update(periods=_PERIODS, period=_period(visit))
    found = stats(visit.store, visit.dataset.name, period=_period(visit))
    tiers = dict.fromkeys(measure.tier for measure in found.measures if measure.tier != ALL)
    colours, ends = dict(zip(tiers, cycle(COLOURS))), [to_datetime(found.start), to_datetime(found.end)]
    visit.shown.update(
        found=found,
        step_hours=found.step // HOUR,
        totals={measure.name: measure for measure in found.of(ALL)},
        colours=colours,
        rules={child_name(number): rule for number, rule in enumerate(visit.dataset.rules, start=1)},
        ends=list(map(time_spelling(ends, visit.zone), ends)),
        charts={
            total.name: measure_chart(found, total, colours, visit.zone)
            for total in found.of(ALL)
            if any((*total.series, *total.previous_series))
        },
    )
