"""Small charts for Markdown. They are stored with every event, so they are a few hundred bytes of SVG."""

from base64 import b64encode
from collections.abc import Sequence

from lifecycle_pipeline.orchestration.markdown import Markup, escaped

_WIDTH, _HEIGHT = 280, 44
# Both show on Dagster's light and dark pages.
_BEFORE, _NOW = "#a5abb8", "#6d5ff5"


def bars(title: str, before: Sequence[float], now: Sequence[float]) -> Markup:
    """The period before in grey, then this one, on one scale from zero."""
    top, step = max([*before, *now], default=0) or 1, _WIDTH / max(1, len(before) + len(now))

    def path(values: Sequence[float], first: int, colour: str) -> str:
        strokes = "".join(
            f"M{(first + index + 0.5) * step:.1f} {_HEIGHT}v-{max(1, round(_HEIGHT * value / top))}"
            for index, value in enumerate(values)
        )
        return f'<path stroke="{colour}" stroke-width="{step * 0.8:.1f}" d="{strokes}"/>'

    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}">'
        f"{path(before, 0, _BEFORE)}{path(now, len(before), _NOW)}</svg>"
    )
    return Markup(f"![{escaped(title)}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})")
