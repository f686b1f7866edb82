"""Charts as SVG within the page. They need no script, and take their text's colour from the stylesheet."""

import io
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lifecycle_pipeline.actions.querying.chart import key_names, mark_grains, mark_times, name_days, series_of
from lifecycle_pipeline.actions.watching.statistics import Measure, Statistics
from lifecycle_pipeline.model.layout import GRAIN
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import size_text

# All show on a light and on a dark page.
COLOURS = ("#6d5ff5", "#12a594", "#f08c00", "#e5484d", "#0090ff", "#d6409f", "#7cb518", "#a1785c", "#8b8d98", "#00b8d9")
_GREY = "#8b8d98"
_STYLE = {
    "font.size": 12,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.edgecolor": _GREY,
    "axes.axisbelow": True,
    "axes.xmargin": 0.004,
    "xtick.color": _GREY,
    "ytick.left": False,
    "grid.color": _GREY,
    "grid.alpha": 0.25,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
}
_LETTER_WIDTH = 7.5
_LONGEST_LABEL = 40
# Matplotlib's arithmetic overflows beyond it. Such values are placeholders, as infinity is.
_LARGEST = 1e300
_FEW_POINTS = 60
# A line is broken where rows are so many times further apart than usual.
_GAP = 3
# Matplotlib's settings are shared by all threads.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Chart:
    svg: Markup
    legend: list[tuple[str, str]]  # names with their colours
    series: int
    drawn: int  # of the series


def result_chart(dataset: Dataset, result: pl.DataFrame, column: str) -> Chart:
    """Of the series with the highest values, if there are more than colours."""
    keys, time = key_names(dataset, result), dataset.time.name
    named = {"value": result[column].cast(pl.Float64), **{f"key {n}": result[key] for n, key in enumerate(keys)}}
    rows = pl.DataFrame(named | ({"time": result[time], GRAIN: result[GRAIN]} if time in result.columns else {}))
    rows = rows.with_columns(value=pl.when(pl.col("value").abs() < _LARGEST).then("value"))
    keys, count, drawn = list(named)[1:], 1, rows
    if keys:
        peaks = rows.group_by(keys, maintain_order=True).agg(pl.max("value"))
        highest = peaks.sort("value", descending=True, nulls_last=True, maintain_order=True).head(len(COLOURS))
        count, drawn = peaks.height, rows.join(highest, keys, "semi", nulls_equal=True, maintain_order="left")
    series = series_of(drawn.sort(keys, nulls_last=True, maintain_order=True) if keys else drawn, keys)
    if "time" not in rows.columns:
        return Chart(_bars(series, column), [], count, len(series))
    with _axes(1180, 290) as axes:
        for (_, own), colour in zip(series, COLOURS, strict=False):
            _draw_line(axes, own, colour)
        if rows["time"].n_unique() == 1:
            day = np.timedelta64(1, "D")
            axes.set_xlim(rows["time"].to_numpy()[0] - 2 * day, rows["time"].to_numpy()[0] + 2 * day)
        mark_times(axes, dataset.definition.timezone, most=14)
        name_days(axes, rows["time"], dataset.definition.timezone)
        mark_grains([axes], rows)
        svg = _finished(axes, f"{column} over time", _plain_number, top=30, bottom=42)
    legend = [(name, colour) for (name, _), colour in zip(series, COLOURS, strict=False)] if keys else []
    return Chart(svg, legend, count, len(series))


def _draw_line(axes: Axes, rows: pl.DataFrame, colour: str) -> None:
    """It is broken where the grain changes, and where rows or values are missing."""
    rows = rows.with_columns(gap=pl.col("time").cast(pl.Datetime).to_physical().diff().over(GRAIN))
    is_start = (pl.col("gap") > _GAP * pl.median("gap").over(GRAIN)).fill_null(True)
    rows = rows.with_columns(is_start=is_start, is_one_of_few=pl.len().over(GRAIN) <= _FEW_POINTS)
    starts, times = np.flatnonzero(rows["is_start"].to_numpy()), rows["time"].to_numpy()
    times, values = np.insert(times, starts, times[starts]), np.insert(rows["value"].to_numpy(), starts, np.nan)
    is_missing = np.isnan(np.pad(values, 1, constant_values=np.nan))
    # A value without neighbours makes no line.
    dotted = (is_missing[:-2] & is_missing[2:]) | np.insert(rows["is_one_of_few"].to_numpy(), starts, False)
    axes.plot(times, values, color=colour, linewidth=1.5, marker="o", markersize=3.5, markevery=dotted.tolist())


def _bars(series: list[tuple[str, pl.DataFrame]], column: str) -> Markup:
    labels = [name[:_LONGEST_LABEL] + "…" * (len(name) > _LONGEST_LABEL) for name, _ in series]
    with _axes(1180, 28 + 28 * len(series)) as axes:
        values = [rows["value"].to_numpy()[0] for _, rows in series]
        axes.barh(range(len(series)), values, 0.65, color=COLOURS[0], tick_label=labels)
        axes.set_ylim(len(series) - 0.5, -0.5)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _plain_number(value)))
        axes.grid(axis="x")
        return _as_svg(axes, f"{column} in total", max(map(len, labels)), top=4)


def measure_chart(found: Statistics, total: Measure, colours: Mapping[str, str], zone: str) -> Markup:
    """Over both periods, each tier in its colour and on top of the others. Tiers that are gone stay grey."""
    points, whole = len(total.series), np.array([*total.previous_series, *total.series], dtype=float)
    edges = (found.start + found.step * np.arange(-points, points + 1)).astype("datetime64[us]")
    with _axes(372, 176) as axes:
        below = np.zeros(2 * points)
        for measure in found.parts_of(total):
            above = below + np.array([*measure.previous_series, *measure.series], dtype=float)
            axes.stairs(above, edges, baseline=below, fill=True, color=colours[measure.tier], alpha=0.8, linewidth=0)
            below = above
        axes.stairs(whole, edges, baseline=below, fill=True, color=_GREY, alpha=0.8, linewidth=0)
        axes.axvspan(edges[0], edges[points], color=_GREY, alpha=0.12, linewidth=0, zorder=0)
        for name, edge in (("period before", edges[0]), ("this period", edges[points])):
            axes.annotate(name, (edge, 1), (2, 5), xycoords=("data", "axes fraction"), textcoords="offset points")
        axes.set_xlim(edges[0], edges[-1])
        axes.set_ylim(0, 1.05 * np.nanmax([below, whole], initial=0) or 1)
        mark_times(axes, zone, most=6)
        spell = {"rows": _plain_number, "bytes": size_text, "seconds": "{:,g} s".format}[total.unit]
        return _finished(axes, f"{total.name} in both periods", spell, top=22, is_whole=total.unit != "seconds")


def _plain_number(value: float) -> str:
    return f"{value:z,.13g}"


@contextmanager
def _axes(width: int, height: int) -> Iterator[Axes]:
    """Sizes are in the page's pixels."""
    with _drawing, matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        yield Figure(figsize=(width / 72, height / 72), dpi=72, frameon=False).add_subplot(facecolor="none")


def _finished(
    axes: Axes, title: str, spell: Callable[[float], str], top: int, bottom: int = 24, is_whole: bool = False
) -> Markup:
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: spell(value)))
    axes.grid(axis="y")
    return _as_svg(axes, title, max(len(spell(tick)) for tick in axes.yaxis.get_majorticklocs()), top, bottom)


def _as_svg(axes: Axes, title: str, letters: int, top: int, bottom: int = 24) -> Markup:
    """`letters` is the length of the longest label on the left. Matplotlib's own layout would double the time."""
    figure, picture = axes.get_figure(root=True), io.BytesIO()
    assert figure
    width, height = figure.bbox.size
    figure.subplots_adjust((12 + _LETTER_WIDTH * letters) / width, bottom / height, 1 - 26 / width, 1 - top / height)
    figure.savefig(picture, format="svg")
    svg = ElementTree.fromstring(picture.getvalue())
    for element in svg.iter():
        _without_styles(element)
    svg.attrib = {"class": "chart", "viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": title}
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def _without_styles(element: ElementTree.Element) -> None:
    """The content security policy allows no style within the page, but SVG has an attribute for each property."""
    element.tag = element.tag.rpartition("}")[2]
    element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
    rules = (rule.split(":", 1) for rule in element.attrib.pop("style", "").split(";") if rule)
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    element.attrib |= {name.strip(): value.strip() for name, value in rules if not name.strip().startswith("font")}
    if element.tag == "g":
        # Each chart on a page would repeat them.
        element.attrib.pop("id", None)
