"""Files that a person names, and opening any delivered one."""

import sys
from contextlib import ExitStack
from pathlib import Path

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.reading.content import Content, open_content
from lifecycle_pipeline.sources.base import FileDelivery
from lifecycle_pipeline.sources.files import delivery_of, files_at, printable_path

STANDARD_INPUT = "-"


def delivered(pattern: str | Path) -> list[FileDelivery]:
    if pattern == STANDARD_INPUT:
        return [FileDelivery("standard input", lambda: open(sys.stdin.fileno(), "rb", closefd=False))]
    if pattern == "":  # which Path would take for the current folder
        raise InputError("A file's name is empty.", "If it comes from a variable, check that this is set.")
    try:
        paths = files_at(str(expanded(pattern)))
    except OSError as error:
        raise InputError(f"{pattern} cannot be read: {error.strerror}.", "Check the path.") from None
    if not paths:
        raise InputError(f"There is no file at {printable_path(str(pattern))}.", "Check the path.")
    return [delivery_of(path) for path in paths]


def open_delivered(delivery: FileDelivery, encoding: str | None, opened: ExitStack, scratch: Path | None) -> Content:
    try:
        file = opened.enter_context(delivery.open())
    except OSError as error:
        raise InputError(f"It cannot be opened: {error.strerror}.", "Check the path and its permissions.") from None
    return open_content(file, delivery.source, encoding, opened, scratch)
