"""A store of its own, with generated datasets that reach up to today."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from lifecycle_pipeline.actions.ageing.activation import activate
from lifecycle_pipeline.actions.ageing.cycle import run
from lifecycle_pipeline.actions.collecting.collect import collect
from lifecycle_pipeline.actions.defining.apply import apply
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE
from lifecycle_pipeline.sources.generator import Rhythm, generate
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.home import Store

_MARK = "made-by-lifecycle-demo"
_DAYS_LIVED = 15
_DAYS_AND_RHYTHMS = {
    "servers": (60, Rhythm(series=20, step=MINUTE, gaps=0.01)),
    "meters": (400, Rhythm(series=30, step=HOUR)),
    "web_requests": (21, Rhythm(series=8, step=MINUTE)),
}


def prepare_demo(folder: Path, say: Callable[[str], None] = lambda message: None) -> Store:
    """Creates the demo's store, or brings the one that an earlier demo left there up to today."""
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise RefusedError(f"{folder} exists, and the demo did not make it.", "Choose another with --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    store = Store(folder, create=True, who="demo")
    if not catalog.definitions.names(store):
        say("Generating three datasets ...")
        _live_through_the_past(folder, store.clock())
    for name in _DAYS_AND_RHYTHMS.keys() & catalog.definitions.names(store):
        _fill(store, name)
    return store


def _live_through_the_past(folder: Path, today: datetime) -> None:
    """One dataset gets a past, so that its statistics have something to show. The rest is left to the sensors."""
    for days_ago in range(_DAYS_LIVED, 0, -1):
        store = Store(
            folder, who="demo", clock=partial(datetime.fromtimestamp, today.timestamp() - days_ago * 86_400, UTC)
        )
        if days_ago == _DAYS_LIVED:
            apply(store, Path(__file__).with_name("definitions.yaml"), yes=True)
            activate(store, "servers", yes=True)
            activate(store, "meters", yes=True)
        _fill(store, "servers")
        run(store, "servers")


def _fill(store: Store, name: str) -> None:
    dataset, (days, rhythm), now = load_dataset(store, name), _DAYS_AND_RHYTHMS[name], store.now()
    newest = catalog.batches.latest_row(store, dataset)
    for frame in generate(dataset.definition, max(newest + 1, now - days * DAY), now, rhythm):
        collect(store, name, frame)
