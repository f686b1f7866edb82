"""One poll of a paged service: its pages in batches, and of those the new rows."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.model.stops import Stop
from lifecycle_pipeline.sources.base import Delivery, SourceError, SourceStoppedError, Step
from lifecycle_pipeline.sources.http import Page, PagedSource
from lifecycle_pipeline.sources.http_client import Client, RateLimitedError
from lifecycle_pipeline.sources.http_json import without_root
from lifecycle_pipeline.sources.http_memory import CursorRetyped, Memory
from lifecycle_pipeline.sources.http_rows import Basis, Lines, Rows

ROWS_PER_BATCH = 100_000
_BYTES_PER_BATCH, _SECONDS_PER_BATCH = 16_000_000, 2


@dataclass
class _Batch:
    pages: list[Lines] = field(default_factory=list)
    bookmark: Any = None
    is_last: bool = False
    # It came after these pages, which still count.
    error: Exception | None = None


def _next_batch(pages: Iterator[Page], bookmark: Any) -> _Batch:
    batch, rows, size, deadline = _Batch(bookmark=bookmark), 0, 0, time.monotonic() + _SECONDS_PER_BATCH
    try:
        for page in pages:
            batch.pages += [Lines.of(page.rows)] if page.rows else []
            batch.bookmark = page.bookmark
            rows, size = rows + len(page.rows), size + (len(batch.pages[-1].content) if page.rows else 0)
            if rows >= ROWS_PER_BATCH or size >= _BYTES_PER_BATCH or time.monotonic() > deadline:
                return batch
    except Exception as error:
        batch.error = error
    batch.is_last = True
    return batch


class Poll:
    def __init__(self, source: PagedSource, definition: DatasetDefinition, position: Position, now: int) -> None:
        self._source, self._definition, self._now, self._started = source, definition, now, time.monotonic()
        self._stored: dict[str, Any] = dict(position)
        cursor, keys = source.steering
        self._basis = Basis.of(definition, cursor and without_root(cursor), list(map(without_root, keys)))
        self._resume: Any = None
        self._doubted: list[tuple[pl.DataFrame, list[bytes]]] = []

    def deliveries(self) -> Iterator[Delivery | Step]:
        source = self._source
        try:
            if (former := self._stored.get("basis", {}).get("cursor", self._basis.cursor)) != self._basis.cursor:
                problem = f"Its position is a value of '{former}', and the cursor is now '{self._basis.cursor}'."
                raise SourceError(problem, "Change it back, or give the source a new name to read it from the start.")
            with closing(Client(source.url, source.request_headers, source.seconds_to_wait)) as client:
                for each in self._passes(client):
                    self._stored = {
                        key: value for key, value in {**self._stored, **each.step}.items() if value is not None
                    }
                    yield each
        except Exception as error:
            # A source that never worked keeps no position, so its address can still be corrected.
            step: dict[str, Any] = {"failed": True, "resume": None} if self._stored else {}
            if isinstance(error, RateLimitedError):
                # A long list would otherwise start again after each limit, and never reach its end.
                seconds = time.monotonic() - self._started + error.seconds
                step |= {"not_before": self._now + int(seconds * 1e6), "resume": self._resume}
            yield Step(step)
            raise

    def _passes(self, client: Client) -> Iterator[Delivery | Step]:
        try:
            memory, is_resumed = self._memory(), "resume" in self._stored
            yield from self._pass(client, memory)
            if memory.has_lost_track and memory.since and not is_resumed:
                # Ids that have started again lie below what was asked for.
                yield from self._pass(client, memory := self._memory("since"))
            has_started_again = memory.has_lost_track and memory.has_met_rows_below_floor and not is_resumed
        except CursorRetyped:
            has_started_again = True
        if has_started_again:
            are_new = self._are_new(
                f"The rows that were read last are gone, and the values of '{self._basis.cursor}' have started again "
                "or are of another type."
            )
            memory = self._memory("since", "floor", "window", "basis", "resume", "far")
            yield from (each for each in self._pass(client, memory, may_resume=False) if are_new)
        yield from self._settled(memory)
        done = dict.fromkeys(("failed", "resume", "not_before", "treat_as")) | {"polled": self._now}
        step = {**memory.finishing(self._source.late_rows, self._now, looks_far=self._source.looks_far), **done}
        yield Step({key: value for key, value in step.items() if value != self._stored.get(key)})

    def _memory(self, *forgotten: str) -> Memory:
        stored = {key: value for key, value in self._stored.items() if key not in forgotten}
        return Memory(stored, self._basis, self._definition.input.rows == "events")

    def _pass(self, client: Client, memory: Memory, *, may_resume: bool = True) -> Iterator[Delivery]:
        bookmark = self._stored.get("resume", {}).get("at") if may_resume else None
        pages, self._doubted = self._source.pages(client, memory.since, bookmark), []
        may_resume &= memory.since is not None or "since" not in self._stored
        # The service works on the next pages while these are written.
        with ThreadPoolExecutor(1) as ahead:
            batch: _Batch | None = _next_batch(pages, bookmark)
            while batch:
                coming = None if batch.is_last else ahead.submit(_next_batch, pages, batch.bookmark)
                if batch.pages:
                    rows = Rows(batch.pages, self._definition, memory.columns)
                    found, is_new, is_doubted = memory.sift(rows)
                    if is_doubted.any():
                        self._doubted.append((found.filter(is_doubted), rows.lines(is_doubted)))
                    yield from self._delivery(memory, rows, found, is_new)
                if batch.error:
                    self._resume = memory.pausing(batch.bookmark) if may_resume else None
                    raise batch.error
                batch = coming.result() if coming else None

    def _settled(self, memory: Memory) -> Iterator[Delivery]:
        if not self._doubted:
            return
        found = pl.concat(each for each, _ in self._doubted)
        is_new, is_unclear = memory.settle(found)
        if is_unclear.any() and self._are_new(
            f"{counted(int(is_unclear.sum()), 'row')} may be new, or may be collected ones that have changed: they "
            "have the cursor, time and GROUPBY fields of fewer that are gone. 'keys' would tell them apart."
        ):
            is_new |= is_unclear
        lines, self._doubted = Lines.of([line for _, lines in self._doubted for line in lines]), []
        yield from self._delivery(memory, Rows([lines], self._definition, memory.columns), found, is_new)

    def _are_new(self, problem: str) -> bool:
        if (choice := self._stored.get("treat_as")) is None:
            raise SourceStoppedError(Stop(problem))
        return bool(choice == "new")

    def _delivery(self, memory: Memory, rows: Rows, found: pl.DataFrame, chosen: pl.Series) -> Iterator[Delivery]:
        if chosen.any():
            reader = rows.reader(chosen, are_first=memory.is_blank)
            step = memory.taking(found["mark"].filter(chosen))
            # The position alone says what was read: equal pages are different rows.
            yield Delivery(self._source.label, reader, os.urandom(16).hex(), step, tolerant=True)
