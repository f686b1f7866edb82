"""Hosts, topics or columns in a definition: a list, or text with commas."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _names(written: Any) -> Any:
    return [name.strip() for name in written.split(",")] if isinstance(written, str) else written


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_names), Field(min_length=1)]
