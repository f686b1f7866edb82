"""What each tier keeps of a dataset's fields."""

from dataclasses import dataclass

from lifecycle_pipeline.model.field import GROUPBY
from lifecycle_pipeline.model.resolved import COLLECTED, Dataset


@dataclass(frozen=True)
class TierField:
    name: str
    type: str
    operations: tuple[str, ...]
    columns: tuple[str, ...]
    description: str
    unit: str
    indexed: bool


def tier_fields(dataset: Dataset, tier: str) -> list[TierField]:
    """The fields that a tier holds. A delete rule's child has none."""
    definition = dataset.definition
    layouts = {child.name: child.layout for child in dataset.children}
    uses: dict[str, dict[str, str]] = {name: {} for name in definition.fields}
    if layout := layouts.get(tier):
        for key in (layout.time, *layout.keys):
            uses[key.name][GROUPBY] = key.name
        for result in layout.results:
            uses[result.column.name][result.operation] = result.name
    return [
        TierField(
            *(name, field.type, tuple(uses[name]), tuple(uses[name].values()) or (name,)),
            *(field.description, field.unit, tier == COLLECTED and name in definition.indexed_fields),
        )
        for name, field in definition.fields.items()
        if tier == COLLECTED or uses[name]
    ]
