"""Writing files so that they survive a power cut."""

import errno
import fcntl
import os
import shutil
from pathlib import Path


def sync_file(descriptor: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's cache. Some file systems there offer nothing more."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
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
        try:
            file.write(content)
            file.flush()
            sync_file(file.fileno())
        except OSError:
            path.unlink()
            raise


def copy_synced(source: Path, target: Path) -> None:
    """The copy is as private as its source, and its owner can write it. The caller syncs the folder."""
    target.touch(source.stat().st_mode & 0o777 | 0o600)
    shutil.copyfile(source, target)
    _sync(target)


def unique_name() -> str:
    return f"{os.urandom(12).hex()}.parquet"
