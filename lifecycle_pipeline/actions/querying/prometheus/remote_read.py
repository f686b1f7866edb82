"""A request of Prometheus' remote read, answered from all tiers at one moment."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.querying.prometheus.aged_samples import (
    MOST_SAMPLES,
    Hints,
    TooManySamplesError,
    samples_from,
)
from lifecycle_pipeline.actions.querying.prometheus.matchers import Matcher, SeriesFilter
from lifecycle_pipeline.engine.merging import Merging, all_tiers
from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.eras import Era, eras_of
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.structures import STALE
from lifecycle_pipeline.reading.agents.prometheus_labels import METRIC_LABEL, labels_in
from lifecycle_pipeline.reading.agents.prometheus_messages import CLASSES, STALE_BITS, decoded, from_snappy, to_snappy
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot

_SAMPLES_RESPONSE = 0
_MOST_QUERIES = 100
# Without `read_recent`, Prometheus cuts a query short this many milliseconds after the start of its oldest block.
_ASKED_BEYOND_OWN_START = 4 * 3_600_000
# What the hints name when only the series' labels are wanted, as for Grafana's variables.
_LISTING = "series"
_SERIES = ["metric", "labels"]
_NEEDED = ("AVG", "MIN", "MAX", "INCREASE")
# Values travel as their bits, as arithmetic may change those of a NaN.
_SPECIAL_BITS = {STALE: STALE_BITS, "NaN": 0x7FF8000000000001, "+Inf": 0x7FF << 52, "-Inf": 0xFFF << 52}
_FOUND = {"metric": pl.String, "labels": pl.String, "time": pl.Int64, "bits": pl.UInt64}
# A sample within its series. Its time has all ten bytes, so that all samples have one length.
_SAMPLE = np.dtype([("head", "S3"), ("bits", "<u8"), ("time_tag", "S1"), ("time", "u1", 10)])


def remote_read(store: Store, dataset: str, body: bytes) -> bytes:
    request, response = decoded("ReadRequest", from_snappy(body)), CLASSES["ReadResponse"]()
    if request.response_types and _SAMPLES_RESPONSE not in request.response_types:
        raise InputError("Only the response type SAMPLES is given, and the request does not accept it.")
    if len(request.queries) > _MOST_QUERIES:
        raise InputError(f"The request has more than the limit of {_MOST_QUERIES} queries.")
    left = MOST_SAMPLES
    with reading(store, dataset) as snapshot:
        for query in request.queries:
            found = _samples(snapshot, query, left)
            response.results.add(series=_encoded(found))
            left -= found.height
    return to_snappy(response.SerializeToString())


def _samples(snapshot: Snapshot, query: Any, most: int) -> pl.DataFrame:
    dataset, hints = snapshot.dataset, _hints_of(query)
    wanted = SeriesFilter(dataset, [Matcher(each.type, each.name, each.value) for each in query.matchers])
    start, end = hints.start * 1000, (hints.end + 1) * 1000
    work: list[Callable[[], pl.DataFrame]] = []
    for era in eras_of(dataset, snapshot.held, "raw", start, end) if start < end else ():
        if era.grain == "raw":
            segments = (each for each in snapshot.segments if each.live_from < era.end and each.latest >= era.start)
            work += (partial(_raw, snapshot, era, wanted, segment) for segment in segments)
        else:
            work.append(partial(_joined, _aged(snapshot, era, wanted, hints)))
    parts = in_parallel(call, work)
    return _joined((each.unique(_SERIES) for each in parts) if hints.function == _LISTING else parts, most)


def _hints_of(query: Any) -> Hints:
    """A query's times span all selectors of its expression, with their offsets. Its hints have one selector's."""
    told = query.hints
    start = max(query.start, told.start or query.start, EARLIEST // 1000)
    end = min(query.end, told.end or query.end, LATEST // 1000 - 1)
    step, window = (min(max(each, 0), (LATEST - EARLIEST) // 1000) for each in (told.step, told.range))
    is_cut_short = told.end and query.end < told.end
    own_from = end - _ASKED_BEYOND_OWN_START if is_cut_short else LATEST // 1000
    return Hints(told.function, start, end, step, end - start if told.function == _LISTING else window, own_from)


def _joined(parts: Iterable[pl.DataFrame], most: int = MOST_SAMPLES) -> pl.DataFrame:
    found = [pl.DataFrame(schema=_FOUND)]
    for part in parts:
        found.append(part)
        if (most := most - part.height) < 0:
            raise TooManySamplesError
    return pl.concat(found)


def _raw(snapshot: Snapshot, era: Era, wanted: SeriesFilter, segment: Segment) -> pl.DataFrame:
    time, value, special = (snapshot.dataset.columns[name] for name in ("time", "value", "special"))
    read = partial(read_segment, segment, time, [*wanted.keys, value, special], era.start, era.end)
    if (raw := wanted.narrowed(segment, read)) is None:
        return pl.DataFrame(schema=_FOUND)
    words = raw.values(special).replace_strict(_SPECIAL_BITS, default=None, return_dtype=pl.UInt64)
    bits = pl.coalesce(raw.values(value).reinterpret(dtype=pl.UInt64), words)
    columns = [*map(raw.values, wanted.keys), instants(time) // 1000, bits]
    return raw.frame.select(**dict(zip(_FOUND, columns, strict=True))).drop_nulls("bits").collect(engine="in-memory")


def _aged(snapshot: Snapshot, era: Era, wanted: SeriesFilter, hints: Hints) -> Iterator[pl.DataFrame]:
    layout = snapshot.dataset.layout(era.grain)
    results = tuple(each for each in layout.results if each.column.name == "value" and each.operation in _NEEDED)
    if len(results) < len(_NEEDED):
        raise InputError(f"For aged time, the field 'value' needs the operations {', '.join(_NEEDED)}.")
    layout = replace(layout, results=results, has_span=True)
    for states in Merging(all_tiers(snapshot), layout, era.start, era.end, wanted).states():
        places, times, values = samples_from(states, layout, hints)
        series = (states[key.id].cast(pl.String).gather(places) for key in wanted.keys)
        yield pl.DataFrame(dict(zip(_FOUND, [*series, times, values.view(np.uint64)], strict=True)))


def _encoded(found: pl.DataFrame) -> list[bytes]:
    """Series in order of their labels, and samples in order of time, one for each millisecond."""
    keys = pl.col(_SERIES).fill_null("")
    by_series = found.group_by(keys).agg(pl.col("time", "bits").sort_by("time", "bits"))
    counts = by_series["time"].list.len().to_numpy().astype(np.intp)
    times, bits = (by_series[name].explode().to_numpy() for name in ("time", "bits"))
    if not len(counts):
        return []
    is_first = np.diff(times, prepend=times[0] - 1) != 0
    is_first[starts := counts.cumsum() - counts] = True
    ends = np.add.reduceat(is_first, starts, dtype=np.intp).cumsum()
    samples, times = np.empty(ends[-1], _SAMPLE), times[is_first].view(np.uint64)
    samples["head"], samples["bits"], samples["time_tag"] = b"\x12\x14\x09", bits[is_first], b"\x10"
    for place in range(10):
        samples["time"][:, place] = (times >> np.uint64(7 * place)) & 0x7F | 0x80 * (place < 9)
    series = []
    for (metric, text), own in zip(by_series[_SERIES].rows(), np.split(samples, ends[:-1]), strict=True):
        labels = sorted((name, value) for name, value in {**labels_in(text), METRIC_LABEL: metric}.items() if value)
        message = CLASSES["Labels"](labels=[{"name": name, "value": value} for name, value in labels])
        series.append((labels, message.SerializeToString() + own.tobytes()))
    return [content for _, content in sorted(series)]
