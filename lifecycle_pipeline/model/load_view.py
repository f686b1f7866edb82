"""A scheduled load of datasets into history tables."""

from typing import Annotated, Literal

import pydantic

from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.dataset import DatasetDefinition

Scope = Literal["hour", "day", "week", "month", "quarter", "year"]


class LoadView(Frozen):
    description: str = ""
    datasets: Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
    scopes: Annotated[tuple[Scope, ...], pydantic.Field(min_length=1)]
    fields: dict[str, tuple[str, ...]] = pydantic.Field(default_factory=dict)

    def check_against(self, name: str, dataset: DatasetDefinition) -> None:
        """Raises InvalidAt, located within the view, where it does not suit one of its datasets."""
