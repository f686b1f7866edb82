"""The kinds of source: the built-in ones, and those that installed packages add."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

from pydantic import JsonValue

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.sources.base import Source

ENTRY_POINTS = "lifecycle_pipeline.sources"
# By name, so that a kind's client is imported only where it is used.
_BUILT_IN = {
    "cassandra": "lifecycle_pipeline.sources.cassandra:CassandraSource",
    "database": "lifecycle_pipeline.sources.database:DatabaseSource",
    "facebook": "lifecycle_pipeline.sources.facebook:FacebookSource",
    "files": "lifecycle_pipeline.sources.files:FilesSource",
    "hbase": "lifecycle_pipeline.sources.hbase:HBaseSource",
    "http": "lifecycle_pipeline.sources.http:HttpSource",
    "kafka": "lifecycle_pipeline.sources.kafka:KafkaSource",
    "monte_carlo": "lifecycle_pipeline.sources.monte_carlo:MonteCarloSource",
    "stream": "lifecycle_pipeline.sources.stream:StreamSource",
    "twitter": "lifecycle_pipeline.sources.twitter:TwitterSource",
    "youtube": "lifecycle_pipeline.sources.youtube:YouTubeSource",
}
_REMOTE_FILES = "lifecycle_pipeline.sources.remote_files:RemoteFilesSource"


def model_of(written: Mapping[str, JsonValue]) -> type[Source]:
    if "kind" not in written:
        raise InvalidAt(f"the key 'kind' is required. {suggest('', _BUILT_IN)}")
    kind = str(written["kind"])
    if kind == "files" and "://" in str(written.get("path")):
        return _load(_REMOTE_FILES)
    if kind in _BUILT_IN:
        return _load(_BUILT_IN[kind])
    from importlib.metadata import entry_points

    added = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if kind not in added:
        raise InvalidAt(f"there is no kind of source '{kind}'. {suggest(kind, _BUILT_IN | added)}", "kind")
    try:
        return _load(added[kind])
    except Exception as error:
        raise InvalidAt(f"the kind '{kind}' cannot be loaded from {added[kind]}: {error}", "kind") from None


@cache
def _load(name: str) -> type[Source]:
    model: type[Source] = resolve_name(name)
    if not issubclass(model, Source):
        raise TypeError("it is not a subclass of Source")
    return model


def source_from(written: Mapping[str, JsonValue]) -> Source:
    return model_of(written).model_validate(written)


def checked_source(
    written: dict[str, JsonValue], folder: Path, earlier: Iterable[Mapping[str, JsonValue]] = ()
) -> dict[str, JsonValue]:
    """The source as the catalog stores it, with paths anchored at `folder`. Raises ValidationError or InvalidAt.

    `earlier` are the dataset's sources that have been checked already.
    """
    source = source_from(written).anchored(folder)
    if source.label in (source_from(each).label for each in earlier):
        raise InvalidAt(
            f"another source goes by '{source.label}', and each would pass over what the other has read. "
            "Give each a 'name' of its own",
            *["name"] * bool(source.name),
        )
    return source.model_dump(mode="json", exclude_defaults=True)
