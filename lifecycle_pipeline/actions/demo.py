"""A store of its own, with generated datasets that reach up to today."""

from collections.abc import Callable
from pathlib import Path

from lifecycle_pipeline.actions.activation import activate
from lifecycle_pipeline.actions.apply import apply
from lifecycle_pipeline.actions.collect import collect
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.periods import DAY, HOUR, MINUTE
from lifecycle_pipeline.sources.generator import Rhythm, generate
from lifecycle_pipeline.store.catalog import dataset_names, load_dataset
from lifecycle_pipeline.store.home import Store

_MARK = "made-by-lifecycle-demo"
_DAYS_AND_RHYTHMS = {
    "servers": (90, Rhythm(series=20, step=5 * MINUTE, gaps=0.01)),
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
    if not dataset_names(store):
        apply(store, Path(__file__).with_suffix(".yaml"))
        activate(store, "servers", yes=True)
        activate(store, "meters", yes=True)
    for name in sorted(_DAYS_AND_RHYTHMS.keys() & dataset_names(store)):
        say(f"Generated {_fill(store, name):,} rows for '{name}'.")
    return store


def _fill(store: Store, name: str) -> int:
    dataset, (days, rhythm), now = load_dataset(store, name), _DAYS_AND_RHYTHMS[name], store.now()
    newest = store.value("SELECT max(latest) FROM batches WHERE dataset = ?", dataset.id) or 0
    rows = 0
    for frame in generate(dataset.definition, max(newest + 1, now - days * DAY), now, rhythm):
        collect(store, name, frame)
        rows += frame.height
    return rows
