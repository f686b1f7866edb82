"""Accepting posts. Small ones that wait together become one batch, and each keeps a receipt of its own."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import xxhash

from lifecycle_pipeline.actions.collecting.batch import BatchFilter
from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.reports import Report
from lifecycle_pipeline.model.advice import Action
from lifecycle_pipeline.model.input import Overlap
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.model.sizes import counted
from lifecycle_pipeline.reading.typed import Typed
from lifecycle_pipeline.sources.base import Delivery, SourceError
from lifecycle_pipeline.sources.stream import stream_of
from lifecycle_pipeline.store import catalog
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.session import Collecting, collecting

_SMALL_BYTES = 1_000_000
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")


class PausedError(SourceError):
    """The stream takes nothing for now."""


@dataclass(frozen=True)
class Post:
    """One JSON record, an array of them, or lines. Equal bodies are one post, unless their keys differ."""

    body: bytes
    idempotency_key: str = ""
    # With a choice, its rows are judged as a file's are.
    overlap: Overlap | None = None

    @cached_property
    def content_hash(self) -> str:
        key = self.idempotency_key.encode()
        return xxhash.xxh3_128_hexdigest(b"%d:%b%b" % (len(key), key, self.body))

    @cached_property
    def lines(self) -> bytes:
        """The records, one to a line. Empty unless it is small and plainly laid out.

        A cut in the wrong place leaves lines that are no JSON, and then the post is read as it came.
        """
        text = self.body.strip() if len(self.body) <= _SMALL_BYTES and not self.overlap else b""
        if text.startswith(b"[") and text.endswith(b"]") and b"[" not in text[1:]:
            text = _BETWEEN_RECORDS.sub(b"}\n{", text[1:-1].strip())
        return text + b"\n" if text.startswith(b"{") and text.count(b"\n") == text.count(b"\n{") else b""

    @cached_property
    def rows(self) -> int:
        return self.lines.count(b"\n")


@contextmanager
def streaming(store: Store, name: str) -> Iterator[tuple[Collecting, str]]:
    """A session for what is sent over HTTP, with the stream's label."""
    # A post's receipt is in one of two tables, so two servers must not look for it at once.
    with collecting(store, name, posts=True) as session:
        dataset, label = session.dataset, stream_of(session.dataset.definition).label
        if (state := catalog.source_states.read(store, dataset, label)).paused:
            advice = ("Send it again after ", Action("resume", dataset=name), ".")
            raise PausedError(f"The stream of '{name}' is paused.", advice)
        yield session, label
    if state.backlog is None:
        catalog.source_states.note_caught_up(store, dataset, label)


def accept_posts(store: Store, name: str, posts: Sequence[Post]) -> list[Report]:
    """A report for each, once it is on disk. A refusal is in its report."""
    with streaming(store, name) as (session, label):
        dataset = session.dataset
        if dataset.definition.keys:
            # The same record may be sent again in order to bring its earlier value back.
            posts = [replace(post, idempotency_key=post.idempotency_key or os.urandom(16).hex()) for post in posts]
        reports: dict[str, Report] = {}
        fresh = []
        for post in {post.content_hash: post for post in posts}.values():
            if batch := catalog.batches.of_post(store, dataset, post.content_hash):
                reports[post.content_hash] = Report(label, batch, repeat=True)
            else:
                fresh.append(post)
        reports |= zip((post.content_hash for post in fresh), _accept(session, label, fresh), strict=True)
    answers = []
    for post in posts:
        answers.append(report := reports[post.content_hash])
        if not report.refusal:
            reports[post.content_hash] = Report(label, report.batch, repeat=True)
    return answers


def _accept(session: Collecting, label: str, posts: list[Post]) -> Iterator[Report]:
    # Order matters only where a record may replace another.
    order = sorted(range(len(posts)), key=lambda at: not session.dataset.definition.keys and bool(posts[at].lines))
    reports: list[Report] = []
    for is_small, run in groupby((posts[at] for at in order), lambda post: bool(post.lines)):
        reports += (_gathered if is_small else _one_by_one)(session, label, list(run))
    return (report for _, report in sorted(zip(order, reports, strict=True), key=lambda pair: pair[0]))


def _one_by_one(session: Collecting, label: str, posts: list[Post]) -> list[Report]:
    reports: list[Report] = []
    for overlap, alike in groupby(posts, lambda post: post.overlap):
        deliveries = [Delivery(label, post.body, post.content_hash) for post in alike]
        reports += accept_all(session, deliveries, overlap=overlap, is_judged=bool(overlap))
    return reports


def _gathered(session: Collecting, label: str, posts: list[Post]) -> list[Report]:
    """Reading takes as long for one row as for hundreds. If any row is not plainly good, each post is judged alone."""
    if len(posts) > 1:
        content_hash = xxhash.xxh3_128_hexdigest("".join(post.content_hash for post in posts).encode())
        body = b"".join(post.lines for post in posts)
        delivery = Delivery(f"{label}, {counted(len(posts), 'post')}", body, content_hash, tolerant=True)
        with suppress(_NotAllGood):
            [report] = accept_all(session, [delivery], filters=[_Receipts(session.store, session.dataset, posts)])
            if not report.refusal:
                return [Report(label, report.batch, post.rows) for post in posts]
    return _one_by_one(session, label, posts)


class _NotAllGood(Exception):
    pass


class _Receipts(BatchFilter):
    def __init__(self, store: Store, dataset: Dataset, posts: list[Post]) -> None:
        self._store = store
        self._dataset = dataset
        self._posts = posts
        self._good = 0

    def sift(self, typed: Typed) -> Typed:
        self._good += typed.rows.height
        return typed

    def finish(self) -> None:
        # The batch may be read again.
        good, self._good = self._good, 0
        if good != sum(post.rows for post in self._posts):
            raise _NotAllGood

    def commit(self, batch: int) -> None:
        catalog.batches.add_posts(self._store, self._dataset, batch, (post.content_hash for post in self._posts))
