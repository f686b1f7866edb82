"""Runs a process under strace, which stops it at each durable step and records its system calls."""

import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# With ?, strace passes over calls that this processor does not have.
_DURABLE = "fsync,fdatasync,?rename,renameat,renameat2,?unlink,unlinkat,?rmdir,?mkdir,mkdirat,ftruncate"
_WRITING = "openat,write,pwrite64,writev,pwritev,sendfile,copy_file_range"
_ACKNOWLEDGED = "acknowledged"
_LOGS = ("catalog.sqlite-wal", "data.duckdb.wal")
_BYTES_SHOWN = "8192"  # of each write: enough to see which files a commit names


def _matters(path):
    """Locks and SQLite's shared memory mean nothing once their processes are gone."""
    return "locks" not in path.parts and not path.name.endswith("-shm")


@dataclass
class Trace:
    world: Path
    calls: list[str] = field(default_factory=list)
    # The step under way, and the world as a kill at that moment would have left it.
    crashes: list[tuple[int, dict]] = field(default_factory=list)
    _contents: dict[bytes, bytes] = field(default_factory=dict)

    def keep(self, step):
        paths = [path for path in sorted(self.world.rglob("*")) if _matters(path)]
        files = {path: self._read(path) if path.is_file() else None for path in paths}
        if self.crashes[-1:] != [(step, files)]:
            self.crashes.append((step, files))

    def _read(self, path):
        content = path.read_bytes()
        return self._contents.setdefault(content, content)

    def put_back(self, files):
        shutil.rmtree(self.world)
        self.world.mkdir()
        for path, content in files.items():
            path.mkdir(exist_ok=True) if content is None else path.write_bytes(content)
            os.utime(path, (1e9, 1e9))


def traced(world, arguments):
    """Runs a module, and keeps the state of the world at each durable step."""
    trace, folder = Trace(world), world.parent
    strace = ["strace", "-Dfyqqz", "-s", _BYTES_SHOWN, "-e", "signal=none", "-o", folder / "calls"]
    strace += ["-e", f"trace={_DURABLE},{_WRITING}", "-e", f"inject={_DURABLE}:signal=STOP"]
    with (folder / "said").open("w") as said:
        process = subprocess.Popen([*strace, sys.executable, "-m", *arguments], stdout=said)
    try:
        while os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT).si_code == os.CLD_STOPPED:
            trace.keep((folder / "said").read_text().count(_ACKNOWLEDGED))
            process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    finally:
        process.kill()
    trace.calls = (folder / "calls").read_text().splitlines()
    return trace


def unsynced(calls, world):
    """Replays the calls, and yields each moment at which something relied on what a power cut could still take."""
    existing, contents, entries, named = set(), set(), set(), set()
    for call in calls:
        name, arguments = re.match(r"\d+ +(?:<\.\.\. )?(\w+)(.*)", call).groups()
        if name == "write" and f'"{_ACKNOWLEDGED}' in arguments:
            yield from (f"acknowledged before {path} was synced" for path in contents | entries)
        paths = [path for path in _paths(name, arguments) if path.is_relative_to(world) and _matters(path)]
        if not paths:
            continue
        path = paths[0]
        if name in ("fsync", "fdatasync"):
            contents.discard(path)
            entries -= {entry for entry in entries if entry.parent == path}
            if path.name in _LOGS:
                listed = (each for each in contents | entries if each in named or each.name.endswith(".duckdb.wal"))
                yield from (f"{path.name} committed before {each} was synced" for each in listed if each != path)
        elif name.startswith("mkdir") or (name == "openat" and "O_CREAT" in arguments and path not in existing):
            existing.add(path)
            entries.add(path)
        elif name.startswith("rename"):
            yield from (
                f"{path} was renamed before {each} was synced" for each in contents if each.is_relative_to(path)
            )
            existing, entries = existing - {path} | {paths[1]}, entries - {path} | {paths[1]}
        elif name.startswith(("unlink", "rmdir")):
            if path.suffix == ".parquet" or path.name.endswith("wal"):
                yield from (f"{path} was removed before {each} was synced" for each in contents - {path})
            for known in (existing, contents, entries):
                known.discard(path)
        elif name not in ("openat", "ftruncate"):
            contents.add(path)
            if path.name in _LOGS:
                named |= {each for each in existing if each.suffix == ".parquet" and each.name in arguments}


def _paths(name, arguments):
    """Those that the call acts on, the one that it writes first."""
    if name.startswith(("openat", "rename", "unlink", "rmdir", "mkdir")):
        return [Path(folder, path) for folder, path in re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', arguments)]
    files = re.findall(r"\d+<([^>]*)>(?!\(deleted\))", arguments)
    return [Path(file) for file in (files[1:2] if name == "copy_file_range" else files[:1])]
