"""Where published files go. A file appears whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from lifecycle_pipeline.store.files import make_folder, sync_folder


class Folder:
    def __init__(self, place: str | Path) -> None:
        self._path = Path(place).expanduser().resolve()

    def __str__(self) -> str:
        return str(self._path)

    def names(self) -> set[str]:
        make_folder(self._path)
        return {path.name for path in self._path.iterdir()}

    def replace(self, name: str, content: Iterable[bytes]) -> None:
        unfinished = self._path / f".{name}.unfinished"
        try:
            with unfinished.open("wb") as file:
                file.writelines(content)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._path / name)
        finally:
            unfinished.unlink(missing_ok=True)
        sync_folder(self._path)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)


def target_at(place: str | Path) -> Folder:
    return Folder(place)
