"""A query's result as a picture, with each stretch of another grain shaded and named."""

import html
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import zone_named
from lifecycle_pipeline.model.layout import GRAIN, ROWS
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

MOST_PANELS = 8
MOST_SERIES = 20
MOST_ROWS = 1_000_000
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


def draw_chart(
    store: Store, name: str, result_or_pieces: pl.DataFrame | Iterable[pl.DataFrame], path: str | Path
) -> list[str]:
    """Saves a query's result as .svg, .png or .html. Returns the numeric columns that there was no room for."""
    if (path := Path(path)).suffix.lower() not in (".svg", ".png", ".html"):
        raise InputError(f"A chart cannot be saved as '{path.name}'.", "End the name in .svg, .png or .html.")
    dataset = load_dataset(store, name)
    result = _gathered([result_or_pieces] if isinstance(result_or_pieces, pl.DataFrame) else result_or_pieces)
    time = dataset.time.name
    if time in result.columns:  # it may have been ordered otherwise
        result = result[result[time].rename("time").to_frame().with_row_index().sort("time", "index")["index"]]
    keys, numbers = key_names(dataset, result), number_names(dataset, result)
    if keys and (count := result[keys].n_unique()) > MOST_SERIES:
        advice = ("Choose some with ", Action(where="CONDITION"), ", or merge them with ", Action(keys=""), ".")
        raise InputError(f"A chart shows up to {MOST_SERIES} combinations of keys, and this has {count:,}.", advice)
    series = series_of(result, keys)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        panels = numbers[:MOST_PANELS] or [ROWS]
        figure = Figure(figsize=(11, 1 + 2.1 * len(panels)), layout="constrained")
        figure.suptitle(dataset.name, x=0.01, ha="left", fontweight="bold")
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        colours = matplotlib.color_sequences["tab10" if len(series) <= 10 else "tab20"]
        for axes, column in zip(all_axes, panels, strict=True):
            axes.set_ylabel(column)
            axes.grid(axis="y", alpha=0.3)
            for (label, rows), colour in zip(series, colours, strict=False):
                values = rows[column].cast(pl.Float64).to_numpy()
                if time in result.columns:
                    marker = "." if rows.height < 100 else ""
                    axes.plot(rows[time].to_numpy(), values, color=colour, linewidth=1, marker=marker)
                else:
                    axes.bar(label, values, color=colour)
        if time in result.columns and series:
            if keys:
                names = [name for name, _ in series]
                figure.legend(all_axes[0].lines, names, loc="outside right upper", title=", ".join(keys), frameon=False)
            mark_times(all_axes[-1], dataset.definition.timezone)
            name_days(all_axes[-1], result[time], dataset.definition.timezone)
            mark_grains(list(all_axes), result[[time, GRAIN]].rename({time: "time"}))
        _save(figure, dataset.name, path)
    return numbers[MOST_PANELS:]


def _gathered(pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
    gathered = []
    for piece in pieces:
        gathered.append(piece)
        if sum(map(len, gathered)) > MOST_ROWS:
            raise InputError(f"A chart shows up to {MOST_ROWS:,} rows.", "Take a coarser grain or a shorter range.")
    return pl.concat(gathered)


def key_names(dataset: Dataset, result: pl.DataFrame) -> list[str]:
    keys = {key.name for key in dataset.layout("all").keys}
    return [name for name in result.columns if name in keys]


def number_names(dataset: Dataset, result: pl.DataFrame) -> list[str]:
    """Of the results that can be drawn."""
    others = {*key_names(dataset, result), ROWS}
    return [name for name, dtype in result.schema.items() if dtype.is_numeric() and name not in others]


def series_of(result: pl.DataFrame, keys: list[str]) -> list[tuple[str, pl.DataFrame]]:
    """Each one's name and rows. Two may read alike."""
    if not keys:
        return [("all", result)] if result.height else []
    aliases = [f"key {index}" for index in range(len(keys))]
    groups = result.with_columns(result[key].alias(alias) for key, alias in zip(keys, aliases, strict=True))
    return [
        (", ".join("(missing)" if value is None else _printable(str(value)) for value in values), rows)
        for values, rows in groups.partition_by(aliases, as_dict=True).items()
    ]


def _printable(text: str) -> str:
    """XML has no way to hold control characters, so they are spelled out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def mark_times(axes: Axes, zone: str, most: int = 12) -> None:
    """`most` is the number of labels that there is room for."""
    locator = AutoDateLocator(zone_named(zone), minticks=most // 3, maxticks=most)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    # By the largest unit in which the labels differ, from years to seconds; and where such a unit starts anew.
    labels = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
    firsts = ["", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    formatter = ConciseDateFormatter(locator, zone_named(zone), labels, zero_formats=firsts, show_offset=False)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(formatter)


def name_days(axes: Axes, times: pl.Series, zone: str) -> None:
    """Under the axis, whose labels leave the year out."""
    ends = times.rename("time").sort().gather([0, -1]).cast(TIME)
    days = dict.fromkeys(f"{end.astimezone(zone_named(zone)):%d %b %Y}" for end in ends)
    axes.set_xlabel(f"{' to '.join(days)}, {zone}", loc="right")


def mark_grains(all_axes: list[Axes], rows: pl.DataFrame) -> None:
    """Shades and names each stretch of one grain. The rows have the columns `time` and `_grain`."""
    eras = rows.group_by(GRAIN).agg(pl.min("time")).sort("time").rows()
    ends: list[Any] = [*(start for _, start in eras[1:]), rows["time"].max()]
    name_width = (ends[-1] - eras[0][1]) / 12
    is_crowded = any(end - start < name_width for (_, start), end in zip(eras, ends, strict=True))
    for index, ((grain, start), end) in enumerate(zip(eras, ends, strict=True)):
        for axes in all_axes:
            axes.axvspan(start, end, color="gray", alpha=0.09 * (len(eras) - 1 - index), linewidth=0, zorder=0)
        is_at_the_edge = ends[-1] - start < name_width
        # On alternate lines, so that the names of short stretches do not run into each other.
        all_axes[0].annotate(
            grain if grain == "raw" else f"by {grain}",
            (end if is_at_the_edge else start, 1),
            (2, 4 + 13 * (index % 2) * is_crowded),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            ha="right" if is_at_the_edge else "left",
            color="dimgray",
        )


def _save(figure: Figure, title: str, path: Path) -> None:
    picture, kind = io.BytesIO(), path.suffix.lower()
    figure.savefig(picture, format="png" if kind == ".png" else "svg", dpi=110)
    content = picture.getvalue()
    if kind == ".html":
        head = f'<!doctype html><meta charset="utf-8"><title>{html.escape(title)}</title>'
        content = f"{head}<style>svg{{width:100%;height:auto}}</style>".encode() + content[content.index(b"<svg") :]
    try:
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.", "Choose another place.") from None
