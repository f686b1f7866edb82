"""Slices of work and their partial states, in a folder that the store's machine shares with its workers.

Nothing here opens the catalog or a DuckDB file. A partial state counts for nothing until the store commits it.
"""

import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter
from xxhash import xxh3_64_digest

from lifecycle_pipeline.engine.summarising import Summary, in_slices, summarise_here
from lifecycle_pipeline.engine.time_ranges import Task
from lifecycle_pipeline.model.errors import NotFoundError
from lifecycle_pipeline.store.segments.files import partials_folder

_TASKS_PER_SLICE = 16
_FEWEST_SLICES, _MOST_SLICES = 8, 500
_RELEASE = version("lifecycle-pipeline")
_TASKS = TypeAdapter(list[Task])
# A partial state's file is a checksum, the number of tasks that it covers, and their states in Arrow's format.
_WORD = 8


def slice_count(tasks: int) -> int:
    """A step in Dagster costs as much as several ranges of time do."""
    return min(tasks, _MOST_SLICES, max(_FEWEST_SLICES, tasks // _TASKS_PER_SLICE))


def summarise_slice(folder: Path, number: int) -> int:
    """A worker's part. Returns how many ranges of time it summarised. Doing it twice, even at once, does no harm."""
    try:
        tasks = _TASKS.validate_json(_slice_path(folder, number).read_bytes())
    except FileNotFoundError:
        raise NotFoundError(
            f"This worker cannot find {_slice_path(folder, number)}.",
            "Unless the run has ended, mount the folder at that path, and install the same release as the store's.",
        ) from None
    done = 0
    for covered, states in in_slices(summarise_here(tasks), tasks[0].layout):
        _write_partial(_partial_path(folder, number, done), len(covered), states)
        done += len(covered)
    return done


@dataclass
class Handover:
    """The store's part. Its folder is new each time, so no state of other rows or of another definition is in it."""

    folder: Path
    slices: list[Sequence[Task]]
    done_here: list[Task] = field(default_factory=list)

    def summaries(self, wait_for: Callable[[Path], None]) -> Iterator[Summary]:
        """As `summarise_here` gives them. `wait_for` returns once the file is there or will not come."""
        for number, tasks in enumerate(self.slices):
            done = 0
            while done < len(tasks):
                wait_for(path := _partial_path(self.folder, number, done))
                if not (partial := _take_partial(path)):
                    self.done_here += tasks[done:]
                    yield from summarise_here(tasks[done:])
                    break
                covered, states = partial
                yield Summary(list(tasks[done : done + covered]), states)
                done += covered


@contextmanager
def handing_over(tasks: Sequence[Task]) -> Iterator[Handover]:
    """Cuts tasks of one dataset and layout into slices of neighbours."""
    count = slice_count(len(tasks))
    slices = [tasks[start:end] for start, end in pairwise(len(tasks) * edge // count for edge in range(count + 1))]
    folder = partials_folder(tasks[0].segments[0]) / os.urandom(8).hex()
    folder.mkdir(parents=True)
    try:
        for number, share in enumerate(slices):
            _slice_path(folder, number).write_bytes(_TASKS.dump_json(list(share)))
        yield Handover(folder, slices)
    finally:
        # Renamed first, so that no worker adds a file while it is being emptied.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(folder.with_suffix(".ended")), ignore_errors=True)


def _slice_path(folder: Path, number: int) -> Path:
    # A worker of another release, whose states may mean something else, does not find it.
    return folder / f"{number}-for-{_RELEASE}.json"


def _partial_path(folder: Path, number: int, first_task: int) -> Path:
    return folder / f"{number}-from-{first_task}.states"


def _write_partial(path: Path, covered: int, states: pl.DataFrame) -> None:
    """Never makes the folder, so that a late worker leaves nothing behind. The checksum stands in for a sync."""
    buffer = io.BytesIO()
    states.write_ipc(buffer, compression="lz4")
    content = covered.to_bytes(_WORD) + buffer.getbuffer()
    unfinished = path.with_name(f"{os.urandom(8).hex()}.unfinished")
    unfinished.write_bytes(xxh3_64_digest(content) + content)
    unfinished.replace(path)


def _take_partial(path: Path) -> tuple[int, pl.DataFrame] | None:
    """None unless it arrived whole."""
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_WORD), file.read()
        path.unlink()
    except FileNotFoundError:
        return None
    if checksum != xxh3_64_digest(content):
        return None
    return int.from_bytes(content[:_WORD]), pl.read_ipc(content[_WORD:])
