"""A field's `min`, `max` and `allowed`."""

from collections.abc import Sequence

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.dtypes import TIME
from lifecycle_pipeline.model.field import TIME_TYPES
from lifecycle_pipeline.model.instants import parse_instant
from lifecycle_pipeline.model.layout import Column
from lifecycle_pipeline.reading.cells import Fault


def out_of_bounds(values: pl.Series, column: Column, definition: DatasetDefinition) -> list[Fault]:
    field = definition.fields[column.name]

    def like_values(written: Sequence[object]) -> pl.Series:
        if column.type in TIME_TYPES:
            # A date is in no zone. East of Greenwich, its midnight would fall on the day before.
            zone = "UTC" if column.type == "date" else definition.timezone
            return pl.Series([parse_instant(str(each), zone) for each in written]).cast(TIME).cast(values.dtype)
        if column.type == "boolean":
            return pl.Series([str(each).lower() == "true" for each in written], dtype=pl.Boolean)
        text = pl.Series([str(each) for each in written], dtype=pl.String)
        whole = column.type != "integer" or all(isinstance(each, int) for each in written)
        return text.cast(values.dtype if whole else pl.Float64, strict=False)

    faults = []
    if field.min is not None:
        faults.append(Fault(values < like_values([field.min]), f"is below the minimum of {field.min}"))
    if field.max is not None:
        faults.append(Fault(values > like_values([field.max]), f"is above the maximum of {field.max}"))
    if field.allowed is not None:
        allowed = like_values(field.allowed)
        faults.append(Fault(~values.cast(allowed.dtype).is_in(allowed.implode()), "is not one of the allowed values"))
    return [fault for fault in faults if fault.rows.any()]
