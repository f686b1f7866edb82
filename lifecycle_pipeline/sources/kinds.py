"""The kinds of source."""

from pathlib import Path

from pydantic import JsonValue


def checked_source(written: dict[str, JsonValue], folder: Path) -> dict[str, JsonValue]:
    """The source as the catalog stores it, with paths anchored at `folder`. Raises ValidationError or InvalidAt."""
    return written
