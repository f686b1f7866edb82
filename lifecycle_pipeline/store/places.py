"""The places that hold a dataset's rows.

Whatever must reach them all matches on `Place` and ends in `assert_never`, so mypy names each use that a new one lacks.
"""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, assert_never

from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, is_history, shown_name
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.paths import database_path, rejected_folder


class Place(StrEnum):
    COLLECTED = "collected"
    CHILDREN = "children"
    HISTORIES = "histories"
    UNDO_FILES = "undo files"  # retired rows, in segments and in tables
    KEPT = "kept rows"
    EXPORTED = "exported rows"  # kept rows outside the store
    REJECTED = "rejected"
    PUBLISHED = "published copies"


class Stock(NamedTuple):
    place: Place
    name: str
    rows: int | None  # None where they are not counted


def stocks(store: Store, dataset: Dataset) -> list[Stock]:
    """What is not empty, from the catalog alone."""
    held, tables = catalog.tables.inventory(store, dataset), catalog.tables.stored(store, dataset).values()

    def counts(place: Place) -> dict[str, int | None]:
        match place:
            case Place.COLLECTED:
                return {COLLECTED: held[COLLECTED].rows}
            case Place.CHILDREN | Place.HISTORIES:
                own = (table for table in tables if is_history(table.name) == (place is Place.HISTORIES))
                return {shown_name(table): held[table.name].rows for table in own}
            case Place.UNDO_FILES:
                return {
                    place.value: sum(
                        each.rows - each.live_rows for each in catalog.segments.with_retired_rows(store, dataset)
                    )
                }
            case Place.KEPT:
                return {
                    kept_name(name): each.rows for name, each in catalog.kept_files.holdings(store, dataset).items()
                }
            case Place.EXPORTED:
                return {
                    f"the export to {to}": rows for to, rows in catalog.exports.rows_by_target(store, dataset).items()
                }
            case Place.REJECTED:
                return {place.value: sum(file.rows for file in catalog.rejected_files.listed(store, dataset))}
            case Place.PUBLISHED:
                return {f"the copy published to {target}": None for target in catalog.published.targets(store, dataset)}
        assert_never(place)

    return [Stock(place, name, rows) for place in Place for name, rows in counts(place).items() if rows != 0]


def listed_files(store: Store, dataset: Dataset) -> set[Path]:
    """Those in the dataset's folder that hold its rows. Backup copies these, and clean-up removes all others."""

    def files(place: Place) -> Iterable[Path]:
        match place:
            case Place.COLLECTED:
                return catalog.segments.files(store, dataset)
            case Place.CHILDREN | Place.HISTORIES:
                return [path := database_path(store, dataset.name), path.with_name(f"{path.name}.wal")]
            case Place.KEPT:
                return (each.segment.folder / each.segment.file for each in catalog.kept_files.listed(store, dataset))
            case Place.REJECTED:
                return (
                    rejected_folder(store, dataset) / each.file
                    for each in catalog.rejected_files.listed(store, dataset)
                )
            case Place.UNDO_FILES | Place.EXPORTED | Place.PUBLISHED:  # in the files above, and outside the store
                return ()
        assert_never(place)

    return {path for place in Place for path in files(place)}
