"""How far a source has got: a value for each of its files, partitions or tables."""

from collections.abc import Mapping

from pydantic import JsonValue

Position = Mapping[str, JsonValue]
