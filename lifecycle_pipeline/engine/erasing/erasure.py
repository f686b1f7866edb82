"""What an erasure takes from each place. Its plan and its commit come from this one survey."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import assert_never

import polars as pl

from lifecycle_pipeline.engine.deriving import Derivation
from lifecycle_pipeline.engine.erasing.histories import CutBucket, cut_buckets, mend
from lifecycle_pipeline.engine.erasing.kept import KeptErasure
from lifecycle_pipeline.engine.erasing.records import ErasedRecords
from lifecycle_pipeline.engine.erasing.rejected import RejectedMatcher
from lifecycle_pipeline.engine.erasing.selection import Selection
from lifecycle_pipeline.engine.publishing import published_copies
from lifecycle_pipeline.model.batch_ranges import BatchTimeRange
from lifecycle_pipeline.model.dtypes import dtype_of, instants, time_span
from lifecycle_pipeline.model.instants import EARLIEST, to_text
from lifecycle_pipeline.model.layout import Table
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.model.resolved import COLLECTED, is_history, shown_name
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.parallel import in_parallel
from lifecycle_pipeline.store.places import Place
from lifecycle_pipeline.store.rejected import read_rejected, remove_rejected
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.segments.rewrite import rewrite
from lifecycle_pipeline.store.session import Changing


class Erasure:
    def __init__(self, selection: Selection, where: str) -> None:
        self._selection, self._where, self._snapshot = selection, where, selection.snapshot
        self._store, self._dataset = selection.snapshot.store, selection.dataset
        self.rows = 0  # accepted rows that will count as deleted
        self.places: Counter[str] = Counter()
        self.unreached: list[str] = []
        self._values = pl.DataFrame(schema={key.id: dtype_of(key) for key in selection.keys})
        self._end = EARLIEST  # of the latest row or bucket that goes
        self._segments: list[Segment] = []
        self._deletions: list[Callable[[Commit], None]] = []
        self._kept = KeptErasure(selection)
        for place in Place:
            self._survey(place)
        self.places += self._kept.places
        self.unreached += (*self._derived_values(), *self._kept.unreached, *self._copies_elsewhere())

    def _survey(self, place: Place) -> None:
        match place:
            case Place.COLLECTED:
                self._survey_segments()
                self._kept.check_segments(self._segments)
            case Place.CHILDREN:
                self._selection.check_edges()
                for child in self._dataset.children:
                    self._survey_table(child, [])
                if (carried := self._dataset.carried) and self._selection.reaches(carried):
                    self._survey_table(carried, [])
            case Place.HISTORIES:
                for scopes in self._dataset.histories.values():
                    for table in scopes.values():
                        self._survey_table(table, list(scopes.values()))
            case Place.UNDO_FILES:
                pass  # retired rows lie in the same segments and tables
            case Place.KEPT:
                self._kept.survey_files(self._note_values)
            case Place.EXPORTED:
                self._kept.survey_exports(self._note_values)
            case Place.REJECTED:
                self._survey_rejected()
            case Place.PUBLISHED:
                copies = published_copies(self._store, self._dataset).items()
                self.unreached += (f"the copy once published to {target}" for target, is_own in copies if not is_own)
            case _:
                assert_never(place)

    def _note_values(self, found: pl.DataFrame) -> None:
        if self._values.width:
            self._values = pl.concat(
                [self._values, found.select(self._values.columns).cast(self._values.schema)]
            ).unique()

    def _survey_segments(self) -> None:
        time, rows, keys = self._dataset.time, self._selection.raw_rows, self._selection.keys

        def chosen(segment: Segment) -> pl.DataFrame:
            read = partial(read_segment, segment.whole, time, keys, rows.start, rows.end)
            raw = rows.where.narrowed(segment, read) if rows.where else read()
            return pl.DataFrame() if raw is None else raw.plain([time, *keys]).collect()

        segments = [
            each for each in self._snapshot.listed_segments if each.earliest < rows.end and each.latest >= rows.start
        ]
        for segment, found in zip(segments, in_parallel(chosen, segments), strict=True):
            if found.height:
                self._segments.append(segment)
                self._note_values(found)
                self._end = max(self._end, time_span(found, time)[1] + 1)
                live = found.select((instants(time) >= segment.live_from).sum()).item()
                self.places.update({COLLECTED: live, Place.UNDO_FILES.value: found.height - live})
                self.rows += live

    def _survey_table(self, table: Table, scopes: list[Table]) -> None:
        selection = self._selection
        if selection.blind_until(table) > selection.start:
            fields, name = ", ".join(f"'{key.name}'" for key in selection.keys), shown_name(table)
            self.unreached.append(
                f"summaries of {name} before {to_text(selection.blind_until(table))} may have been made without "
                f"{fields}, and the totals of those stay as they are"
                if selection.reaches(table)
                else f"{name} does not keep that key, so its totals stay as they are"
            )
        if not selection.reaches(table):
            selection.check_not_in_part(table)
            return
        cut, every_version = cut_buckets(selection, table, scopes) if scopes else [], selection.rows_of(table, "all")
        with self._snapshot.database() as database:
            live, versions = database.count(table, selection.rows_of(table)), database.count(table, every_version)
            if selection.keys:
                self._note_values(database.read(table, every_version, self._values.columns, distinct=True))
        self.places.update({shown_name(table): live.rows, Place.UNDO_FILES.value: versions.rows - live.rows})
        self.rows += 0 if scopes else live.raw_rows
        self._end = max(self._end, table.end_of(versions))
        self._deletions.append(partial(self._delete_from, table, live.raw_rows, cut))

    def _delete_from(self, table: Table, planned: int, cut: list[CutBucket], commit: Commit) -> None:
        commit.delete(table, self._selection.rows_of(table, "all"))
        if is_history(table.name):
            commit.count_loaded(table, -planned)
        for bucket in cut:
            mend(commit, table, bucket)

    def _survey_rejected(self) -> None:
        matcher = RejectedMatcher(self._selection, self._where, self._values)
        staying = 0
        for each in catalog.rejected_files.listed(self._store, self._dataset):
            if (
                chosen := matcher.chosen(
                    read_rejected(self._store, self._dataset, each.file), each.earliest, each.latest
                )
            ).any():
                self.places[Place.REJECTED.value] += int(chosen.sum())
                self._deletions.append(partial(self._delete_rejected, each.file, chosen))
            staying += int((~chosen).sum())
        derived = [key.name for key in self._selection.keys if key.name in self._dataset.definition.expressions]
        if derived and staying:
            self.unreached.append(
                f"up to {counted(staying, 'rejected row')}, as '{derived[0]}' was never computed for those: "
                "erase by a field that it is computed from"
            )

    def _delete_rejected(self, file: str, chosen: pl.Series, commit: Commit) -> None:
        remove_rejected(commit.ledger, self._dataset, file, chosen)

    def _derived_values(self) -> Iterator[str]:
        """A table without the filter's field may still show its text, in a field that was computed from it."""
        selection, dataset = self._selection, self._dataset
        blind = (
            table for table in dataset.tables if not selection.reaches(table) and self._snapshot.holding(table).rows
        )
        kept = {column for table in blind for column in table.layout.inputs}
        for column in (each for name in dataset.definition.expressions if (each := dataset.columns[name]) in kept):
            if column not in selection.keys and set(Derivation(dataset).inputs_of([column])) & set(selection.keys):
                yield f"the summaries' values of '{column.name}', which is computed from a field of the filter"

    def _copies_elsewhere(self) -> Iterator[str]:
        for name in catalog.archives.made_from(self._store, self._dataset.name):
            yield f"the archive '{name}', which needs an erase of its own"
        yield from (
            f"the backup at {path}, of {to_text(at)}" for path, at in catalog.backups.times(self._store).items()
        )

    def carry_out(self, session: Changing) -> None:
        selection, dataset, records = self._selection, self._dataset, ErasedRecords(self._selection)

        def staying(rows: pl.DataFrame, segment: Segment) -> pl.DataFrame:
            chosen = selection.raw_rows.among(RawRows(rows.lazy(), segment.earliest, segment.latest, {}), dataset.time)
            records.add(rows.filter(chosen), segment)
            return rows.filter(~chosen)

        rewritten = list(rewrite(self._store, dataset.name, [[segment] for segment in self._segments], staying))
        records.settle()
        self._kept.write_the_rest()
        with session.commit("erase", takes_rows_before=selection.end) as commit:
            for each in rewritten:
                commit.replace(each)
            for delete in self._deletions:
                delete(commit)
            self._kept.record(commit)
            commit.count_deleted(self.rows, "erased")
            self._doubt_histories(commit)
            records.forget(commit)
            catalog.erasures.add(commit.ledger, dataset, republish=True)

    def _doubt_histories(self, commit: Commit) -> None:
        """Where a history or a child could not follow, the two may differ from now on."""
        blind_until, last_batch = self._selection.blind_until, catalog.batches.last_id(self._store, self._dataset)
        of_children = max(map(blind_until, self._dataset.children), default=EARLIEST)
        for table in self._dataset.history_tables:
            if (end := min(self._end, max(of_children, blind_until(table)))) > self._selection.start:
                commit.histories[table.name] = commit.histories[table.name].doubting(
                    BatchTimeRange(last_batch=last_batch, end=end)
                )
