"""The query that the data page asks: the options in its address, and a choice for those that are left out."""

from dataclasses import dataclass

from lifecycle_pipeline.actions.querying.auto_grain import MOST_POINTS, auto_grain, finest_grain
from lifecycle_pipeline.engine.row_times import AHEAD, RowTimes
from lifecycle_pipeline.engine.sizing import sample_groups
from lifecycle_pipeline.model.calendar import Calendar, before
from lifecycle_pipeline.model.instants import EARLIEST, to_datetime, zone_named
from lifecycle_pipeline.model.periods import DAY, Age, Grain
from lifecycle_pipeline.model.query_times import query_range
from lifecycle_pipeline.model.resolved import COLLECTED
from lifecycle_pipeline.pages.visit import Visit
from lifecycle_pipeline.store.session import reading
from lifecycle_pipeline.store.snapshot import Snapshot

QUERY_OPTIONS = ("by", "keys", "from", "to", "where", "columns", "points", "order_by", "local_times")
GRAINS = [
    Grain.parse(each)
    for each in ("1 minute", "5 minutes", "15 minutes", "1 hour", "day", "week", "month", "quarter", "year")
]
FIRST_DAYS = 30
_MOST_BUCKETS = 200
_MOST_SERIES = 1000


@dataclass(frozen=True)
class Question:
    by: str
    keys: list[str] | None
    start: str | None
    end: str | None
    where: str | None
    columns: list[str] | None
    order_by: list[str]


@dataclass(frozen=True)
class Extent:
    """When the dataset's rows lie."""

    zone: str
    earliest: int
    newest: int  # leaving out rows in the future, unless all are
    latest: int

    @property
    def has_future_rows(self) -> bool:
        return self.latest > self.newest

    def last_days(self, count: int) -> tuple[str, str | None]:
        """Their start and their end, as options."""
        end = Calendar(Grain(1, "day"), self.zone).end(self.newest)
        first, last = (
            str(to_datetime(each).astimezone(zone_named(self.zone)).date())
            for each in (max(before(end, Age(count, "day"), self.zone), EARLIEST + DAY), end)
        )
        # Without an end, the page goes on to show rows that arrive later.
        return first, last if self.has_future_rows else None


def question_of(visit: Visit) -> tuple[Question, Extent | None]:
    """The extent is None if there are no rows."""
    given, dataset = visit.given, visit.dataset
    keys, start, end = keys_given(visit), given("from"), given("to")
    with reading(visit.store, dataset.name) as snapshot:
        extent = _extent(snapshot)
        if extent and not visit.options.keys() & QUERY_OPTIONS:
            start, end = extent.last_days(FIRST_DAYS)
        if keys is None and not given("by") and _has_many_series(snapshot):
            keys = []
        by = _grain(visit, snapshot, *query_range(start, end, visit.zone, visit.store.now()))
    columns, order_by = _names(visit, "columns") or None, _names(visit, "order_by")
    return Question(by, keys, start, end, given("where"), columns, order_by), extent


def keys_given(visit: Visit) -> list[str] | None:
    return _names(visit, "keys") if "keys" in visit.options else None


def _names(visit: Visit, option: str) -> list[str]:
    """The option may come several times, each with commas, unless that is one field's own name."""
    lists = ([text] if text in visit.dataset.columns else text.split(",") for text in visit.options.getlist(option))
    return [name if name in visit.dataset.columns else name.strip() for each in lists for name in each if name.strip()]


def _extent(snapshot: Snapshot) -> Extent | None:
    tiers = [snapshot.held[COLLECTED], *map(snapshot.holding, snapshot.dataset.children)]
    ends = [time for held in tiers for time in (held.earliest, held.latest) if time is not None]
    if not ends:
        return None
    newest = RowTimes(snapshot).newest(snapshot.store.now() + AHEAD)
    return Extent(snapshot.dataset.definition.timezone, min(ends), max(ends) if newest is None else newest, max(ends))


def _has_many_series(snapshot: Snapshot) -> bool:
    if not (layout := snapshot.dataset.layout("all")).keys:
        return False
    if sample_groups(snapshot.segments, layout).height > _MOST_SERIES:
        return True
    # Each has at least as many series as it has rows in a bucket.
    for child in snapshot.dataset.children:
        held = snapshot.holding(child)
        if held.rows > _MOST_SERIES * (((held.latest or 0) - (held.earliest or 0)) / child.grain.length + 1):
            return True
    return False


def _grain(visit: Visit, snapshot: Snapshot, start: int, end: int) -> str:
    """Chosen once, for the chart and the table."""
    by, points = visit.given("by"), visit.number("points", 1, MOST_POINTS)
    if by and by.lower() != "auto":
        return by
    if by or points:
        return str(auto_grain(snapshot, start, end, points))
    return str(finest_grain(snapshot, start, end, _MOST_BUCKETS, GRAINS) or GRAINS[-1])
