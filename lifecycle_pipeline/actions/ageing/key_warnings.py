"""Keys that are too varied to save space, and keys that are lacking."""

from collections.abc import Iterator, Sequence

import polars as pl

from lifecycle_pipeline.engine.series import keys_taking_turns, merged_rows, sharing, varied_keys
from lifecycle_pipeline.engine.sizing import newest_segments
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.structures import PROMETHEUS
from lifecycle_pipeline.rollup.buckets import bucket_starts
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.snapshot import Snapshot

# Twice the time for which Prometheus keeps its samples by default.
_PROMETHEUS_RAW_TIME = Age(30, "day")


def key_warnings(snapshot: Snapshot) -> Iterator[str]:
    """Judged by the newest rows, so that it is known before any are due."""
    dataset = snapshot.dataset
    if dataset.definition.structure == PROMETHEUS:
        yield from _short_raw_time(dataset)
        return
    if not dataset.children or not snapshot.segments:
        return
    layout = dataset.children[0].layout
    if (rows := _newest_rows(snapshot, layout.keys)).is_empty():
        return
    buckets = bucket_starts(instants(layout.time), layout, *time_span(rows, layout.time))
    varied = varied_keys(rows, layout.time.id, buckets, [key.id for key in layout.keys])
    for key in (key for key in layout.keys if key.id in varied):
        yield (
            f"Warning: the key '{key.name}' is so varied ({varied[key.id]:,} values in {rows.height:,} rows) that "
            "aggregating would save next to nothing. Give it 'drop_at_rule: 1', or an operation such as DISTINCT."
        )
    if layout.has_steps and (turning := keys_taking_turns(rows, layout.time.id, [key.id for key in layout.keys])):
        names = ", ".join(result.name for result in layout.step_results)
        yield (
            f"Warning: the values of the key '{next(key.name for key in layout.keys if key.id in turning)}' take "
            f"turns. If they belong to one instrument, as tariffs do, then {names} count it more than once: "
            "give that field 'operations: []'."
        )
    if dataset.definition.input.rows == "samples" and sharing(rows, dataset.children[-1].layout.group_ids).height:
        yield from _merging(dataset, _newest_rows(snapshot, list(dataset.columns.values())))


def _short_raw_time(dataset: Dataset) -> Iterator[str]:
    """Its keys name series by definition. What can go wrong is remote read."""
    if (first := dataset.rules[0]).aggregate and first.older_than.length < _PROMETHEUS_RAW_TIME.length:
        yield (
            f"Warning: rule 1 aggregates samples after {first.older_than}, which is less than {_PROMETHEUS_RAW_TIME}. "
            "Where Prometheus still holds its own samples of aged time, it mixes them with those that remote read "
            "makes from summaries, and rate and increase come out far too high. Keep raw rows for longer than "
            "Prometheus' retention."
        )


def _merging(dataset: Dataset, rows: pl.DataFrame) -> Iterator[str]:
    # In the vertical layout, every metric's row has the weight.
    measures = {result.column.id for result in dataset.layout("all").results if result.column != dataset.time}
    if dataset.definition.layout == "vertical" and dataset.definition.weight_field:
        measures -= {dataset.columns[dataset.definition.weight_field].id}
    earlier = 0
    for number, child in enumerate(dataset.children, start=1):
        by = child.layout.group_ids
        if (merged := merged_rows(rows, by, measures)).height > earlier:
            earlier, groups = merged.height, merged.select(by).n_unique()
            others = (each for each in dataset.columns.values() if each.id not in by and each.type != "float")
            apart = [each.name for each in others if merged.select(*by, each.id).n_unique() > groups]
            differ = f" They differ in {', '.join(apart[:5])}{', …' * (len(apart) > 5)}." * bool(apart)
            yield (
                f"Warning: rule {number} merges rows of the same time: {counted(merged.height, 'row')} of the newest "
                f"{rows.height:,} share their time and that rule's keys with another.{differ} If they are different "
                "series, keep what tells them apart as a key (GROUPBY). If they are events, set input.rows to events."
            )


def _newest_rows(snapshot: Snapshot, columns: Sequence[Column]) -> pl.DataFrame:
    time = snapshot.dataset.time
    wanted = list(dict.fromkeys([time, *columns]))
    return pl.concat(
        read_segment(each, time, wanted).plain(wanted).collect() for each in newest_segments(snapshot.segments)
    )
