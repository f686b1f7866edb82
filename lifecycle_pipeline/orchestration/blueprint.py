"""The catalog as it was when the code location loaded. Definitions are built from this, never from the live store."""

from dataclasses import dataclass, field

from dagster._core.definitions.definitions_load_context import DefinitionsLoadContext, DefinitionsLoadType
from pydantic import TypeAdapter

from lifecycle_pipeline.model.errors import NotFoundError
from lifecycle_pipeline.model.load_view import LoadView
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.orchestration.site import here
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.catalog.definitions import load_datasets, unreadable_datasets
from lifecycle_pipeline.store.home import Store

_PIN = "lifecycle_blueprint"


@dataclass(frozen=True)
class Blueprint:
    """It gives names and shapes. A run or a tick reads states, such as `active`, from the store."""

    fingerprint: str = ""
    datasets: dict[str, Dataset] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by dataset
    strategies: tuple[str, ...] = ()

    @property
    def has_sources(self) -> bool:
        return any(dataset.definition.sources for dataset in self.datasets.values())

    @property
    def views(self) -> dict[str, LoadView]:
        return {name: view for dataset in self.datasets.values() for name, view in dataset.views.items()}


def catalog_fingerprint() -> str:
    """Changes with any definition. Empty while there is no store."""
    try:
        return catalog.definitions.fingerprint(Store(here().home))
    except NotFoundError:
        return ""


def _read_catalog() -> Blueprint:
    try:
        store = Store(here().home)
    except NotFoundError:
        return Blueprint()
    with store.transaction(read_only=True):
        strategies = tuple(catalog.definitions.names(store, "strategies"))
        datasets = {dataset.name: dataset for dataset in load_datasets(store)}
        return Blueprint(catalog.definitions.fingerprint(store), datasets, unreadable_datasets(store), strategies)


def load_blueprint() -> Blueprint:
    """A worker gets the blueprint that its run was launched from, as a newer one might lack the run's steps."""
    loading, as_json = DefinitionsLoadContext.get(), TypeAdapter(Blueprint)
    pin = here().named(_PIN)
    pinned = loading.load_type == DefinitionsLoadType.RECONSTRUCTION and loading.reconstruction_metadata.get(pin)
    blueprint = as_json.validate_json(pinned) if pinned else _read_catalog()
    text = pinned or as_json.dump_json(blueprint, exclude_defaults=True).decode()
    loading.add_to_pending_reconstruction_metadata(pin, text)
    return blueprint
