"""Folders named COLUMN=VALUE, as Spark and Hive write them."""

from urllib.parse import unquote

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: str) -> dict[str, str | None]:
    named = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, sign, value in named if sign}
