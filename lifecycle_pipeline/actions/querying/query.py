"""One question of the whole history, answered as the raw rows would have answered it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from lifecycle_pipeline.actions.querying.auto_grain import auto_grain
from lifecycle_pipeline.actions.querying.ordering import ordered
from lifecycle_pipeline.actions.querying.paging import rows_from
from lifecycle_pipeline.actions.querying.whole import whole
from lifecycle_pipeline.engine.local_times import labelled
from lifecycle_pipeline.engine.results import results_over
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.eras import Era, eras_of
from lifecycle_pipeline.model.errors import InputError, suggest
from lifecycle_pipeline.model.instants import EARLIEST, to_text
from lifecycle_pipeline.model.layout import GRAIN, ROWS, Column, Layout, Resolution, Result
from lifecycle_pipeline.model.periods import DAY, Grain
from lifecycle_pipeline.model.query_times import Time, query_range
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import pausing_lock_order, reading
from lifecycle_pipeline.store.snapshot import Snapshot
from lifecycle_pipeline.store.tables.row_filter import RowFilter, not_a_key

_MOST_ROWS = 10**15


@pausing_lock_order
def query_batches(
    store: Store,
    dataset: str,
    by: str,
    *,
    keys: Sequence[str] | str | None = None,
    start: Time = None,
    end: Time = None,
    where: str | None = None,
    columns: Sequence[str] | str | None = None,
    points: int | None = None,
    order_by: Sequence[str] | str | None = None,
    limit: int | None = None,
    local_times: bool = False,
) -> Iterator[pl.DataFrame]:
    """All tiers merged at the grain `by`, or 'all' for one total, or 'raw' for the finest that is left.

    'auto' is the finest grain with at most `points` buckets (default: 1,000). `keys` defaults to those that the whole
    range has. `start` is inclusive and `end` exclusive, and every bucket that overlaps them comes whole; 'now-7d' and
    epoch milliseconds will do. `where` is SQL over keys. `columns` names results or fields. Rows are ordered by
    `order_by` ('-kwh' is descending), and then by time and keys. `local_times` gives times the dataset's zone.
    `query` gives one frame, and `query_batches` at least one piece, or a refusal before the first.
    """
    is_auto = by.strip().lower() == "auto"
    if points is not None and not is_auto:
        raise InputError("'points' chooses a grain, and one is given.", ("Use ", Action(by="auto"), "."))
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.", "Leave it out to get all rows.")
    limit = limit and min(limit, _MOST_ROWS)
    with reading(store, dataset) as snapshot:
        resolved = snapshot.dataset
        asked = query_range(start, end, resolved.definition.timezone, store.now())
        grain = auto_grain(snapshot, *asked, points) if is_auto else _resolution(resolved, by)
        eras = eras_of(resolved, snapshot.held, grain, *asked)
        row_filter = RowFilter(resolved, where) if where and where.strip() else None
        layout = replace(
            resolved.layout(grain),
            keys=_keys(snapshot, eras, grain, _names(keys, resolved), row_filter),
            results=_results(resolved, _names(columns, resolved)),
            whole_weeks=True,
        )
        if grain == "all":
            eras = [Era(eras[0].start, eras[-1].end, grain)]
            if eras[0].start != asked[0]:
                store.notify(f"The total starts at {to_text(eras[0].start)}, where its first stored bucket does.")
            if eras[0].end != asked[1]:
                store.notify(f"The total ends at {to_text(eras[0].end)}, where its last stored bucket does.")
        descending, unshown = _order(resolved, layout, _names(order_by, resolved) or [])
        computed = replace(layout, results=(*layout.results, *unshown))
        pieces = results_over(snapshot, computed, eras, row_filter)
        if computed.has_steps and not layout.has_steps:
            # An order adds no rows, though its steps cross buckets that have none.
            pieces = (piece.filter(pl.col(ROWS) > 0) for piece in pieces)
        if descending:
            pieces = ordered(pieces, descending, limit, store.home)
        for piece in pieces if limit is None else rows_from(pieces, limit=limit):
            if unshown:
                piece = piece[[name for name in piece.columns if all(name != each.name for each in unshown)]]
            yield labelled(piece, layout.zone) if local_times else piece


query = whole(query_batches)


def _resolution(dataset: Dataset, by: str) -> Resolution:
    if (word := by.strip().lower()) in ("all", "raw"):
        return "all" if word == "all" else "raw"
    try:
        grain = Grain.parse(by)
    except ValueError as error:
        raise InputError(
            f"{str(error).rstrip('.')}.".replace("?.", "?"), "Give a grain, 'auto', 'all' or 'raw'."
        ) from None
    if dataset.time.type == "date" and grain.length < DAY:
        raise InputError(f"'{dataset.time.name}' is a date, which has no grain of {grain}.", "The nearest is '1 day'.")
    return grain


def _names(given: Sequence[str] | str | None, dataset: Dataset) -> list[str] | None:
    """Text is a list with commas, unless it is one field's own name."""
    if not isinstance(given, str):
        return None if given is None else list(given)
    return [given] if given in dataset.columns else [name.strip() for name in given.split(",") if name.strip()]


def _order(dataset: Dataset, layout: Layout, names: list[str]) -> tuple[dict[str, bool], list[Result]]:
    """Whether each column falls, and the results that are needed only for the order."""
    results = dataset.layout("all").results
    groups = [*([] if layout.grain == "all" else [layout.time]), *layout.keys]
    known = {
        name.casefold(): name
        for name in (*(each.name for each in groups), *(each.name for each in results), ROWS, GRAIN)
    }
    descending: dict[str, bool] = {}
    for written in names:
        falls = written.startswith("-") and written.casefold() not in known
        name = written[falls:]
        if name.casefold() not in known:
            own = [each.name for each in results if each.column.name.casefold() == name.casefold()]
            shown = [each.name for each in layout.results if each.name in own]
            if len(shown) != 1:
                advice = f"Name one of its results: {', '.join(own)}." if own else suggest(name, known.values())
                raise InputError(f"The answer has no column '{name}' to order by.", advice)
            [name] = shown
        descending.setdefault(known[name.casefold()], falls)
    return descending, [each for each in results if each.name in descending and each not in layout.results]


def _keys(
    snapshot: Snapshot, eras: list[Era], grain: Resolution, names: list[str] | None, row_filter: RowFilter | None
) -> tuple[Column, ...]:
    dataset = snapshot.dataset
    known = {key.name.casefold(): key for key in dataset.layout(grain).keys}
    for name in names or ():
        if name.casefold() not in known:
            raise not_a_key(dataset, name)
    asked = list(dict.fromkeys(known[name.casefold()] for name in names or ()))
    since = {key: _kept_since(snapshot, key, eras[0].start, eras[-1].end) for key in known.values()}
    for key in [*asked, *(row_filter.keys if row_filter else ())]:
        if (first := since[key]) is not None:
            [era] = eras_of(dataset, snapshot.held, grain, first, first + 1)
            usable = to_text(first if era.start == first else era.end)
            raise InputError(
                f"The key '{key.name}' was dropped from older rows, and exists from {usable} on.",
                ("Add ", Action(start=usable), ", or leave the key out."),
            )
    return tuple(asked if names is not None else [key for key in known.values() if since[key] is None])


def _kept_since(snapshot: Snapshot, key: Column, start: int, end: int) -> int | None:
    """None if the whole range has the key."""
    dataset = snapshot.dataset
    lost = catalog.lost_keys.until(snapshot.store, dataset).get(key.id, EARLIEST)
    lacking, since = False, EARLIEST
    for child in dataset.children:
        held = snapshot.holding(child)
        if held.latest is None:
            continue
        until = child.end_of(held)
        if key in child.layout.keys:
            until = min(until, lost)
        lacking = lacking or (start < until and held.overlaps(start, min(end, until)))
        since = max(since, until)
    return since if lacking else None


def _results(dataset: Dataset, names: list[str] | None) -> tuple[Result, ...]:
    layout = dataset.layout("all")
    if names is None:
        return layout.results
    always_there = {name.casefold() for name in (ROWS, GRAIN, layout.time.name, *(key.name for key in layout.keys))}
    chosen: list[Result] = []
    for name in names:
        found = [
            each for each in layout.results if name.casefold() in (each.name.casefold(), each.column.name.casefold())
        ]
        if not found and name.casefold() not in always_there:
            raise InputError(
                f"'{dataset.name}' has no column '{name}'.", suggest(name, (r.name for r in layout.results))
            )
        chosen += found
    return tuple(dict.fromkeys(chosen))
