"""Clients are optional extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle_pipeline.sources.base import SourceError


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        command = f'pip install ".[{extra}]"'
        problem = f"The client for {extra} is not installed ({error}). In the project's folder, run: {command}"
        raise SourceError(problem) from None
