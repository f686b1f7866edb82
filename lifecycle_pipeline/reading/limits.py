"""Limits on what is read. Each is far above real use."""

from lifecycle_pipeline.model.errors import InputError

LINE_BYTES = 16_000_000
LINES_ABOVE = 200
COLUMNS = 10_000
NESTING = 64
TOO_DEEP = f"is nested deeper than the limit of {NESTING} levels"
# Compressed input may unpack to this many bytes, plus so many for each compressed one.
UNPACKED_BYTES = 256_000_000
UNPACKED_RATIO = 200
# These are read whole.
REPORT_BYTES = 500_000_000
WORKBOOK_BYTES = 1_000_000_000
WORKBOOK_CELLS = 30_000_000


def line_too_long(line: int) -> InputError:
    return InputError(
        f"Line {line:,} is longer than the limit of {LINE_BYTES:,} bytes.", "Check that the file holds rows."
    )


def check_columns(count: int) -> None:
    if count > COLUMNS:
        raise InputError(
            f"It has more than the limit of {COLUMNS:,} columns.", "Export fewer, or use layout: vertical."
        )


def check_unpacked(packed: int, unpacked: int) -> None:
    if unpacked > UNPACKED_BYTES + UNPACKED_RATIO * packed:
        raise InputError(
            f"It unpacks to more than the limit of {UNPACKED_BYTES:,} bytes plus {UNPACKED_RATIO} times its size.",
            "If it is genuine, unpack it first.",
        )
