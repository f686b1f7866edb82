"""Built-in structures, which a dataset takes with `structure: NAME`."""

from typing import Any

from lifecycle_pipeline.model.base import InvalidAt


def with_structure(written: dict[str, Any]) -> dict[str, Any]:
    """The written definition, completed by its structure's fields."""
    raise InvalidAt(f"there is no built-in structure '{written['structure']}'", "structure")
