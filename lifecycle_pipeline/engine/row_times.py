"""When a dataset's rows lie. One stray row stretches its segment's span, so the times themselves are read."""

from dataclasses import dataclass, field
from typing import cast

import polars as pl

from lifecycle_pipeline.model.dtypes import instants
from lifecycle_pipeline.model.instants import EARLIEST
from lifecycle_pipeline.model.periods import DAY
from lifecycle_pipeline.store.catalog.segments import Segment
from lifecycle_pipeline.store.maintenance.table_packing import bucket_sizes
from lifecycle_pipeline.store.segments.files import read_segment
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.rows import Rows

# A row may be this far ahead of our clock and still be of the present, as local times that were read as UTC are.
AHEAD = DAY
_RECENT = 7 * DAY
_LONGEST_PAUSE = 35 * DAY
_MOST_READ = 4


@dataclass(frozen=True)
class RowTimes:
    """Where many segments reach across a time, a few of them stand for all."""

    snapshot: Snapshot
    _read: dict[Segment, pl.Series] = field(default_factory=dict)

    def newest(self, until: int) -> int | None:
        """Up to that time, in any tier. For a summary, the start of its bucket."""
        found = [self._last(until)]
        for child in self.snapshot.dataset.children:
            held = self.snapshot.holding(child)
            if held.latest is not None and held.latest > until:
                with self.snapshot.database() as database:
                    held = database.count(child, Rows(end=until + 1))
            found.append(held.latest)
        return max((time for time in found if time is not None), default=None)

    def rows_per_day(self, until: int) -> float:
        """In the newest week of rows up to that time. 0 if they are too few to tell."""
        if (last := self._last(until)) is not None:
            start = self._last(last - _RECENT)
            if start is None or start < last - _LONGEST_PAUSE:
                start = self._first_after(last - _RECENT)
            if start < last:
                return (self._count(last) - self._count(start)) * DAY / (last - start)
        return self._summarised_per_day(until)

    def _summarised_per_day(self, until: int) -> float:
        for child in self.snapshot.dataset.children:
            if self.snapshot.holding(child).overlaps(EARLIEST, until):
                with self.snapshot.database() as database:
                    last = database.count(child, Rows(end=until)).latest or EARLIEST
                    buckets = bucket_sizes(database, child, Rows(last - max(_RECENT, 6 * child.grain.length), last + 1))
                first = cast(int, buckets["start"].min())
                return float(buckets["raw_rows"].sum()) * DAY / (last - first + child.grain.length)
        return 0

    def _last(self, until: int) -> int | None:
        whole = [each.latest for each in self.snapshot.segments if each.latest <= until]
        cut = [cast(int, times.filter(times <= until).max()) for times in self._sample_across(until)]
        return max([*whole, *cut], default=None)

    def _first_after(self, instant: int) -> int:
        whole = [each.live_from for each in self.snapshot.segments if each.live_from > instant]
        cut = [cast(int, times.filter(times > instant).min()) for times in self._sample_across(instant)]
        return min([*whole, *cut])

    def _count(self, until: int) -> float:
        rows = float(sum(each.live_rows for each in self.snapshot.segments if each.latest <= until))
        if sample := self._sample_across(until):
            share = sum(int((times <= until).sum()) for times in sample) / sum(map(len, sample))
            rows += share * sum(each.live_rows for each in self._across(until))
        return rows

    def _across(self, instant: int) -> list[Segment]:
        return [each for each in self.snapshot.segments if each.live_from <= instant < each.latest]

    def _sample_across(self, instant: int) -> list[pl.Series]:
        across, time = self._across(instant), self.snapshot.dataset.time
        chosen = across[:: -(len(across) // _MOST_READ + 1)]
        for segment in (each for each in chosen if each not in self._read):
            self._read[segment] = read_segment(segment, time, []).frame.select(instants(time)).collect().to_series()
        return [self._read[each] for each in chosen]
