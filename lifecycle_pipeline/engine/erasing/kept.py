"""Erasing from kept rows, in the store and where they were exported to."""

import json
from collections import Counter
from collections.abc import Callable

import polars as pl

from lifecycle_pipeline.engine.erasing.selection import Selection
from lifecycle_pipeline.engine.keeping.exports import read_export, write_export
from lifecycle_pipeline.model.dtypes import with_all_columns
from lifecycle_pipeline.model.keep_raw import kept_name
from lifecycle_pipeline.model.raw_rows import RawRows
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.exports import Export
from lifecycle_pipeline.store.catalog.kept_files import KeptFile
from lifecycle_pipeline.store.catalog.segments import Segment, SegmentFile
from lifecycle_pipeline.store.commit import Commit
from lifecycle_pipeline.store.kept_rows import check_not_held, held_error, read_kept, write_kept
from lifecycle_pipeline.store.segments.rewrite import all_rows

# It gets the rows that go, so that rejected rows with their values can be found.
NoteValues = Callable[[pl.DataFrame], None]
_WHAT, _INSTEAD = "This would erase", "Choose a filter or a range without them."


class KeptErasure:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._store, self._dataset = selection, selection.snapshot.store, selection.dataset
        self.places: Counter[str] = Counter()
        self.unreached: list[str] = []
        # Each with the file that takes its place, once that is written.
        self._files: dict[KeptFile, SegmentFile | None] = {}
        self._exports: dict[Export, Export | None] = {}

    def _chosen(self, rows: pl.DataFrame) -> pl.Series:
        selection, time = self._selection, self._dataset.time
        typed = with_all_columns(rows, [time, *selection.keys])
        chosen = selection.raw_rows.among(RawRows(typed.lazy(), selection.start, selection.end, {}), time)
        return typed.with_columns(chosen.fill_null(False).alias("_chosen"))["_chosen"]

    def check_segments(self, segments: list[Segment]) -> None:
        """Of collected, and the undo files."""
        pieces = (all_rows(self._dataset, each).collect() for each in segments)
        check_not_held(self._dataset, (rows.filter(self._chosen(rows)) for rows in pieces), _WHAT, _INSTEAD)

    def survey_files(self, note_values: NoteValues) -> None:
        dataset, selection = self._dataset, self._selection
        for file in selection.snapshot.kept_files:
            if file.segment.earliest >= selection.end or file.segment.latest < selection.start:
                continue
            if (going := (rows := read_kept(dataset, file)).filter(self._chosen(rows))).height:
                if file.keeping.name in dataset.definition.holds:
                    raise held_error(dataset, file.keeping.name, _WHAT, _INSTEAD)
                check_not_held(dataset, [going], _WHAT, _INSTEAD)
                note_values(going)
                self.places[kept_name(file.keeping.name)] += going.height
                self._files[file] = None

    def survey_exports(self, note_values: NoteValues) -> None:
        missed, silent = Counter[tuple[str, str]](), dict[str, str]()
        for each in catalog.exports.counting(self._store, self._dataset, self._selection.start, self._selection.end):
            why = silent.get(each.target) if each.home == str(self._store.home) else f"the store at {each.home} wrote"
            try:
                if not why and (going := (rows := read_export(each)).filter(self._chosen(rows))).height:
                    check_not_held(self._dataset, [going], _WHAT, _INSTEAD)
                    note_values(with_all_columns(going, self._selection.keys))
                    self.places[f"the export to {each.target}"] += going.height
                    self._exports[each] = None
            except FileNotFoundError:
                why = "are no longer there"
            except pl.exceptions.PolarsError:
                why = "cannot be read as they were written"
            except OSError as error:
                # Each further try could take as long.
                why = silent[each.target] = f"cannot be read ({error.strerror or error})"
            if why:
                missed[each.target, why] += 1
        self.unreached += (
            f"the exported files in {target} that {why}: {counted(count, 'file')}"
            for (target, why), count in missed.items()
        )

    def write_the_rest(self) -> None:
        """Before the commit."""
        store, dataset = self._store, self._dataset
        for file in self._files:
            staying = (rows := read_kept(dataset, file)).filter(~self._chosen(rows))
            self._files[file] = write_kept(store, dataset, staying) if staying.height else None
        for each in self._exports:
            if (staying := (rows := read_export(each)).filter(~self._chosen(rows))).height:
                names = json.loads(each.columns)
                self._exports[each] = write_export(store, dataset, each.name, each.target, staying, names)

    def record(self, commit: Commit) -> None:
        """The new files belong to the commits that the old ones did, so `undo` still finds them."""
        catalog.kept_files.remove(commit.ledger, self._files)
        for file, rest in self._files.items():
            if rest:
                catalog.kept_files.add(commit.ledger, self._dataset, file.keeping, rest)
        for export, other in self._exports.items():
            catalog.exports.set_commit(commit.ledger, export, None)
            if other:
                catalog.exports.set_commit(commit.ledger, other, export.commit_id)
