"""Erasing from the history tables, whose coarse buckets a range of time will often cut."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from lifecycle_pipeline.actions.load_views.cascade import finer_than
from lifecycle_pipeline.actions.load_views.unloading import read_as
from lifecycle_pipeline.actions.querying.key_filter import KeyFilter
from lifecycle_pipeline.model.calendar import Calendar
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.layout import ROWS, Table
from lifecycle_pipeline.rollup.summaries import combine, with_results
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.database import LIVE, Database, between, table_sql


@dataclass(frozen=True)
class _CutBucket:
    start: int
    end: int
    finer: Table


def check_erasable(database: Database, key_filter: KeyFilter | None, start: int, end: int) -> list[str]:
    """Refuses a range that cuts a bucket which no finer scope can mend. Returns what the user should know."""
    notes = []
    for view, scopes in database.dataset.histories.items():
        if _lacks_keys(tables := list(scopes.values()), key_filter):
            notes.append(f"history_{view} does not have the filter's keys, so its totals keep the erased rows' share.")
        else:
            for table in tables:
                _cut_buckets(database, table, tables, key_filter, start, end)
    return notes


def erase_from_histories(commit: Commit, key_filter: KeyFilter | None, start: int, end: int) -> None:
    """Removes every version of the rows. A bucket that the range cuts is computed again from a finer scope."""
    database, time = commit.database, commit.dataset.time
    for scopes in commit.dataset.histories.values():
        if _lacks_keys(tables := list(scopes.values()), key_filter):
            continue
        cut = {table: _cut_buckets(database, table, tables, key_filter, start, end) for table in tables}
        for table in tables:
            overlapping = between(time, Calendar(table.grain, table.layout.zone).start(start), end)
            with _matching(database, table, overlapping, key_filter) as rows:
                database.connection.execute(f"DELETE FROM {table_sql(table)} WHERE {rows}")
            commit.touch(table)
            for bucket in cut[table]:
                rest = combine(
                    list(read_as(database, bucket.finer, bucket.start, bucket.end, table, key_filter)), table.layout
                )
                commit.insert(table, with_results(rest, table.layout))


def _lacks_keys(tables: list[Table], key_filter: KeyFilter | None) -> bool:
    return key_filter is not None and not set(key_filter.keys) <= set(tables[0].layout.keys)


def _matching(database: Database, table: Table, rows: str, key_filter: KeyFilter | None) -> AbstractContextManager[str]:
    return key_filter.in_table(database, table, rows) if key_filter else nullcontext(rows)


def _cut_buckets(
    database: Database, table: Table, tables: list[Table], key_filter: KeyFilter | None, start: int, end: int
) -> list[_CutBucket]:
    def count(source: Table, first: int, last: int) -> int:
        with _matching(database, source, f"{LIVE} AND {between(table.layout.time, first, last)}", key_filter) as rows:
            return int(database.row(f"SELECT coalesce(sum({ROWS}), 0) FROM {table_sql(source)} WHERE {rows}")[0])

    calendar, cut = Calendar(table.grain, table.layout.zone), []
    for first, last in {(calendar.start(at), calendar.end(at)) for at in (start, end) if calendar.start(at) != at}:
        if not (held := count(table, first, last)):
            continue
        finer = next((each for each in finer_than(table, tables) if count(each, first, last) == held), None)
        if finer is None:
            edges = {"--from": (start, calendar.start(start)), "--to": (end, calendar.ceiling(end))}
            nearest = (f"{flag} {to_text(to)}" for flag, (at, to) in edges.items() if EARLIEST < at < LATEST)
            raise InputError(
                f"The range cuts the {table.grain.unit} from {to_text(first)} in {table.name}.",
                f"The nearest that does not is {' '.join(nearest)}.",
            )
        cut.append(_CutBucket(first, last, finer))
    return cut
