"""Statistics and states, drawn for Markdown. Only short Markdown shows in a page, so they are small hand-made SVG."""

from base64 import b64encode

from lifecycle_pipeline.actions.watching.statistics import Measure, Series
from lifecycle_pipeline.orchestration.markdown import Markup, escaped, unbroken

TROUBLE = "trouble"
_BARS, _STEP, _HEIGHT = 7, 18, 32
# Both show on Dagster's light and dark pages.
_BEFORE, _NOW = "#a5abb8", "#6d5ff5"
_RED, _AMBER, _GREEN, _BLUE = "#e5484d", "#ffb224", "#30a46c", "#0090ff"
_COLOURS = {
    **dict.fromkeys((TROUBLE, "error", "failing", "ERROR"), _RED),
    **dict.fromkeys(("inactive", "paused"), _AMBER),
    **dict.fromkeys(("ready", "current"), _GREEN),
    **dict.fromkeys(("running", "archiving", "behind", "STARTING", "STARTED", "STOPPING"), _BLUE),
}


def badge(state: str) -> Markup:
    """The state of a dataset, rule, source or load view, after a dot of its colour."""
    dot = _image("", 10, 10, f'<circle cx="5" cy="5" r="5" fill="{_COLOURS.get(state, _BEFORE)}"/>')
    return Markup(f"{dot}\N{NO-BREAK SPACE}{state}")


def compared(measure: Measure) -> Markup:
    growth = "" if measure.growth is None else f", {measure.growth:+z,.1%}"
    now, before = unbroken(measure.text(measure.value)), unbroken(measure.text(measure.previous))
    return Markup(f"{now} after {before} ({measure.trend}{growth})")


def bars(measure: Measure) -> Markup:
    """A bar for each day, on one scale from zero: the week before in grey, then this one."""
    before, now = (_by_day(series, measure.is_level) for series in (measure.previous_series, measure.series))
    top = max(filter(None, [*before, *now]), default=1)

    def path(values: Series, first: int, colour: str) -> str:
        strokes = "".join(
            f"M{(first + index) * _STEP + _STEP // 2} {_HEIGHT}v-{max(1, round(_HEIGHT * value / top))}"
            for index, value in enumerate(values)
            if value is not None
        )
        return f'<path stroke="{colour}" stroke-width="{_STEP - 3}" d="{strokes}"/>'

    return _image(measure.name, 2 * _BARS * _STEP, _HEIGHT, path(before, 0, _BEFORE) + path(now, _BARS, _NOW))


def _by_day(series: Series, is_level: bool) -> Series:
    size = len(series) // _BARS
    days = (series[start : start + size] for start in range(0, len(series), size))
    return tuple(day[-1] if is_level else sum(filter(None, day)) for day in days)


def _image(title: str, width: int, height: int, shapes: str) -> Markup:
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">{shapes}</svg>'
    return Markup(f"![{escaped(title)}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})")
