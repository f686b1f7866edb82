"""Markdown for descriptions and metadata, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import dagster as dg

Metadata = dict[str, Any]

# Dagster shows shorter Markdown in the page. Longer opens in a dialog, which closes at the asset's next event.
_DIALOG_FROM = 1000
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


def shortened(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _pieces(text: str, longest: int) -> list[str]:
    """Cut within each long word, such as a path, which would else widen the whole page."""
    cuts = [
        word.start() + piece.start()
        for word in re.finditer(rf"\S{{{longest + 1},}}", text)
        for piece in re.finditer(f".{{1,{longest}}}$|.{{1,{longest - 1}}}[/_]|.{{{longest}}}", word[0])
        if piece.start()
    ]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def wrapping(value: object) -> Markup:
    """A line may break at an empty image, which is not copied with the text as a space without width would be."""
    return value if isinstance(value, Markup) else Markup("![]()".join(map(escaped, _pieces(str(value), 32))))


def joined(parts: Iterable[object], between: str = " · ") -> Markup:
    """Those that are not empty."""
    return Markup(between.join(wrapping(part) for part in parts if part))


def strong(text: str) -> Markup:
    return Markup(f"**{wrapping(shortened(text))}**")


def link(text: object, address: str) -> Markup:
    return Markup(f"[{wrapping(text)}]({address})")


def prose(text: str) -> dg.MetadataValue[str]:
    """Users' text as metadata that wraps."""
    return dg.MetadataValue.md(wrapping(shortened(text, 450)))


def in_page(label: str, parts: Iterable[object], between: str = "  \n") -> Metadata:
    """The parts under one label, or under as many as it takes to need no dialog. Without parts, nothing."""
    entries: list[str] = []
    for part in map(wrapping, filter(None, parts)):
        if entries and len(longer := f"{entries[-1]}{between}{part}") < _DIALOG_FROM:
            entries[-1] = longer
        else:
            entries.append(part)
    return {
        f"{label} ({number})" if number > 1 else label: dg.MetadataValue.md(entry)
        for number, entry in enumerate(entries, start=1)
    }


def in_dialog(markdown: str) -> dg.MetadataValue[str]:
    """Where a table has room. Only for an asset's definition, whose dialogs events do not close."""
    return dg.MetadataValue.md(f"{markdown}\n\n".ljust(_DIALOG_FROM))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """Escapes each cell that is not Markup."""
    lines = [columns, [Markup("---")] * len(columns), *rows]
    return Markup("\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines))


def key_label(name: str) -> str:
    """A name as a key of metadata, whose column would grow with it."""
    return "\N{ZERO WIDTH SPACE}".join(_pieces(name, 20))
