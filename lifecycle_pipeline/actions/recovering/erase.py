"""Removing rows for good, from every place where the store keeps them."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from io import BytesIO

import polars as pl

from lifecycle_pipeline.actions.collecting.aged_records import forget_aged
from lifecycle_pipeline.actions.collecting.upkeep import keep_up_locked
from lifecycle_pipeline.actions.confirmation import confirm
from lifecycle_pipeline.actions.crash_recovery import working_on
from lifecycle_pipeline.actions.defining.leftovers import sweep
from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.actions.querying.republish import published_copies
from lifecycle_pipeline.actions.recovering.cycle_history import undoable_moves
from lifecycle_pipeline.actions.recovering.erase_histories import check_erasable, erase_from_histories
from lifecycle_pipeline.actions.recovering.erase_rejected import RejectedMatcher
from lifecycle_pipeline.actions.recovering.erase_selection import Selection
from lifecycle_pipeline.actions.recovering.rewriting import rewriting
from lifecycle_pipeline.actions.recovering.scrub import scrub
from lifecycle_pipeline.actions.tables import conform_now
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.dtypes import dtype_of, instants
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, parse_range, to_text
from lifecycle_pipeline.model.layout import ROWS
from lifecycle_pipeline.model.periods import Grain
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset, shown_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store.catalog import archives_of
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.database import LIVE, Database, open_for_reading, table_sql
from lifecycle_pipeline.store.files import sync_folder, unique_name, write_synced
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.ledger import Segment, inventory, segment_folder, segments_where
from lifecycle_pipeline.store.log import log
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.rejected import read_rejected, rejected_folder
from lifecycle_pipeline.store.removal import without
from lifecycle_pipeline.store.row_marks import forgetting_marks
from lifecycle_pipeline.store.segments import read_segment

_REASON = "erased"
_COUNT = "INSERT INTO deletions (dataset, commit_id, reason, rows) VALUES (?, ?, ?, ?)"


@dataclass(frozen=True)
class Erased:
    rows: int  # accepted rows that now count as deleted
    places: dict[str, int]  # the stored rows that each place gives up
    unreached: tuple[str, ...]

    def plan(self, dataset: str) -> str:
        places = [f"    {place}: {counted(rows, 'row')}" for place, rows in self.places.items()]
        return self._told(f"Erase {counted(self.rows, 'accepted row')} from '{dataset}', for good.", *places)

    def __str__(self) -> str:
        return self._told(f"Erased {counted(self.rows, 'accepted row')}, for good.")

    def _told(self, *lines: str) -> str:
        beyond = ["Out of its reach:", *(f"    {each}" for each in self.unreached)] if self.unreached else []
        return "\n".join([*lines, *beyond])


def erase(
    store: Store,
    dataset: str,
    *,
    where: str | None = None,
    start: datetime | date | str | None = None,
    end: datetime | date | str | None = None,
    yes: bool = False,
) -> Erased:
    """Removes the rows that pass `where` (SQL over keys) from `start` up to `end`. They count as deleted."""
    if where is None and start is None and end is None:
        raise InputError("Nothing says which rows to erase.", "Give --where, --from or --to.")
    # An archiving that was killed has left a hidden copy of the rows.
    sweep(store)
    with working_on(store, dataset, "an erasure") as resolved:
        key_filter = None if where is None else KeyFilter(resolved, where)
        erasure = _Erasure(store, Selection(resolved, *_range(resolved, start, end), key_filter), where or "")
        conform_now(store, dataset)
        keep_up_locked(store, resolved)
        erased = erasure.survey()
        confirm(store, erased.plan(dataset), yes)
        erasure.carry_out()
        # The filter holds the very text that is to be forgotten, so it is not logged.
        log(store, resolved.id, f"Erased {counted(erased.rows, 'row')}.")
        if problems := scrub(store, resolved):
            changed = "The rows are erased from the store, but not from that copy."
            raise RefusedError("\n".join(problems), "Remove the cause, then erase again.", changed=changed)
    return erased


def _range(dataset: Dataset, start: date | str | None, end: date | str | None) -> tuple[int, int]:
    first, last = parse_range(start, end, dataset.definition.timezone)
    if dataset.time.type != "date":
        return first, last
    days = Calendar(Grain(1, "day"), "UTC")
    return days.ceiling(first), days.ceiling(last)


class _Erasure:
    def __init__(self, store: Store, selection: Selection, where: str) -> None:
        self._store = store
        self._selection = selection
        self._dataset = selection.dataset
        self._where = where
        self._keys = pl.DataFrame(schema={key.id: dtype_of(key) for key in selection.keys})
        self._places: Counter[str] = Counter()
        self._rows = 0
        self._segments: list[Segment] = []
        self._rejected: dict[str, pl.Series] = {}

    def survey(self) -> Erased:
        selection = self._selection
        with open_for_reading(self._store, self._dataset) as database:
            selection.check_edges(database)
            notes = check_erasable(database, selection.key_filter, selection.start, selection.end)
            self._survey_tables(database)
        self._survey_segments()
        self._survey_rejected()
        return Erased(self._rows, dict(sorted((+self._places).items())), (*notes, *self._unreached()))

    def _note_keys(self, combinations: pl.DataFrame) -> None:
        self._keys = pl.concat([self._keys, combinations.cast(self._keys.schema)]).unique()

    def _survey_tables(self, database: Database) -> None:
        for table in self._selection.tables:
            with self._selection.in_table(database, table) as chosen:
                found = f"FROM {table_sql(table)} WHERE {chosen}"
                live, raw_rows, versions = database.row(
                    f"SELECT count(*) FILTER ({LIVE}), coalesce(sum({ROWS}) FILTER ({LIVE}), 0), count(*) {found}"
                )
                if self._keys.width:
                    self._note_keys(database.frame(f"SELECT DISTINCT {', '.join(self._keys.columns)} {found}"))
            self._places.update({shown_name(table): live, "undo files": versions - live})
            self._rows += raw_rows if table in self._dataset.children else 0

    def _survey_segments(self) -> None:
        store, dataset, selection = self._store, self._dataset, self._selection
        segments = segments_where(store, dataset, "earliest < ? AND latest >= ?", selection.end, selection.start)
        for segment, found in zip(segments, in_parallel(self._found_in, segments), strict=True):
            if found.height:
                self._segments.append(segment)
                if self._keys.width:
                    self._note_keys(found.select(self._keys.columns).unique())
                live = found.select((instants(dataset.time) >= segment.live_from).sum()).item()
                self._places.update({COLLECTED: live, "undo files": found.height - live})
                self._rows += live

    def _found_in(self, segment: Segment) -> pl.DataFrame:
        """The times and the filter's keys of the chosen rows, live or not."""
        time, selection, folder = self._dataset.time, self._selection, segment_folder(self._store, self._dataset)
        read = partial(
            read_segment, folder, segment, time, selection.keys, selection.start, selection.end, retired_too=True
        )
        rows = selection.key_filter.narrowed(segment, read) if selection.key_filter else read()
        return pl.DataFrame() if rows is None else rows.plain([time, *selection.keys]).collect()

    def _unwanted(self) -> pl.Expr:
        if not self._keys.width:
            return self._selection.in_range
        keys, erased = pl.col(self._keys.columns), self._keys.to_series()
        if self._keys.width > 1:
            keys, erased = pl.struct(keys), self._keys.to_struct()
        return self._selection.in_range & keys.is_in(erased.implode(), nulls_equal=True)

    def _survey_rejected(self) -> None:
        matcher = RejectedMatcher(self._selection, self._where, self._keys)
        for file, earliest, latest in self._store.rows(
            "SELECT file, earliest, latest FROM rejected_files JOIN batches ON batches.id = batch "
            "WHERE rejected_files.dataset = ?",
            self._dataset.id,
        ):
            if (chosen := matcher.chosen(read_rejected(self._store, self._dataset, file), earliest, latest)).any():
                self._rejected[file] = chosen
                self._places["rejected"] += int(chosen.sum())

    def _unreached(self) -> list[str]:
        store, dataset, selection = self._store, self._dataset, self._selection
        held = inventory(store, dataset)
        keyless = [
            f"{table.name} does not keep that key, so its totals stay as they are"
            for table in dataset.children
            if table not in selection.tables and held[table.name].overlaps(EARLIEST, selection.end)
        ]
        keyless += [
            f"summaries before {to_text(until)} were made without '{key.name}', so their totals stay as they are"
            for key, until in selection.lost_keys(store).items()
            if selection.start < until
        ]
        backups = store.rows("SELECT path, at FROM backups ORDER BY at")
        dagster = store.home / "dagster"
        return [
            *keyless,
            *(f"the archive '{name}', which needs an erase of its own" for name in archives_of(store, dataset.name)),
            *(f"the backup at {path}, of {to_text(at)}" for path, at in backups),
            *(f"the copy once published to {target}" for target in published_copies(store, dataset)[1]),
            *[f"the sample rows in {dagster}, which Dagster removes as soon as it runs"] * dagster.exists(),
        ]

    def carry_out(self) -> None:
        store, dataset, selection = self._store, self._dataset, self._selection
        unwanted = self._unwanted()
        removals = without(store, dataset, self._segments, lambda segment: unwanted)
        statements = [self._rewrite_rejected(file, chosen) for file, chosen in self._rejected.items()]
        with rewriting(store, dataset, "erase") as commit:
            erase_from_histories(commit, selection.key_filter, selection.start, selection.end)
            retired = self._delete_from_children(commit)
            for removal in removals:
                removal.record(commit)
                retired.update(removal.retired_rows_removed)
            commit.count_deleted(self._rows, _REASON)
            _recount(commit, retired)
            for statement in statements:
                commit.record(*statement)
            keys = self._keys if selection.keys else None
            commit.record(*forgetting_marks(dataset, selection.start, selection.end, keys))
            commit.record("INSERT OR REPLACE INTO unfinished_erasures VALUES (?, true)", dataset.id)
        forget_aged(store, dataset, selection.start, selection.end, keys)

    def _rewrite_rejected(self, file: str, chosen: pl.Series) -> tuple[str, *tuple[str | int, ...]]:
        staying = read_rejected(self._store, self._dataset, file).filter(~chosen)
        if staying.is_empty():
            return "DELETE FROM rejected_files WHERE file = ?", file
        path, buffer = rejected_folder(self._store, self._dataset) / unique_name(), BytesIO()
        staying.write_parquet(buffer)
        write_synced(path, buffer.getbuffer())
        sync_folder(path.parent)
        return "UPDATE rejected_files SET file = ?, rows = ? WHERE file = ?", path.name, staying.height, file

    def _delete_from_children(self, commit: Commit) -> Counter[int]:
        """Returns, for each move that can be undone, the erased rows that it retired less those that it wrote."""
        database, retired = commit.database, Counter[int]()
        for table in self._selection.children:
            with self._selection.in_table(database, table) as chosen:
                found = f"FROM {table_sql(table)} WHERE {chosen}"
                versions = database.connection.execute(f"SELECT _born, _died, sum({ROWS}) {found} GROUP BY ALL")
                for born, died, rows in versions.fetchall():
                    retired[born] -= rows
                    retired[died] += rows
                database.connection.execute(f"DELETE {found}")
            commit.touch(table)
        return Counter({move: retired[move] for move in undoable_moves(self._store, self._dataset)})


def _recount(commit: Commit, retired: Counter[int]) -> None:
    """Rows that an earlier commit deleted are counted with this one instead, since undoing it cannot return them."""
    for earlier, rows in retired.items():
        for commit_id, change in ((earlier, -rows), (commit.id, rows)) if rows else ():
            commit.record(_COUNT, commit.dataset.id, commit_id, _REASON, change)
