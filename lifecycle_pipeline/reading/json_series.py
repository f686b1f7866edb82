"""The answers of Prometheus and CloudWatch, in which each object is a series with all its samples."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.chunk import Chunk, numbered
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.json_lines import STRING, read_objects

TIME, METRIC, VALUE = "time", "metric", "value"
_ROWS_PER_CHUNK = 50_000
_LABELS = rf'"metric"\s*:\s*\{{(?:[^"{{}}]|{STRING})*+\}}'
_SERIES_START = rf'\[\s*\{{\s*(?:{_LABELS}\s*,\s*"values?"\s*:\s*\[|"values"\s*:\s*\[\s*\[\s*[0-9.]+\s*,\s*")'
_ANSWER = r'resultType"\s*:\s*"(?:matrix|vector)"|result"\s*:\s*\[\],\s*"resultType"|MetricDataResults"\s*:\s*\['
# Lists of warnings may come first.
_BEFORE = r"\{(?:[^\[]|\[[^\[\]{]*+\]){0,500}"
_SERIES = re.compile(rf'\ufeff?\s*(?:{_SERIES_START}|{_BEFORE}"(?:{_ANSWER}|result"\s*:\s*{_SERIES_START}))')


def holds_series(head: bytes) -> bool:
    return bool(_SERIES.match(head[:100_000].decode(errors="replace")))


@dataclass
class SeriesSamples:
    """Each sample becomes an object of its own, and counts as a line."""

    line: int = 1

    def chunks(self, objects: bytes, columns: Columns) -> Iterator[Chunk]:
        try:
            texts = filter(None, objects.split(b"\n"))
            series = [_parts(json.loads(each, parse_float=str, parse_int=str)) for each in texts]
        except (ValueError, KeyError, TypeError, AttributeError):
            problem = "A series in it is not labels with pairs of a time and a value."
            raise InputError(problem, "Native histograms cannot be read: query for plain values.") from None
        schema = {"labels": pl.String(), TIME: pl.List(pl.String), VALUE: pl.List(pl.String)}
        samples = pl.DataFrame(series, schema, orient="row").filter(pl.col(TIME).list.len() > 0).explode(TIME, VALUE)
        for part in samples.iter_slices(_ROWS_PER_CHUNK):
            lines = pl.struct(TIME, VALUE).struct.json_encode().str.strip_suffix("}") + pl.col("labels")
            yield read_objects(
                part.select(lines.str.join("")).item().encode(), numbered(self.line, part.height), columns
            )
            self.line += part.height


def _parts(series: dict[str, Any]) -> tuple[str, list[str], list[str]]:
    """The end of each of its rows, its times and its values."""
    if "Timestamps" in series:
        labels = {METRIC: series.get("Label"), "query": series.get("Id")}
        pairs = list(zip(series["Timestamps"], series["Values"], strict=True))
    else:
        names = {"__name__": METRIC} | {name: f"label_{name}" for name in (TIME, METRIC, VALUE)}
        labels = {names.get(name, name): value for name, value in series["metric"].items()}
        pairs = series["values"] if "values" in series else [series["value"]]
    if "histograms" in series:
        raise ValueError
    times, values = zip(*pairs, strict=True) if pairs else ((), ())
    return "," * bool(labels) + json.dumps(labels)[1:] + "\n", list(map(str, times)), list(map(str, values))
