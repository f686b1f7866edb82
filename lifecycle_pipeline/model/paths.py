"""Paths as users write them."""

import os
from pathlib import Path


def expanded(path: str | Path) -> Path:
    """As in a shell, a ~ that names no user is part of the name. Path.expanduser would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
