"""Writing files so that they survive a power cut."""

import os
import shutil
from pathlib import Path


def sync_folder(folder: Path) -> None:
    _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def write_synced(path: Path, content: bytes | memoryview) -> None:
    """The caller syncs the folder, once for all of its files."""
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def copy_synced(source: Path, target: Path) -> None:
    """The copy is as private as its source, and its owner can write it. The caller syncs the folder."""
    target.touch(source.stat().st_mode & 0o777 | 0o600)
    shutil.copyfile(source, target)
    _sync(target)


def unique_name() -> str:
    return f"{os.urandom(12).hex()}.parquet"
