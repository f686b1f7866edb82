"""A request of Prometheus' remote write 1.0, as rows of the structure PROMETHEUS."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.structures import STALE
from lifecycle_pipeline.reading.agents.prometheus_labels import METRIC_LABEL, labels_text
from lifecycle_pipeline.reading.agents.prometheus_messages import STALE_BITS, decoded, from_snappy, narrowed
from lifecycle_pipeline.reading.agents.samples import (
    MOST_SERIES,
    TIME_COLUMN,
    Places,
    Samples,
    TooLargeError,
    column_name,
)
from lifecycle_pipeline.reading.chunk import NONE_REJECTED, RejectKind, rejects

_MOST_SAMPLES = 2_000_000
_REMEMBERED_SERIES = 2**18
# Longer ones are not remembered, which bounds the memory.
_USUAL_LABEL_BYTES = 2000
# In its shortest form a sample is 0x09 with 8 bytes of value, then 0x10 with up to 10 of time. A zero is left out.
_SAMPLE_BYTES, _VALUE_TAG = 20, 0x09
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)
_BAD_LABELS = "the series has no labels, one twice, or one that is nameless or not UTF-8"
_BAD_TIME = "the time is outside the years 1100 to 2999"


def read_remote_write(body: bytes) -> Samples:
    content = from_snappy(body)
    if len(sent := decoded("SeriesBytes", content).series) > MOST_SERIES:
        raise TooLargeError("series", MOST_SERIES)
    # An empty sample takes two bytes.
    if len(content) > 2 * _MOST_SAMPLES and _count_values(content) > _MOST_SAMPLES:
        raise TooLargeError("samples", _MOST_SAMPLES)
    content = narrowed("SeriesValues", content)
    merged, by_series = decoded("AllValues", content).series, decoded("SeriesBytes", content).series[:]
    # Agents put the labels first, so these alone remain. In another order they are read too, only more slowly.
    spelled = list(map(_spellings.__getitem__, map(bytes.removesuffix, sent[:], by_series)))
    metrics, labels = (pl.Series(list(map(itemgetter(part), spelled)), dtype=pl.String) for part in (0, 1))
    unreadable = [NONE_REJECTED]
    if merged.histograms or merged.exemplars:
        unreadable += _extras(content, spelled)
        by_series = decoded("SeriesBytes", narrowed("SeriesSamples", content)).series[:]
    series, milliseconds, bits = _samples(by_series, merged.samples[:])
    if not np.array_equal(series, np.arange(len(sent))):
        metrics, labels = metrics.gather(series), labels.gather(series)
    columns = {
        TIME_COLUMN: pl.Series(milliseconds * 1000).cast(TIME),
        column_name("tag", "metric"): metrics,
        column_name("tag", "labels"): labels,
    }
    cells, lines = pl.DataFrame(columns | _values(bits)), pl.Series(series + 1)
    has_no_time = (milliseconds <= EARLIEST // 1000) | (milliseconds >= LATEST // 1000)
    if labels.has_nulls() or has_no_time.any():
        is_bad, values = labels.is_null() | pl.Series(has_no_time), pl.Series(bits.view(np.float64))
        text = pl.format("{}{} {} {}", metrics.fill_null(""), labels.fill_null(""), values, pl.Series(milliseconds))
        cause = pl.when(labels.is_null()).then(pl.lit(_BAD_LABELS)).otherwise(pl.lit(_BAD_TIME))
        bad = pl.select(line=lines, text=text, cause=cause).filter(is_bad)
        unreadable.append(rejects(bad["line"], bad["text"], bad["cause"], kind=RejectKind.MALFORMED))
        cells, lines = cells.filter(~is_bad), lines.filter(~is_bad)
    rejected = pl.concat(unreadable) if unreadable[1:] else NONE_REJECTED
    return Samples(cells, lines, rejected, xxhash.xxh3_128_hexdigest(body))


def _metric_and_labels(encoded: bytes) -> tuple[str | None, str | None]:
    """Without labels if they are bad. Then the metric shows what was sent."""
    try:
        pairs = decoded("Labels", encoded).labels
    except InputError:
        return repr(encoded), None
    labels = {label.name: label.value for label in pairs}
    if len(labels) < len(pairs) or "" in labels or not any(labels.values()):
        return repr([(label.name, label.value) for label in pairs]), None
    return labels.pop(METRIC_LABEL, ""), labels_text(labels)


class _Spellings(dict[bytes, tuple[str | None, str | None]]):
    """The same series come with every scrape. This finds them twice as fast as `lru_cache` does."""

    def __missing__(self, encoded: bytes) -> tuple[str | None, str | None]:
        if len(self) >= _REMEMBERED_SERIES:
            self.clear()
        spelled = _metric_and_labels(encoded)
        if len(encoded) <= _USUAL_LABEL_BYTES:
            self[encoded] = spelled
        return spelled


_spellings = _Spellings()


def _count_values(content: bytes) -> int:
    merged = decoded("AllValues", content).series
    return len(merged.samples) + len(merged.histograms) + len(merged.exemplars)


def _samples(by_series: list[bytes], samples: list[bytes]) -> tuple[Places, NDArray[np.int64], NDArray[np.uint64]]:
    """Each one's series, its time, and the bits of its value. The series hold nothing but these samples."""
    series_ends = np.fromiter(map(len, by_series), np.intp, len(by_series)).cumsum()
    # Within its series, each has a tag and a length before it.
    sample_ends = (np.fromiter(map(len, samples), np.intp, len(samples)) + 2).cumsum()
    padded = np.array(samples, f"S{_SAMPLE_BYTES}").view(np.uint8).reshape(-1, _SAMPLE_BYTES)
    has_value = padded[:, 0] == _VALUE_TAG
    bits = np.ascontiguousarray(padded[:, 1:9]).view("<u8")[:, 0] * has_value
    digits = np.where(has_value[:, np.newaxis], padded[:, 10:], padded[:, 1:11]) & 0x7F
    times = digits.astype(np.uint64) @ (np.uint64(1) << _SHIFTS)
    return np.searchsorted(series_ends, sample_ends), times.view(np.int64), bits


def _values(bits: NDArray[np.uint64]) -> dict[str, pl.Series]:
    """What is no finite number would spoil every sum, so it is kept as a word."""
    numbers = bits.view(np.float64)
    if (is_finite := np.isfinite(numbers)).all():
        return {column_name("float", "value"): pl.Series(numbers)}
    which = np.select([is_finite, bits == STALE_BITS, np.isnan(numbers), numbers > 0], [0, 1, 2, 3], 4)
    return {
        column_name("float", "value"): pl.Series(numbers).set(pl.Series(~is_finite), None),
        column_name("text", "special"): pl.Series([None, STALE, "NaN", "+Inf", "-Inf"]).gather(which),
    }


def _extras(content: bytes, spelled: list[tuple[str | None, str | None]]) -> Iterator[pl.DataFrame]:
    """Prometheus sends these only if it is told to. They are rejected, in the bytes that they came as."""
    named = list(zip(decoded("SeriesValues", content).series, spelled, strict=True))
    for name, what in {"histograms": "native histograms", "exemplars": "exemplars"}.items():
        found = [
            (line, f"{metric}{labels or ''} {each.hex()}")
            for line, (series, (metric, labels)) in enumerate(named, start=1)
            for each in getattr(series, name)
        ]
        if found:
            lines, texts = map(pl.Series, zip(*found, strict=True))
            yield rejects(lines, texts, f"{what} are not stored", kind=RejectKind.MALFORMED)
