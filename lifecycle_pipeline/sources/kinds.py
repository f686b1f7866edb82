"""The kinds of source."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

from pydantic import JsonValue

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.sources.base import Source

# By name, so that a kind's client is imported only where it is used.
_KINDS = {"files": "lifecycle_pipeline.sources.files:FilesSource"}


def source_from(written: Mapping[str, JsonValue]) -> Source:
    if "kind" not in written:
        raise InvalidAt(f"the key 'kind' is required. {suggest('', _KINDS)}")
    if (kind := str(written["kind"])) not in _KINDS:
        raise InvalidAt(f"there is no kind of source '{kind}'. {suggest(kind, _KINDS)}", "kind")
    model: type[Source] = resolve_name(_KINDS[kind])
    return model.model_validate(written)


def checked_source(written: dict[str, JsonValue], folder: Path) -> dict[str, JsonValue]:
    """The source as the catalog stores it, with paths anchored at `folder`. Raises ValidationError or InvalidAt."""
    return source_from(written).anchored(folder).model_dump(mode="json", exclude_defaults=True)
