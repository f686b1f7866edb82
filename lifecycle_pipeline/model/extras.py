"""How to add an optional extra."""

import shlex
import sys


def install_advice(extra: str) -> str:
    """This Python's pip finds the package installed, from a wheel, a URL or a folder, and adds only the extra."""
    return f"Run: {shlex.join([sys.executable, '-m', 'pip', 'install', f'lifecycle-pipeline[{extra}]'])}"
