"""Clients are optional extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle_pipeline.model.extras import install_advice
from lifecycle_pipeline.sources.base import SourceError


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SourceError(f"The client for {extra} is not installed ({error}). {install_advice(extra)}") from None
