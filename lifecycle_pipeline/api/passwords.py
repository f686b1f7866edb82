"""Checking passwords: quickly for one that was right before, and ever more slowly after wrong ones."""

import asyncio
import hmac
import math
import secrets
import time
from dataclasses import dataclass

from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool

from lifecycle_pipeline.actions.users import User, check_password, find_user
from lifecycle_pipeline.store.home import Store

_FREE_FAILURES = 5
_LONGEST_WAIT_SECONDS = 60
_MOST_REMEMBERED = 10_000
_MOST_WAITING = 200


@dataclass(frozen=True)
class _Failures:
    count: int
    until: float


class Passwords:
    """Used from the event loop only."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._key = secrets.token_bytes(32)
        # By the stored hash, so that a changed password or a removed user counts at once.
        self._right: dict[str, bytes] = {}
        self._failures: dict[tuple[str, str], _Failures] = {}
        # One at a time: a hash takes 64 MB, and guesses sent together must not outrun their count.
        self._hashing = asyncio.Lock()
        self._waiting = 0

    async def check(self, client: str, name: str, password: str) -> User:
        attempt, digest = (client, name[:100]), hmac.digest(self._key, password.encode(errors="replace"), "sha256")
        if user := self._known(attempt, name, digest):
            return user
        if self._waiting >= _MOST_WAITING:
            raise _come_back("Too many logins are waiting.", 1)
        self._waiting += 1
        try:
            async with self._hashing:
                user = self._known(attempt, name, digest)
                user = user or await run_in_threadpool(check_password, self._store, name, password)
        finally:
            self._waiting -= 1
        if user is None:
            self._count_failure(attempt)
            raise unauthorised("The user name or password is wrong.")
        self._right[user.password_hash] = digest
        self._failures.pop(attempt, None)
        return user

    def _known(self, attempt: tuple[str, str], name: str, digest: bytes) -> User | None:
        # The wait comes first, or the answer would still tell a right guess from a wrong one.
        if (failures := self._failures.get(attempt)) and (wait := failures.until - time.monotonic()) > 0:
            raise _come_back(f"{failures.count} logins with this name have failed.", math.ceil(wait))
        user = find_user(self._store, name)
        return user if user and hmac.compare_digest(self._right.get(user.password_hash, b""), digest) else None

    def _count_failure(self, attempt: tuple[str, str]) -> None:
        count = self._failures.pop(attempt, _Failures(0, 0)).count + 1
        wait = min(2 ** min(count - _FREE_FAILURES, 10), _LONGEST_WAIT_SECONDS) if count >= _FREE_FAILURES else 0
        self._failures[attempt] = _Failures(count, time.monotonic() + wait)
        if len(self._failures) > _MOST_REMEMBERED:
            del self._failures[next(iter(self._failures))]


def unauthorised(problem: str) -> HTTPException:
    return HTTPException(401, problem, {"WWW-Authenticate": 'Basic realm="lifecycle", charset="UTF-8"'})


def _come_back(problem: str, seconds: int) -> HTTPException:
    return HTTPException(429, f"{problem} Try again in {seconds} s.", {"Retry-After": str(seconds)})
