"""Judging the rows of a file or a frame against what is stored: each is new, a repeat, a correction, or in doubt."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
import polars as pl

from lifecycle_pipeline.actions.collecting.batch import BatchFilter, ReadAgain, RepeatError
from lifecycle_pipeline.actions.collecting.changes import Changes
from lifecycle_pipeline.actions.collecting.collected_matches import CollectedMatcher, Mask, Matches
from lifecycle_pipeline.actions.collecting.delivered import Delivered
from lifecycle_pipeline.actions.collecting.stored_rows import StoredRows
from lifecycle_pipeline.actions.collecting.summarised_matches import has_later_summary, within_summaries
from lifecycle_pipeline.actions.collecting.waiting_rows import WaitingRows
from lifecycle_pipeline.model.advice import Action, Advice
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.instants import EARLIEST, LATEST, to_text
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.reading.chunk import RejectKind
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.segments.files import BATCH

AGED = "it may repeat a row that has aged or been deleted"
_PLACE = "_place"
_MAYBE_OLDER = "a collected row with this time and these keys may be newer"


class Kind(Enum):
    EQUAL = "equal to collected ones"
    DIFFERING = "with the time and keys of collected ones, and other values"
    SUMMARISED = "within the times that a summary of their keys stands for"
    DELETED = "no newer than rows that a rule has deleted"


@dataclass
class _Suspects:
    counts: Counter[Kind] = field(default_factory=Counter)
    earliest: int = LATEST
    latest: int = EARLIEST
    example: str = ""
    batches: set[int] = field(default_factory=set)
    series: list[pl.DataFrame] = field(default_factory=list)  # while all are of one instant


@dataclass
class OverlapFilter(BatchFilter):
    stored: StoredRows
    changes: Changes
    waiting: WaitingRows
    columns: Columns
    choice: Overlap
    notes: list[str]
    # The rows follow the start of their file, which was collected before.
    is_tail: bool = False
    # They are rows that this batch had rejected. Those that it accepted are no repeats of them.
    rest_of: int | None = None
    # This content was accepted before, with rows of these times. It is a repeat if a summary holds one of them.
    doubted: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self._store, self._dataset = self.stored.store, self.stored.dataset
        self._matcher, self._suspects = CollectedMatcher(self.stored, self.rest_of), _Suspects()
        self._rows, self._earliest, self._latest = 0, LATEST, EARLIEST
        self._has_given_way = False

    def sift(self, typed: Typed) -> Typed:
        new, (earliest, latest) = (
            Delivered.of(self.stored, typed, self.columns),
            time_span(typed.rows, self._dataset.time),
        )
        self._rows, self._earliest, self._latest = (
            self._rows + typed.rows.height,
            min(self._earliest, earliest),
            max(self._latest, latest),
        )
        if self.waiting.may_meet(new, earliest, latest):
            raise ReadAgain
        if not self.stored.may_overlap(earliest, latest):
            return typed
        equal, differing = self._matcher.match(new)
        kinds = {Kind.EQUAL: equal.mask(typed.rows.height), Kind.DIFFERING: differing.mask(typed.rows.height)}
        kinds |= self._aged(new, ~(kinds[Kind.EQUAL] | kinds[Kind.DIFFERING]))
        if self.choice == "keep" or not any(map(np.any, kinds.values())):
            return typed
        return self._settled(typed, new, kinds, equal, differing)

    def _aged(self, new: Delivered, is_open: Mask) -> dict[Kind, Mask]:
        store, dataset = self._store, self._dataset
        times = new.rows.select(instants(dataset.time)).to_series().to_numpy()
        if self.rest_of:
            others = catalog.batches.other_spans(store, dataset, self.rest_of, times.min().item(), times.max().item())
            is_open &= np.logical_or.reduce([(times >= first) & (times <= last) for first, last in others])
        deleted = is_open & (times < catalog.deletions.until(store, dataset, ["rule"]))
        summarised = within_summaries(self.stored, new, is_open & ~deleted)
        if self.doubted and (summarised & (times >= self.doubted[0]) & (times <= self.doubted[1])).any():
            raise RepeatError
        return {Kind.SUMMARISED: summarised, Kind.DELETED: deleted}

    def _settled(
        self, typed: Typed, new: Delivered, kinds: dict[Kind, Mask], equal: Matches, differing: Matches
    ) -> Typed:
        collected, aged = (Kind.EQUAL, Kind.DIFFERING), (Kind.SUMMARISED, Kind.DELETED)
        refused = {"refuse": collected + aged, "replace": aged}.get(self.choice, ())
        rejected = dict.fromkeys(aged if self.choice == "skip" or self.rest_of else (), AGED)
        self._has_given_way |= self.choice == "skip" and bool(equal.places or differing.places)
        unplaced: list[pl.DataFrame] = []
        if self.rest_of and self.choice == "replace":
            rejected[Kind.DIFFERING] = _MAYBE_OLDER
        elif self.choice == "replace":
            for stored in equal.stored:
                self.changes.note_equal(stored)
            for places, stored in zip(differing.places, differing.stored, strict=True):
                unplaced.append(self._replace(typed.only(pl.Series(places)), new.rows[places], stored))
        typed = replace(typed, rejected=pl.concat([typed.rejected, *unplaced])) if unplaced else typed
        self._note(
            typed, new, {kind: kinds[kind] for kind in refused if kind not in rejected}, equal.stored + differing.stored
        )
        if self._suspects.latest > self._earliest:
            # The batch will be refused, and is read on only for its counts.
            return typed.skipping(pl.repeat(True, typed.rows.height, eager=True))
        is_left = np.ones(typed.rows.height, bool)
        for kind, chosen in kinds.items():
            if chosen.any() and (kind in rejected or kind not in refused):
                rows, is_left = pl.Series(chosen[is_left]), is_left & ~chosen
                typed = (
                    typed.rejecting(rows, rejected[kind], kind=RejectKind.NOT_COMPARABLE)
                    if kind in rejected
                    else typed.skipping(rows)
                )
        return typed

    def _replace(self, typed: Typed, delivered: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """Returns the rejected rows. A field that a new row did not come with keeps its value."""
        merged = stored.drop(BATCH).with_columns(delivered.cast({pl.Categorical: pl.String}))
        typed = replace(typed, rows=merged.with_row_index(_PLACE))
        typed = self.changes.sparing_held(typed, stored)
        typed = self.stored.derivation.with_fields(typed) if self.stored.derivation else typed
        if typed.rows.height:
            self.changes.replace(typed.rows.drop(_PLACE), stored[typed.rows[_PLACE]])
        return typed.rejected

    def _note(self, typed: Typed, new: Delivered, kinds: dict[Kind, Mask], stored: list[pl.DataFrame]) -> None:
        suspects = self._suspects
        if not (chosen := np.flatnonzero(np.logical_or.reduce(list(kinds.values())))).size:
            return
        suspects.counts.update({kind: int(rows.sum()) for kind, rows in kinds.items()})
        earliest, latest = time_span(typed.rows[[self._dataset.time.id]][chosen], self._dataset.time)
        suspects.earliest, suspects.latest = min(suspects.earliest, earliest), max(suspects.latest, latest)
        if suspects.earliest == suspects.latest and new.keys:
            suspects.series.append(typed.rows[[key.id for key in new.keys]][chosen].cast({pl.Categorical: pl.String}))
        for rows in stored if Kind.EQUAL in kinds else ():
            suspects.batches.update(rows[BATCH].unique().sort().head(10))
        if not suspects.example:
            at = pl.Series(chosen[:1]) if typed.positions is None else typed.positions.gather(chosen[:1])
            suspects.example = (
                f"  line {typed.chunk.lines.gather(at)[0]:,}: {shown(typed.chunk.text(at)[0] or '', 200)}"
            )

    def finish(self) -> None:
        suspects = self._suspects
        if not (count := suspects.counts.total()):
            return
        if self._follows_on():
            instant = to_text(suspects.earliest)
            self.notes.append(
                f"It starts at the last stored time, {instant}, where {counted(count, 'row')} may repeat stored ones."
            )
            return
        batches = f"batch {', '.join(map(str, sorted(suspects.batches)[:10]))}" if suspects.batches else "stored rows"
        kinds = "; ".join(f"{rows:,} {kind.value}" for kind, rows in suspects.counts.items() if rows)
        raise InputError(
            f"It overlaps {batches}: {count:,} of its {counted(self._rows, 'row')}, from {to_text(suspects.earliest)} "
            f"to {to_text(suspects.latest)}, may be counted twice ({kinds}).\n{suspects.example}",
            self._choices(),
        )

    def _follows_on(self) -> bool:
        """Logs that follow each other share their last instant, and there even equal lines are real."""
        suspects, instant = self._suspects, self._earliest
        if self._dataset.definition.input.rows != "events" or self.choice != "refuse" or suspects.latest != instant:
            return False
        if not (self.is_tail or self._latest > instant):
            return False
        if instant == self.stored.newest or not suspects.series:
            return instant == self.stored.newest
        series = pl.concat(suspects.series, how="diagonal").unique()
        return catalog.batches.one_ends_at(self._store, self._dataset, instant) and not (
            self.stored.has_later(instant, series) or has_later_summary(self.stored, instant, series)
        )

    def _choices(self) -> Advice:
        counts, span = (
            self._suspects.counts,
            {"start": to_text(self._suspects.earliest), "end": to_text(self._suspects.latest + 1)},
        )
        has_aged = bool(counts[Kind.SUMMARISED] or counts[Kind.DELETED])
        advice: list[str | Action] = ["Choose ", Action(overlap="skip"), " to take only the new rows, "]
        if not has_aged:
            advice += [Action(overlap="replace"), " if they correct the stored ones, "]
        advice += ["or ", Action(overlap="keep"), " if all are new. input.overlap makes that choice for good."]
        if has_aged:
            advice += [
                " To replace rows that have aged, first remove them with ",
                Action("erase", dataset=self._dataset.name, **span),
                ".",
            ]
        if counts[Kind.DIFFERING]:
            advice.append(" If several rows may share a time and keys, as in a log, set input.rows to events.")
        return tuple(advice)

    def commit(self, batch: int) -> None:
        if self._has_given_way:
            catalog.batches.mark_overruled(self._store, batch)

    def wait(self, frames: tuple[pl.DataFrame, ...]) -> None:
        self.waiting.add([Delivered(self._dataset, rows) for rows in frames], self._earliest, self._latest)
