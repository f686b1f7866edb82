"""Rows that are sent over HTTP. There is nothing to poll: this holds the settings."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from lifecycle_pipeline.model.dataset import DEFAULT_LOG_FILE_MEGABYTES, DatasetDefinition
from lifecycle_pipeline.model.periods import Age
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Source


def _megabytes(written: Any) -> int:
    number = re.fullmatch(r"([0-9]{2}) ?(?:MB)?", str(written), re.I)
    if not number or not 10 <= int(number[1]) <= 50:
        raise ValueError("give a size from 10 MB to 50 MB")
    return int(number[1])


class StreamSource(Source):
    log_file_size: Annotated[int, BeforeValidator(_megabytes)] = DEFAULT_LOG_FILE_MEGABYTES
    authentication: bool = True
    offer_retention: bool = True

    @property
    def identity(self) -> str:
        return "stream"

    def backlog(self, position: Position) -> int:
        return 0

    def deliveries(self, position: Position) -> Iterator[Delivery]:
        return iter(())


def stream_of(definition: DatasetDefinition) -> StreamSource:
    """A dataset that declares none takes posts with the defaults."""
    declared = (source for source in definition.sources if source.get("kind") == "stream")
    return StreamSource.model_validate(next(declared, {"kind": "stream"}))


def with_offered_retention(definition: DatasetDefinition) -> DatasetDefinition:
    """A stream never ends. Like any rule, this one deletes nothing until its plan is confirmed."""
    streams = any(source.get("kind") == "stream" for source in definition.sources)
    decided = definition.strategy or definition.retention or definition.archived_at_grain
    if decided or not streams or not stream_of(definition).offer_retention:
        return definition
    return definition.model_copy(update={"retention": Age(1, "day")})
