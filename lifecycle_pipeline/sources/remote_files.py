"""Files at a URL: under a prefix, or matching a pattern."""

import tempfile
from collections import ChainMap
from collections.abc import Iterator
from functools import partial
from glob import has_magic
from pathlib import Path
from typing import IO, Any, ClassVar

from pydantic import Field

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import FileDelivery, Source, SourceError, Step
from lifecycle_pipeline.sources.files import NO_DATA
from lifecycle_pipeline.sources.partitions import partition_values
from lifecycle_pipeline.sources.remote_storage import DataNodeError, open_url
from lifecycle_pipeline.sources.secrets import Options, Url, without_user

_CHANGE_MARKS = ("ETag", "etag", "modificationTime", "mtime", "updated", "created")


def _open(path: str) -> IO[bytes]:
    return Path(path).open("rb")


def _files_at(system: Any, pattern: str) -> dict[str, Any]:
    # Left to itself, fsspec takes a folder that it cannot reach for an empty one.
    strictly = {} if system.async_impl else {"on_error": _raise_unless_gone}
    found = (system.glob if has_magic(pattern) else system.find)(pattern, detail=True, **strictly)
    if not found:
        system.ls(pattern.partition("/")[0] or "/")
    folders = (path for path, info in found.items() if info["type"] == "directory" and not pattern.endswith("**"))
    return dict(ChainMap(found, *(system.find(path, detail=True, **strictly) for path in folders)))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class RemoteFilesSource(Source):
    unit: ClassVar[str] = "file"

    path: Url
    options: Options = Field(default_factory=dict)
    # Where files grow in place, a last line without a line end is taken once they have not changed for this long.
    settle_seconds: float = Field(60, ge=0)

    @property
    def identity(self) -> str:
        return f"files {without_user(self.path)}"

    def backlog(self, position: Position) -> int:
        files = self._listing(*open_url(self.path, self.options))
        return sum(position.get(path) != version for path, version in files.items())

    def deliveries(self, position: Position) -> Iterator[FileDelivery | Step]:
        system, pattern = open_url(self.path, self.options)
        files, failure = self._listing(system, pattern), None
        scheme = self.path.partition("://")[0]
        for path, version in files.items():
            if position.get(path) == version:
                continue
            # Fetched here, so that a broken connection fails the source and does not refuse the file.
            with tempfile.NamedTemporaryFile() as copy:
                try:
                    may_grow = self._download(system, path, version, copy.name)
                except FileNotFoundError:
                    continue
                except (PermissionError, DataNodeError) as error:
                    # One file that cannot be had holds up no other.
                    failure = SourceError(f"{scheme}://{path} cannot be read: {error}")
                    continue
                step, opener = {path: version}, partial(_open, copy.name)
                unfinished = step if may_grow else None
                yield FileDelivery(f"{scheme}://{path}", opener, step, unfinished, partition_values(path))
        if gone := position.keys() - files.keys():
            yield Step(dict.fromkeys(gone))
        if failure:
            raise failure

    def _download(self, system: Any, path: str, version: list[Any], copy: str) -> bool:
        """Returns whether its writer may not have finished."""
        if "s3" in system.protocol:
            # Several requests for ranges could each meet another version of the object.
            system.get_file(path, copy, max_concurrency=1)
            return False
        system.get_file(path, copy)
        # In this order: a file that was open while it was read is either open still, or has a later time.
        return bool(
            "webhdfs" in system.protocol
            and (version[-1] or system.is_open(path) or self._version(system.info(path)) != version)
        )

    def _listing(self, system: Any, pattern: str) -> dict[str, list[Any]]:
        files = _files_at(system, pattern)
        named = set(pattern.split("/"))
        return {
            path: self._version(info)
            for path, info in sorted(files.items())
            if info["type"] == "file" and info["size"]
            if not any(NO_DATA.search(part) for part in path.split("/") if part not in named)
        }

    def _version(self, info: dict[str, Any]) -> list[Any]:
        """What changes when the file does, and last whether it may still be growing."""
        return [info["size"], next((str(info[k]) for k in _CHANGE_MARKS if k in info), ""), self._is_fresh(info)]

    def _is_fresh(self, info: dict[str, Any]) -> bool:
        """An object store shows a file only when it is whole. HDFS shows it from its first byte."""
        return (
            "modificationTime" in info and abs(self._now / 1e6 - info["modificationTime"] / 1e3) < self.settle_seconds
        )
