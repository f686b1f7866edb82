"""Which store the definitions serve, and under which names. One Dagster project may have several, beside its own work.

Every name and link rests on it, so it is entered once where definitions are built, and once in each step and tick.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import dagster as dg

_SITE_TAG = "lifecycle/prefix"


@dataclass(frozen=True)
class Site:
    home: str | None = None  # None is $LIFECYCLE_HOME
    prefix: str = ""
    is_shared: bool = False  # the code location is a user's

    def named(self, name: str) -> str:
        """For a job, an op, a sensor, a schedule or a group."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def plain_name(self, name: str) -> str:
        """Empty if it lacks the prefix."""
        return name.removeprefix(self.named("")) if name.startswith(self.named("")) else ""

    def key(self, *path: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, *path] if self.prefix else path)

    def plain_path(self, key: dg.AssetKey) -> Sequence[str]:
        """Empty if it lacks the prefix."""
        return key.path if not self.prefix else key.path[1:] if key.path[0] == self.prefix else ()

    @property
    def run_tags(self) -> dict[str, str]:
        """They tell our jobs' runs from the others of the code location."""
        return {_SITE_TAG: self.prefix or "none"} if self.is_shared else {}

    @contextmanager
    def entered(self) -> Iterator[None]:
        earlier = here()
        _current.set(self)
        try:
            yield
        finally:
            _current.set(earlier)


OWN_LOCATION = Site()
_current = ContextVar("site", default=OWN_LOCATION)


def here() -> Site:
    return _current.get()
