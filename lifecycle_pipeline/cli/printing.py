"""Rows on standard output."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from lifecycle_pipeline.cli.terminal import printable, say
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.sizes import size_text

if TYPE_CHECKING:
    import polars as pl

    from lifecycle_pipeline.engine.output import FileFormat
    from lifecycle_pipeline.store.home import Store

TERMINAL_ROWS = 200
_COLOURS = {"error": "red", "archiving": "magenta", "running": "blue", "ready": "green", "inactive": "yellow"}


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    parquet = "parquet"


FormatOption = Annotated[Format, typer.Option("--format", "-f", case_sensitive=False, help="How rows are printed.")]


def print_frames(frames: Iterable[pl.DataFrame], output: Format, zone: str = "UTC") -> None:
    from lifecycle_pipeline.engine.output import encode

    if output == Format.table:
        _print_frames_as_table(frames, zone)
        return
    if output == Format.parquet and sys.stdout.isatty():
        raise InputError("Parquet is not for the terminal.", "Add '> FILE.parquet' to the command.")
    for piece in encode(frames, cast("FileFormat", output.value), zone):
        sys.stdout.buffer.write(piece)
    sys.stdout.buffer.flush()


def zone_to_print(store: Store, dataset: str, output: Format, local_times: bool = False) -> str:
    """People read a table in the dataset's own zone. Programs get UTC, unless they ask."""
    from lifecycle_pipeline.store.session import current_dataset

    return current_dataset(store, dataset).definition.timezone if local_times or output == Format.table else "UTC"


def print_records(
    records: Sequence[Mapping[str, Any]], columns: Sequence[str], output: Format, right: Collection[str] = ()
) -> None:
    """For the few rows that come from the catalog. Tables and JSON need no Polars, and so print sooner.

    A table aligns numbers, and the columns named in `right`, to the right.
    """
    rows = [[_time_text(record[name]) for name in columns] for record in records]
    if output == Format.json:
        objects = [json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) for row in rows]
        typer.echo("[" + ",\n".join(objects) + "]")
    elif output == Format.table:
        numeric = [name in right or any(type(each[name]) in (int, float) for each in records) for name in columns]
        _print_table(
            columns, [[_cell(name, value) for name, value in zip(columns, row, strict=True)] for row in rows], numeric
        )
    else:
        import polars as pl

        values = {name: [_joined(record[name]) for record in records] for name in columns}
        print_frames([pl.DataFrame(values, strict=False).cast({pl.Null: pl.String})], output)


def _joined(value: Any) -> Any:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value


def _time_text(value: Any) -> Any:
    return value.isoformat(timespec="seconds").replace("+00:00", "Z") if isinstance(value, datetime) else value


def _cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if type(value) in (int, float):
        return size_text(value) if column.endswith("bytes") else f"{value:,}" if type(value) is int else f"{value:,.2f}"
    return str(_joined(value))


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> None:
    """Never cuts or wraps a value, so the output can be searched and copied."""
    from rich.cells import cell_len

    lines = [[printable(cell).replace("\n", " ") for cell in line] for line in (columns, *rows)]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["─" * width for width in widths])
    for number, line in enumerate(lines):
        cells = []
        for name, cell, width, right in zip(columns, line, widths, numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            styled = typer.style(cell, bold=True) if number == 0 else cell
            if name == "state" and cell in _COLOURS:
                styled = typer.style(cell, fg=_COLOURS[cell])
            cells.append(padding + styled if right else styled + padding)
        typer.echo("  ".join(cells).rstrip())


def _print_frames_as_table(frames: Iterable[pl.DataFrame], zone: str) -> None:
    import polars as pl

    from lifecycle_pipeline.engine.local_times import spelled
    from lifecycle_pipeline.engine.output import as_text, decimal_text

    def text(values: pl.Series) -> pl.Series:
        if values.dtype.is_float():
            values = values.round_sig_figs(12)
        return (decimal_text(values) if values.dtype.is_decimal() else values.cast(pl.String)).fill_null("")

    total, head = 0, []
    for frame in frames:
        head.append(frame.head(max(0, TERMINAL_ROWS - total)).rechunk())
        total += frame.height
    shown = as_text(spelled(pl.concat(head), zone))
    # Most methods of a series look it up by its name, and read ^...$ as a pattern.
    rows = list(zip(*(text(values.rename("v")) for values in shown.iter_columns()), strict=True))
    _print_table(shown.columns, rows, [dtype.is_numeric() for dtype in shown.dtypes])
    if total > shown.height:
        say(f"These are the first {shown.height} of {total:,} rows. --format csv, json or parquet gives all.")
