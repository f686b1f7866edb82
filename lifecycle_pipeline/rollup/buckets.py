"""The bucket of every row, without a time-zone look-up per row."""

import polars as pl

from lifecycle_pipeline.model.calendar import Calendar, clock_changes, offset_at
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.model.periods import DAY, Grain


def bucket_starts(instant: pl.Expr, layout: Layout, earliest: int, latest: int) -> pl.Expr:
    """For instants that all lie between `earliest` and `latest`."""
    if not isinstance(layout.grain, Grain):
        return instant if layout.grain == "raw" else instant * 0
    calendar = Calendar(layout.grain, layout.zone)
    if layout.grain.length <= DAY:
        return _by_arithmetic(instant, calendar, earliest, latest)
    edges = set(calendar.starts(earliest, latest))
    if layout.grain.unit == "week" and not layout.whole_weeks:
        edges |= set(Calendar(Grain(1, "month"), layout.zone).starts(earliest, latest))
    return _look_up(_piece(instant, sorted(edges)), sorted(edges))


def bucket_of(instant: int, layout: Layout) -> int:
    return int(pl.DataFrame({"at": [instant]}).select(bucket_starts(pl.col("at"), layout, instant, instant)).item())


def bucket_edges(layout: Layout, earliest: int, latest: int) -> pl.Series:
    """The starts of the buckets that hold these instants, and of all between them."""
    assert isinstance(layout.grain, Grain)
    # A bucket that is shorter than half of the grain, and than half a day, ends or starts at a clock change.
    evenly = pl.int_range(earliest, latest, min(layout.grain.length, DAY) // 2, eager=True)
    changes = [each + side for each in clock_changes(layout.zone, earliest, latest) for side in (-1, 0)]
    probes = evenly.append(pl.Series([*changes, latest])).to_frame("at")
    return probes.select(bucket_starts(pl.col("at"), layout, earliest, latest).unique().sort()).to_series()


def _by_arithmetic(instant: pl.Expr, calendar: Calendar, earliest: int, latest: int) -> pl.Expr:
    """Between clock changes buckets are evenly spaced. Only the one that holds a change needs the calendar."""
    length, first = calendar.grain.length, calendar.start(earliest) - 1
    changes = clock_changes(calendar.zone, first, latest)
    if not changes:
        offset = offset_at(calendar.zone, earliest)
        return (instant + offset) // length * length - offset if offset else instant // length * length
    uneven: dict[int, int | None] = {first: None}
    for change in changes:
        uneven |= {change: calendar.start(change), calendar.end(change): None}
    edges = sorted(uneven)
    piece = _piece(instant, edges)
    offsets = _look_up(piece, [offset_at(calendar.zone, edge) for edge in edges])
    even = (instant + offsets) // length * length - offsets
    return _look_up(piece, [uneven[edge] for edge in edges]).fill_null(even)


def _piece(instant: pl.Expr, edges: list[int]) -> pl.Expr:
    ordered = pl.Series(edges, dtype=pl.Int64)
    return instant.map_batches(lambda part: ordered.search_sorted(part, "right") - 1, pl.UInt32, is_elementwise=True)


def _look_up(piece: pl.Expr, values: list[int] | list[int | None]) -> pl.Expr:
    return piece.map_batches(pl.Series(values, dtype=pl.Int64).gather, pl.Int64, is_elementwise=True)
