"""Where published and exported files go. A file appears whole or not at all."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lifecycle_pipeline.model.errors import InputError, LifecycleError
from lifecycle_pipeline.model.paths import expanded
from lifecycle_pipeline.store.files import make_folder, sync_file, sync_folder


class Folder:
    def __init__(self, place: str | Path) -> None:
        self._path = expanded(place).resolve()

    def __str__(self) -> str:
        return str(self._path)

    def names(self) -> set[str]:
        make_folder(self._path)
        return {path.name for path in self._path.iterdir()}

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def replace(self, name: str, content: Iterable[bytes]) -> None:
        unfinished = self._path / _unfinished(name)
        try:
            with unfinished.open("wb") as file:
                file.writelines(content)
                file.flush()
                sync_file(file.fileno())
            unfinished.replace(self._path / name)
        finally:
            unfinished.unlink(missing_ok=True)
        sync_folder(self._path)

    def remove(self, name: str) -> None:
        for leftover in (name, _unfinished(name)):
            (self._path / leftover).unlink(missing_ok=True)
        if self._path.is_dir():
            sync_folder(self._path)


class RemoteFolder:
    """Its text may be stored and logged, and names the same place again."""

    def __init__(self, url: str) -> None:
        from lifecycle_pipeline.sources.secrets import refuse_password_in

        try:
            self._url = refuse_password_in(url).rstrip("/")
        except ValueError as error:
            raise InputError(f"Nothing can be published there: {error}.") from None

    def __str__(self) -> str:
        return self._url

    def names(self) -> set[str]:
        with self._reached() as (system, folder):
            try:
                return {path.rpartition("/")[2] for path in system.ls(folder, detail=False)}
            except FileNotFoundError:
                return set()

    def read(self, name: str) -> bytes:
        with self._reached() as (system, folder), suppress(FileNotFoundError):
            return bytes(system.cat_file(f"{folder}/{name}"))
        # Raised out here, so that it keeps its type.
        raise FileNotFoundError(name)

    def replace(self, name: str, content: Iterable[bytes]) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(content)
            file.flush()
            with self._reached() as (system, folder):
                # An object appears when its upload is complete. A file system shows one from its first byte.
                if "s3" in system.protocol:
                    system.put_file(file.name, f"{folder}/{name}")
                    return
                system.makedirs(folder, exist_ok=True)
                system.put_file(file.name, f"{folder}/{_unfinished(name)}")
                if "webhdfs" in system.protocol and system.rename_over(
                    f"{folder}/{_unfinished(name)}", f"{folder}/{name}"
                ):
                    return
                # A plain rename does not go over a file, and need not raise an error either.
                _remove(system, f"{folder}/{name}")
                system.mv(f"{folder}/{_unfinished(name)}", f"{folder}/{name}")
                system.info(f"{folder}/{name}")

    def remove(self, name: str) -> None:
        with self._reached() as (system, folder):
            for leftover in (name, _unfinished(name)):
                _remove(system, f"{folder}/{leftover}")

    @contextmanager
    def _reached(self) -> Iterator[tuple[Any, str]]:
        from lifecycle_pipeline.sources.remote_storage import open_url

        with plain_errors(self._url):
            yield open_url(self._url)


@contextmanager
def plain_errors(url: str) -> Iterator[None]:
    """Each client has errors of its own, which may quote a secret."""
    from lifecycle_pipeline.sources.secrets import scrubbed

    try:
        yield
    except Exception as error:
        said = error.problem if isinstance(error, LifecycleError) else str(error) or type(error).__name__
        raise OSError(scrubbed(said, url).rstrip(".")) from None


def _unfinished(name: str) -> str:
    return f".{name}.unfinished"


def _remove(system: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        system.rm_file(path)


def target_at(place: str | Path) -> Folder | RemoteFolder:
    return RemoteFolder(place) if isinstance(place, str) and "://" in place else Folder(place)
