"""Files in a folder, or that match a pattern."""

import glob
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, ClassVar, Self

import pydantic
from pydantic import JsonValue

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, FileDelivery, Source, Step
from lifecycle_pipeline.sources.partitions import partition_values

# Hidden files, the markers of Spark and Hadoop, editors' copies, and what is still being transferred.
NO_DATA = re.compile(
    r"^[._]|^~\$|^lost\+found$|(~|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|_COPYING_))$"
    # boto3 and the AWS command add eight random hex digits. Eight plain digits are rather a rotated log's date.
    r"|\.\w+\.(?![0-9]{8})[0-9a-f]{8}$|\.(?-i:(?=\w*[a-f])(?=\w*[A-F]))[0-9a-f]{8}$",
    re.I,
)
_UNFINISHED = "unfinished"


def files_at(pattern: str) -> dict[str, os.stat_result]:
    """A file, all in a folder and below it, or all that match a pattern. The oldest come first."""
    found = {}
    for match in [pattern] if os.path.lexists(pattern) else _matching(pattern):
        for path in _below(match) if os.path.isdir(match) else [match]:  # noqa: PTH112
            if path == pattern or not NO_DATA.search(path.rpartition(os.sep)[2]):
                try:
                    found[path] = os.stat(path)  # noqa: PTH116
                except FileNotFoundError:  # rotated away since it was listed
                    continue
    kinds = (stat.S_IFREG, stat.S_IFDIR)
    wanted = ((path, info) for path, info in found.items() if stat.S_IFMT(info.st_mode) in kinds or path == pattern)
    return dict(sorted(wanted, key=lambda file: (file[1].st_mtime_ns, file[0])))


def _matching(pattern: str) -> Iterator[str]:
    """A wildcard leads into no folder such as Spark's _temporary, unless the pattern asks for it by its mark."""
    asked = list(filter(NO_DATA.search, pattern.split(os.sep)))  # noqa: PTH206

    def holds_data(path: str) -> bool:
        marked = filter(NO_DATA.search, path.split(os.sep))  # noqa: PTH206
        return all(any(fnmatchcase(name, each) for each in asked) for name in marked)

    return filter(holds_data, glob.iglob(pattern, recursive=True))  # noqa: PTH207


def _below(folder: str) -> Iterator[str]:
    """With the folders that cannot be listed, so that they are refused by name and not passed over."""
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        # A store inside the folder must not be collected into itself.
        is_store = "catalog.sqlite" in names
        folders[:] = [] if is_store else [name for name in folders if not NO_DATA.search(name)]
        yield from () if is_store else (f"{parent.rstrip(os.sep)}{os.sep}{name}" for name in names)
    yield from (error.filename for error in unlisted)


def printable_path(path: str) -> str:
    """A name whose bytes are not UTF-8 cannot be stored as it is."""
    return os.fsencode(path).decode(errors="backslashreplace")


def delivery_of(path: str) -> FileDelivery:
    name = printable_path(path)
    return FileDelivery(name, lambda: Path(path).open("rb"), constants=partition_values(name))


class FilesSource(Source):
    unit: ClassVar[str] = "file"

    path: Annotated[str, pydantic.Field(min_length=1)]
    # A last line without a line end is taken once its file has not changed for this long.
    settle_seconds: Annotated[float, pydantic.Field(ge=0)] = 60

    def anchored(self, folder: Path) -> Self:
        try:
            path = Path(self.path).expanduser()
        except RuntimeError:
            raise InvalidAt("no user has the name after ~: for a home folder, write ~/FOLDER", "path") from None
        return self.model_copy(update={"path": os.path.normpath(Path(glob.escape(str(folder))) / path)})

    @property
    def identity(self) -> str:
        return f"files {self.path}"

    def backlog(self, position: Position) -> int:
        return sum(self._is_new(info, position.get(printable_path(path))) for path, info in self._files().items())

    def deliveries(self, position: Position) -> Iterator[Delivery | FileDelivery | Step]:
        files = {printable_path(path): (path, info) for path, info in self._files().items()}
        for name, (path, info) in files.items():
            if self._is_new(info, position.get(name)):
                unfinished: Position = {name: [*_version(info), _UNFINISHED]}
                waiting = None if self._has_settled(info) else unfinished
                yield replace(delivery_of(path), step={name: _version(info)}, step_if_unfinished=waiting)
        if gone := position.keys() - files.keys():
            yield Step(dict.fromkeys(gone))

    def _files(self) -> dict[str, os.stat_result]:
        return {path: info for path, info in files_at(self.path).items() if info.st_size}

    def _is_new(self, info: os.stat_result, seen: JsonValue) -> bool:
        return self._has_settled(info) if seen == [*_version(info), _UNFINISHED] else seen != _version(info)

    def _has_settled(self, info: os.stat_result) -> bool:
        # By the file system's clock, not the store's.
        return abs(time.time() - info.st_mtime) >= self.settle_seconds


def _version(info: os.stat_result) -> list[JsonValue]:
    # The change time also moves when permissions are mended, or a copy keeps an old modification time.
    return [info.st_size, info.st_mtime_ns, info.st_ctime_ns]
