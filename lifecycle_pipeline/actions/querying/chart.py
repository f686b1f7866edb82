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
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import zone_named
from lifecycle_pipeline.model.layout import GRAIN, ROWS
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
    keys = [key.name for key in dataset.layout("all").keys if key.name in result.columns]
    numbers = [each for each, dtype in result.schema.items() if dtype.is_numeric() and each not in (*keys, ROWS)]
    series = _series(result, keys)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        panels = numbers[:MOST_PANELS] or [ROWS]
        figure = Figure(figsize=(11, 1 + 2.1 * len(panels)), layout="constrained")
        figure.suptitle(dataset.name, x=0.01, ha="left", fontweight="bold")
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        colours = matplotlib.color_sequences["tab10" if len(series) <= 10 else "tab20"]
        for axes, column in zip(all_axes, panels, strict=True):
            axes.set_ylabel(column)
            axes.grid(axis="y", alpha=0.3)
            for (label, rows), colour in zip(series.items(), colours, strict=False):
                values = rows[column].cast(pl.Float64).to_numpy()
                if time in result.columns:
                    marker = "." if rows.height < 100 else ""
                    axes.plot(rows[time].to_numpy(), values, color=colour, linewidth=1, marker=marker)
                else:
                    axes.bar(label, values, color=colour)
        if time in result.columns and series:
            if keys:
                figure.legend(
                    all_axes[0].lines, list(series), loc="outside right upper", title=", ".join(keys), frameon=False
                )
            _mark_time(list(all_axes), result[[time, GRAIN]].rename({time: "time"}), dataset.definition.timezone)
        _save(figure, dataset.name, path)
    return numbers[MOST_PANELS:]


def _gathered(pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
    gathered = []
    for piece in pieces:
        gathered.append(piece)
        if sum(map(len, gathered)) > MOST_ROWS:
            raise InputError(f"A chart shows up to {MOST_ROWS:,} rows.", "Take a coarser grain or a shorter range.")
    return pl.concat(gathered)


def _series(result: pl.DataFrame, keys: list[str]) -> dict[str, pl.DataFrame]:
    if not keys:
        return {"all": result} if result.height else {}
    if (count := result[keys].n_unique()) > MOST_SERIES:
        advice = ("Choose some with ", Action(where="CONDITION"), ", or merge them with ", Action(keys=""), ".")
        raise InputError(f"A chart shows up to {MOST_SERIES} combinations of keys, and this has {count:,}.", advice)
    aliases = [f"key {index}" for index in range(len(keys))]
    groups = result.with_columns(result[key].alias(alias) for key, alias in zip(keys, aliases, strict=True))
    return {
        ", ".join("(missing)" if value is None else _printable(str(value)) for value in values): rows
        for values, rows in groups.partition_by(aliases, as_dict=True).items()
    }


def _printable(text: str) -> str:
    """XML has no way to hold control characters, so they are spelled out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def _mark_time(all_axes: list[Axes], rows: pl.DataFrame, zone: str) -> None:
    locator = AutoDateLocator(tz=zone_named(zone))  # type: ignore[no-untyped-call]
    all_axes[-1].xaxis.set_major_locator(locator)
    all_axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=zone_named(zone)))  # type: ignore[no-untyped-call]
    all_axes[-1].set_xlabel(zone)
    eras = rows.group_by(GRAIN).agg(pl.min("time")).sort("time").rows()
    ends: list[Any] = [*(start for _, start in eras[1:]), rows["time"].max()]
    for index, ((grain, start), end) in enumerate(zip(eras, ends, strict=True)):
        for axes in all_axes:
            axes.axvspan(start, end, color="black", alpha=0.04 * (len(eras) - 1 - index), linewidth=0)
        # On alternate lines, so that the names of short stretches do not run into each other.
        all_axes[0].annotate(
            grain if grain == "raw" else f"by {grain}",
            (start, 1),
            (2, 3 + 11 * (index % 2)),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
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
