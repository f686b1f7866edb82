"""One batch on its way from a reader to an intake."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.model.dtypes import instants, time_span
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.instants import EARLIEST, to_text
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted, listed_causes
from lifecycle_pipeline.reading.cells import shown
from lifecycle_pipeline.reading.chunk import Reader, RejectKind
from lifecycle_pipeline.reading.conversion import Conversion
from lifecycle_pipeline.reading.formats import decoding
from lifecycle_pipeline.reading.limits import TOO_DEEP
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.store.intake import Entry

if TYPE_CHECKING:
    from lifecycle_pipeline.engine.deriving import Derivation

_REJECTED_ROWS_PER_FILE = 100_000


class ReadAgain(Exception):
    """The batches that wait must be committed first, or the store has changed since the rows were judged."""


class RepeatError(Exception):
    """The rows show that the batch's earlier receipt still holds."""


class BatchFilter:
    """Sees a batch's typed rows on their way in, and may take some out with `Typed.skipping` or `Typed.rejecting`.

    Rows that it takes out count as skipped or rejected, and never towards `max_rejected`.
    """

    # Whether the next batch may be read before this one is committed.
    can_wait = True
    # Rows that it took out to replace stored records.
    replacing = 0

    def start(self, conversion: Conversion) -> None:
        """Before the first rows."""

    def sift(self, typed: Typed) -> Typed:
        return typed

    def finish(self) -> None:
        """After the last rows. It may refuse the batch."""

    def wait(self, frames: tuple[pl.DataFrame, ...]) -> None:
        """The batch will share its commit with those that are read next."""

    def check(self) -> None:
        """Inside the transaction, before the batch is accepted."""

    def commit(self, batch: int) -> None:
        """Inside the transaction that accepts the batch."""


@dataclass
class Batch:
    """Reading `frames` fills in the counts."""

    dataset: Dataset
    source: str
    content_hash: str
    reader: Reader
    tolerant: bool = False
    derivation: "Derivation | None" = None
    filters: list[BatchFilter] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    delete_cutoff: int = EARLIEST
    was_judged: bool = False
    modified: int | None = None
    # The earlier receipt for the same content, which no longer holds.
    lapsing: int | None = None
    # Lets go of what the filters have read, before the batch is committed.
    after_reading: Callable[[], object] = lambda: None

    rows: int = 0
    skipped: int = 0
    left_out: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    rejected_files: dict[str, int] = field(default_factory=dict)
    _unreadable: int = 0
    _to_be_deleted: int = 0
    _is_too_deep: bool = False
    _examples: list[str] = field(default_factory=list)
    _ends: list[int] = field(default_factory=list)
    _fields: set[str] = field(default_factory=set)

    def frames(self, keep_rejected: Callable[[pl.DataFrame], dict[str, int]]) -> Iterator[pl.DataFrame]:
        derived_keys = self.derivation.keys_of if self.derivation else None
        conversion = Conversion(self.dataset, self.reader, tolerant=self.tolerant, derived_keys=derived_keys)
        rejected: list[pl.DataFrame] = []
        for each in self.filters:
            each.start(conversion)
        with decoding():
            for typed in conversion:
                typed = self._sifted(typed)
                if typed.rejected.height:
                    rejected.append(typed.rejected)
                    self.causes.update(dict(typed.rejected["cause"].value_counts().sort("cause").rows()))
                if sum(map(len, rejected)) > _REJECTED_ROWS_PER_FILE:
                    self.rejected_files |= keep_rejected(pl.concat(rejected).sort("line"))
                    rejected.clear()
                if typed.rows.height:
                    self.rows += typed.rows.height
                    self._fields.update(typed.rows.columns)
                    self._ends += time_span(typed.rows, self.dataset.time)
                    if self._ends[-2] < self.delete_cutoff:
                        self._to_be_deleted += typed.rows.select(
                            (instants(self.dataset.time) < self.delete_cutoff).sum()
                        ).item()
                    yield typed.rows
        self._judge()
        for each in self.filters:
            each.finish()
        self.after_reading()
        if rejected:
            self.rejected_files |= keep_rejected(pl.concat(rejected).sort("line"))
        if self._to_be_deleted:
            cycle = "the next cycle" if self.dataset.active else "the first cycle after activation"
            self.notes.append(
                f"Warning: {cycle} will DELETE {counted(self._to_be_deleted, 'row')} of these, "
                f"from before {to_text(self.delete_cutoff)}."
            )
        present = conversion.delivered | self.dataset.definition.expressions.keys()
        absent = [name for name in self.dataset.columns if name not in present]
        if absent and self.rows and self.reader.untyped and self.dataset.definition.layout == "horizontal":
            self.notes.append(f"It has no column for {shown(', '.join(absent), 200)}.")

    def _sifted(self, typed: Typed) -> Typed:
        if typed.rejected.height:
            unreadable = typed.rejected.filter(pl.col("kind").ne_missing(RejectKind.UNSUPPORTED_METRIC))
            self._is_too_deep |= RejectKind.TOO_DEEP in unreadable["kind"]
            self._unreadable += unreadable.height
            first = unreadable.sort("line").head(3 - len(self._examples))
            self._examples += [f"  line {line:,}: {reason}" for line, reason in first["line", "reason"].rows()]
        before = typed.rows.height + typed.rejected.height
        if self.derivation:
            typed = self.derivation.applied_to(typed)
            self.left_out += before - typed.rows.height - typed.rejected.height
        for each in self.filters:
            typed = each.sift(typed) if typed.rows.height else typed
        self.skipped += before - typed.rows.height - typed.rejected.height
        return typed

    def _judge(self) -> None:
        if not self.tolerant and self._is_too_deep:
            raise InputError(f"A line {TOO_DEEP}.", "Check that it holds rows.")
        total, options = self.rows + self.skipped + self.causes.total(), self.dataset.definition.input
        if options.are_too_many(self._unreadable, total) and not self.tolerant:
            problem = (
                f"{self._unreadable:,} of its {counted(total, 'row')} cannot be read, which is more than "
                f"input.max_rejected ({options.max_rejected * 100:g}%): {listed_causes(self.causes)}."
            )
            advice = "Correct the rows or the definition: where so many fail, the others may be misread too."
            raise InputError("\n".join([problem, *self._examples]), advice)

    def entry(self) -> Entry:
        earliest, latest = min(self._ends, default=None), max(self._ends, default=None)
        return Entry(
            self.source,
            self.content_hash,
            self.rows,
            earliest,
            latest,
            self.rejected_files,
            self.reader.header,
            self._fields,
            self.was_judged,
            self.modified,
        )

    def report(self, batch: int | None) -> Report:
        """Without a batch, it is that of a dry run."""
        replacing = sum(each.replacing for each in self.filters)
        return Report(
            self.source,
            batch,
            self.rows,
            self.causes.total(),
            skipped=self.skipped - replacing,
            replacing=replacing,
            left_out=self.left_out,
            causes=dict(self.causes),
            notes=tuple(self.notes),
            dry_run=batch is None,
        )
