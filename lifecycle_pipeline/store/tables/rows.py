"""Which stored rows are meant. Plans count by the same value that deletions go by, in tables and in segments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.model.layout import ROWS, Column, Table
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.tables.connections import literal, registered, table_sql
from lifecycle_pipeline.store.tables.encoding import Encoding, encoding_of
from lifecycle_pipeline.store.tables.row_filter import RowFilter

if TYPE_CHECKING:
    from lifecycle_pipeline.store.tables.database import Database

# A row that stands for none only carries a value past a deletion.
LIVE = f"_died IS NULL AND {ROWS} > 0"


@dataclass(frozen=True, eq=False)
class Rows:
    start: int = EARLIEST
    end: int = LATEST  # exclusive; a summary counts by the start of its bucket
    where: RowFilter | None = None
    # By a key's id: before this time it may be missing only because it was dropped, so such a row never passes.
    lost_keys: Mapping[str, int] = field(default_factory=dict)
    # The row equals one of these in their columns.
    groups: pl.DataFrame | None = None
    # Those that count now; besides, those that undo could bring back, or all in the file; or only those that carry.
    versions: Literal["live", "undoable", "all", "carried"] = "live"
    # A carried row has its value's own time, so a range that was widened to whole buckets need not take it along.
    carried_from: int = EARLIEST

    def between(self, start: int, end: int) -> Rows:
        return replace(self, start=start, end=end)

    def among(self, raw: RawRows, time: Column) -> pl.Expr:
        """The condition for raw rows, which never lose a key."""
        in_range = instants(time).is_between(self.start, self.end, closed="left")
        passing = self.where.passing(raw) if self.where else pl.lit(True)
        return pl.lit(False) if passing is None else in_range & passing

    @contextmanager
    def in_table(self, database: Database, table: Table) -> Iterator[str]:
        """The SQL condition."""
        encoding = encoding_of(table.layout)
        condition = f"{self._version(database)} AND {encoding.between(self.start, self.end)}"
        if self.carried_from > self.start:
            condition += f" AND ({ROWS} > 0 OR {encoding.between(self.carried_from)})"
        with ExitStack() as views:
            if self.groups is not None:
                condition += f" AND {views.enter_context(_one_of(database, encoding, self.groups))}"
            if self.where:
                ids = [key.id for key in self.where.keys]
                condition += "".join(f" AND {key} = {literal(each)}" for key, each in self.where.known_values.items())
                for key in self.lost_keys.keys() & ids:
                    condition += f" AND NOT ({key} IS NULL AND {encoding.between(end=self.lost_keys[key])})"
                present = database.frame(f"SELECT DISTINCT {', '.join(ids)} FROM {table_sql(table)} WHERE {condition}")
                condition += f" AND {views.enter_context(_one_of(database, encoding, self.where.matching(present)))}"
            yield condition

    def _version(self, database: Database) -> str:
        if self.versions == "undoable":
            moves = list(catalog.commits.undoable_moves(database.store, database.dataset))
            return f"({LIVE} OR list_contains({moves}::INTEGER[], _died))"
        return "true" if self.versions == "all" else live_at(database.as_of, carrying=self.versions == "carried")


def live_at(commit: int | None, *, carrying: bool = False) -> str:
    counts = "_died IS NULL" if commit is None else f"_born <= {commit} AND (_died IS NULL OR _died > {commit})"
    return f"{counts} AND {ROWS} {'=' if carrying else '>'} 0"


@contextmanager
def _one_of(database: Database, encoding: Encoding, wanted: pl.DataFrame) -> Iterator[str]:
    """A missing value equals another."""
    same = " AND ".join(
        f"wanted_{name} IS NOT DISTINCT FROM {encoding.decoded.get(name, name)}" for name in wanted.columns
    )
    with registered(database.connection, view := f"wanted_{id(wanted)}", wanted.rename(lambda name: f"wanted_{name}")):
        yield f"EXISTS (FROM {view} WHERE {same})"
