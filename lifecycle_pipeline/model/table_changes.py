"""What becomes of a stored table under another definition."""

from dataclasses import replace

from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.resolved import CARRIED, Dataset, is_history


def destination(table: Table, dataset: Dataset) -> Table | None:
    """Where a stored table's rows belong under this definition."""
    for wanted in dataset.tables:
        if (wanted.name, wanted.grain) == (table.name, table.grain):
            return wanted
    children = () if is_history(table.name) or table.name == CARRIED else dataset.children
    return next((child for child in children if table.grain.fits_in(child.grain)), None)


def keeps_groups(table: Table, target: Table | None) -> bool:
    """Whether each of the table's rows stays a row of its own, in the same place."""
    if target is None or (table.name, table.grain, table.layout.zone) != (
        target.name,
        target.grain,
        target.layout.zone,
    ):
        return False
    kept = {replace(key, name="") for key in target.layout.keys}
    return all(replace(key, name="") in kept for key in table.layout.keys)
