"""Running and rebuilding a load view."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date

from lifecycle_pipeline.actions.confirmation import Answer, confirm
from lifecycle_pipeline.engine.histories.loading import Order, load
from lifecycle_pipeline.engine.histories.recomputable import recomputable_since
from lifecycle_pipeline.engine.histories.view_filter import row_filter_of, view_filter
from lifecycle_pipeline.engine.summarising import Summariser
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.errors import LifecycleError, NotFoundError, RefusedError
from lifecycle_pipeline.model.instants import EARLIEST, to_text
from lifecycle_pipeline.model.load_request import LoadRequest
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset, view_named
from lifecycle_pipeline.store.catalog.load_runs import LoadRun, RunKind
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.load_turns import starting, taking_turn
from lifecycle_pipeline.store.session import reading


def run_view(
    store: Store,
    view: str,
    *,
    all_rows: bool = False,
    start: date | str | None = None,
    end: date | str | None = None,
    batch: int | None = None,
    parameters: Mapping[str, str] | None = None,
    summariser: Summariser | None = None,
) -> LoadRun:
    """Loads the rows that the view does not have yet, or those of them in a range of time or one batch.

    `start` is inclusive and `end` exclusive. It waits while another view runs.
    """
    return carry_out(store, view, LoadRequest(all_rows, start, end, batch, parameters or {}), summariser=summariser)


def rebuild_view(
    store: Store,
    view: str,
    *,
    parameters: Mapping[str, str] | None = None,
    yes: Answer = False,
    summariser: Summariser | None = None,
) -> LoadRun:
    """Recomputes the history from all tiers. Buckets that they cannot supply any more are kept."""
    request = LoadRequest(all_rows=True, parameters=parameters or {})
    lines = [f"Rebuild the load view '{view}' from all tiers:"]
    datasets = _datasets(store, view, request)
    for dataset in datasets:
        row_filter = row_filter_of(dataset, view_filter(dataset, view, request.parameters))
        with reading(store, dataset.name) as snapshot, snapshot.database() as database:
            for scope, table in dataset.histories[view].items():
                since = recomputable_since(snapshot, database, table, row_filter)
                older = f"from {to_text(since)} on is replaced; older rows are kept, as the tiers cannot supply them"
                lines.append(f"    {dataset.name}, by {scope}: {'all is replaced' if since == EARLIEST else older}")
    confirm(store, yes, "\n".join(lines), datasets, "rebuild_view", view, sorted(request.parameters.items()))
    return carry_out(store, view, request, rebuild=datasets[0].views[view], summariser=summariser)


@contextmanager
def reserved(
    store: Store, view: str, request: LoadRequest, kind: RunKind = "load", *, alone: bool = False
) -> Iterator[int]:
    """Checks the request, and gives the number of a STARTING run for `carry_out`, in this process or another."""
    _datasets(store, view, request)
    parameters = {**view_named(store, view).parameters, **request.parameters}
    with starting(store, view, kind, str(request), parameters, alone=alone) as run:
        yield run


def carry_out(
    store: Store,
    view: str,
    request: LoadRequest,
    *,
    rebuild: LoadView | None = None,
    run: int | None = None,
    summariser: Summariser | None = None,
) -> LoadRun:
    with ExitStack() as stack:
        run = run or stack.enter_context(reserved(store, view, request, "rebuild" if rebuild else "load"))
        if running := stack.enter_context(taking_turn(store, run)):
            failures = []
            # One broken dataset does not keep the others from loading.
            for dataset in _datasets(store, view, request):
                try:
                    load(running, dataset.name, Order(request, rebuild, summariser))
                except LifecycleError as error:
                    failures.append((dataset.name, error))
            if failures:
                problem = " ".join(f"'{name}' was not loaded: {error.problem}" for name, error in failures)
                raise RefusedError(problem, failures[0][1].next_steps, changed="Its rows wait for the next run.")
    return catalog.load_runs.numbered(store, run)


def _datasets(store: Store, view: str, request: LoadRequest) -> list[Dataset]:
    """Those that the request concerns. It is refused here, before a run is recorded, if it does not suit them."""
    names = [name for name in view_named(store, view).datasets if name in (request.datasets or [name])]
    datasets = [load_dataset(store, name) for name in names]
    if (batch := request.batch) and not (
        datasets := [d for d in datasets if catalog.batches.numbered(store, d, batch)]
    ):
        raise NotFoundError(f"No dataset of '{view}' has a batch {batch}.", (Action("batches"), " lists them."))
    for dataset in datasets:
        request.rows(dataset.definition.timezone)
        view_filter(dataset, view, request.parameters)
    return datasets
