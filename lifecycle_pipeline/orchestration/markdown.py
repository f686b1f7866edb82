"""Markdown for descriptions and metadata, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

import dagster as dg

# Dagster squeezes shorter Markdown into a narrow cell, and opens longer in a window.
_WINDOW_FROM = 1000
# An address becomes a link however it is escaped, unless it is set as code.
_ADDRESS = r"(?<![\w.+-])(?:[\w.+-]+(?:://|@)|(?:[\w.+-]*[._+-])?www\.)[\w./:@%?=+-]*"
_INTERPRETED = re.compile(rf"(?P<address>{_ADDRESS})|[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", re.IGNORECASE)


class Markup(str):
    """Markdown already, so it is not escaped again."""


def escaped(value: object) -> Markup:
    """One line that shows the value as it is. None shows as nothing."""
    if isinstance(value, Markup):
        return value
    text = "" if value is None else f"{value:,}" if type(value) is int else " ".join(str(value).split())
    text = _INTERPRETED.sub(lambda found: f"`{found[0]}`" if found["address"] else f"\\{found[0]}", text)
    return Markup(re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text))


def unbroken(value: object) -> Markup:
    """For a cell that would be hard to read over two lines."""
    return Markup(re.sub("(?<=[0-9])-", "\N{NON-BREAKING HYPHEN}", escaped(value)).replace(" ", "\N{NO-BREAK SPACE}"))


def prose(*paragraphs: object) -> dg.MetadataValue[str]:
    """Users' text as metadata that wraps."""
    return dg.MetadataValue.md("\n\n".join(map(escaped, paragraphs)))


def wide(markdown: str) -> dg.MetadataValue[str]:
    """Metadata that opens in a window, where a table has room."""
    return dg.MetadataValue.md(f"{markdown}\n\n".ljust(_WINDOW_FROM))


def asset_link(text: object, *key: str) -> Markup:
    return Markup(f"[{escaped(text)}](/assets/{'/'.join(key)})")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Escapes each cell that is not Markup."""
    lines = [columns, [Markup("---")] * len(columns), *rows]
    return Markup("\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines))
