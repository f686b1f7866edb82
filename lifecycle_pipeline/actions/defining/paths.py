"""Paths as users write them."""

from pathlib import Path


def expanded(path: str | Path) -> Path:
    """As in a shell, a ~ that names no user is part of the name."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)
