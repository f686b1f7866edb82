"""Statistics and states, drawn for Markdown. Every event stores its own, so they are small hand-made SVG."""

from base64 import b64encode
from collections.abc import Sequence

from lifecycle_pipeline.actions.watching.statistics import Measure, Series
from lifecycle_pipeline.actions.watching.status import State
from lifecycle_pipeline.orchestration.markdown import Markup, escaped, table, unbroken

_WIDTH, _HEIGHT = 280, 36
# Both show on Dagster's light and dark pages.
_BEFORE, _NOW = "#a5abb8", "#6d5ff5"
_COLOURS: dict[State, str] = {
    "error": "#e5484d",
    "archiving": "#ab4aba",
    "running": "#0090ff",
    "ready": "#30a46c",
    "inactive": "#ffb224",
    "orphan": "#a5abb8",
}


def state_badge(state: State) -> Markup:
    """The state after a dot of its colour."""
    dot = _image("", 10, 10, f'<circle cx="5" cy="5" r="5" fill="{_COLOURS[state]}"/>')
    return Markup(f"{dot}\N{NO-BREAK SPACE}{state}")


def statistics_table(measures: Sequence[Measure]) -> Markup:
    rows = [
        (
            unbroken(each.name.capitalize()),
            unbroken(each.text(each.value)),
            unbroken(each.text(each.previous)),
            each.trend,
            None if each.growth is None else f"{each.growth:+z,.1%}",
            _bars(each.name, each.previous_series, each.series),
        )
        for each in measures
    ]
    return table(["", "Last week", "Week before", "Trend", "Growth", "Week before (grey) and last week"], rows)


def _bars(title: str, before: Series, now: Series) -> Markup:
    """The period before in grey, then this one, on one scale from zero."""
    top, step = max(filter(None, [*before, *now]), default=1), _WIDTH / max(1, len(before) + len(now))

    def path(values: Series, first: int, colour: str) -> str:
        strokes = "".join(
            f"M{(first + index + 0.5) * step:.1f} {_HEIGHT}v-{max(1, round(_HEIGHT * value / top))}"
            for index, value in enumerate(values)
            if value is not None
        )
        return f'<path stroke="{colour}" stroke-width="{step * 0.8:.1f}" d="{strokes}"/>'

    return _image(title, _WIDTH, _HEIGHT, path(before, 0, _BEFORE) + path(now, len(before), _NOW))


def _image(title: str, width: int, height: int, shapes: str) -> Markup:
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">{shapes}</svg>'
    return Markup(f"![{escaped(title)}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})")
