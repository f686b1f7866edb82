"""Which accepted rows a history table holds. `retract` and `verify` go by this, and never guess it from the rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from lifecycle_pipeline.model.batch_ranges import (
    ALL_ROWS,
    NO_ROWS,
    BatchTimeRange,
    Ranges,
    covering,
    intersect,
    subtract,
)
from lifecycle_pipeline.model.instants import EARLIEST

_MOST_FILTERS = 100


@dataclass(frozen=True)
class ViewFilter:
    """A view's `where` as one run had it. `fields` are the ids of what it names, which outlast a renaming."""

    where: str
    parameters: Mapping[str, str]
    fields: Mapping[str, str]


class Stale(NamedTuple):
    """The times of rows that were corrected after they had been loaded."""

    start: int
    end: int
    # No row from this time on had left collected then, and all stay on disk until the next run.
    on_disk_from: int


@dataclass(frozen=True)
class HistoryState:
    created: int  # the commit that made the table
    # The rows that it has yet to load. None until a table that was added to an aged dataset has taken the tiers.
    pending: Ranges | None
    # Earlier buckets are left out, as some of their rows never reached the table, or `keep` has removed them.
    whole_from: int = EARLIEST
    filter: ViewFilter | None = None
    # Oldest first: each filter that was given up, after the rows that were still pending then.
    earlier_filters: tuple[tuple[Ranges, ViewFilter | None], ...] = ()
    # By a key's id, the rows that may have been loaded without it.
    lost_keys: Mapping[str, BatchTimeRange] = field(default_factory=dict)
    # The rows in which the table may rightly differ from the tiers, as after an erasure that only one could follow.
    uncertain: BatchTimeRange = NO_ROWS
    stale: Stale | None = None

    @property
    def first_pending_batch(self) -> int:
        return min(each.first_batch for each in self.pending) if self.pending else 0

    def loaded(self) -> Iterator[tuple[Ranges, ViewFilter | None]]:
        """The rows that it has been offered, with the filter that they had to pass."""
        left = ALL_ROWS
        for pending, view_filter in (*self.earlier_filters, (self.pending or ALL_ROWS, self.filter)):
            if ranges := subtract(left, *pending):
                yield ranges, view_filter
            left = intersect(left, *pending)

    def filtering_by(self, view_filter: ViewFilter | None) -> Self:
        """Before a run loads its rows."""
        if view_filter == self.filter or self.pending is None or self.pending == ALL_ROWS:
            return replace(self, filter=view_filter)
        state = replace(self, filter=view_filter, earlier_filters=(*self.earlier_filters, (self.pending, self.filter)))
        if len(state.earlier_filters) <= _MOST_FILTERS:
            return state
        oldest = subtract(ALL_ROWS, *state.earlier_filters[0][0])
        return replace(state.doubting(*oldest), earlier_filters=state.earlier_filters[1:])

    def doubting(self, *ranges: BatchTimeRange) -> Self:
        return replace(self, uncertain=covering(self.uncertain, *ranges))

    def with_stale(self, stale: Stale | None) -> Self:
        both = [each for each in (self.stale, stale) if each]
        starts, ends, on_disk = zip(*both, strict=True) if both else ((), (), ())
        return replace(self, stale=Stale(min(starts), max(ends), max(on_disk)) if both else None)

    def losing(self, keys: Mapping[str, BatchTimeRange]) -> Self:
        lost = {key: covering(rows, self.lost_keys.get(key, NO_ROWS)) for key, rows in keys.items()}
        return replace(self, lost_keys={**self.lost_keys, **lost})

    def rebuilt_from(self, start: int) -> Self:
        """Its buckets from then on have been computed afresh, with its present filter."""
        afresh = BatchTimeRange(start=start)
        earlier = tuple(((*subtract(pending, afresh), afresh), each) for pending, each in self.earlier_filters)
        return replace(
            self,
            whole_from=min(self.whole_from, start),
            earlier_filters=earlier if start > EARLIEST else (),
            lost_keys={key: rows._replace(end=min(rows.end, start)) for key, rows in self.lost_keys.items()},
            uncertain=self.uncertain._replace(end=min(self.uncertain.end, start)),
        )
