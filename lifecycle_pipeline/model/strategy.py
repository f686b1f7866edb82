"""Rules, and the strategies that chain them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self

from pydantic import Discriminator, Tag, model_validator

from lifecycle_pipeline.model.base import Frozen, InvalidAt
from lifecycle_pipeline.model.periods import Age, Grain

MAX_RULES = 8


class Rule(Frozen):
    older_than: Age
    aggregate: Grain | None = None
    delete: bool = False
    every: Age = Age(1, "hour")
    description: str = ""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.delete and self.aggregate:
            raise ValueError("a rule either aggregates or deletes, not both: make it two rules")
        if not self.delete and not self.aggregate:
            raise ValueError("a rule needs 'aggregate: GRAIN' or 'delete: true'")
        if self.older_than.count == 0:
            raise InvalidAt("an age must be more than zero", "older_than")
        return self

    def __str__(self) -> str:
        return f"older than {self.older_than}: {f'aggregate to {self.aggregate}' if self.aggregate else 'delete'}"


RuleOrName = Annotated[
    Annotated[Rule, Tag("(rule)")] | Annotated[str, Tag("(name)")],
    Discriminator(lambda value: "(name)" if isinstance(value, str) else "(rule)"),
]


class Strategy(Frozen):
    rules: tuple[RuleOrName, ...]
    description: str = ""


def check_chain(rules: Sequence[Rule]) -> None:
    if not 1 <= len(rules) <= MAX_RULES:
        raise InvalidAt(f"a strategy has 1 to {MAX_RULES} rules, not {len(rules)}")
    for index, (earlier, later) in enumerate(pairwise(rules), start=1):
        if earlier.aggregate is None:
            raise InvalidAt("no rule can follow a delete rule: there is at most one, and it comes last", index)
        if later.older_than.length <= earlier.older_than.length:
            raise InvalidAt(f"ages must rise, but '{later.older_than}' follows '{earlier.older_than}'", index)
        if later.aggregate and later.aggregate.length < earlier.aggregate.length:
            raise InvalidAt(f"grains cannot get finer, but '{later.aggregate}' follows '{earlier.aggregate}'", index)
        if later.aggregate and not earlier.aggregate.fits_in(later.aggregate):
            raise InvalidAt(f"'{later.aggregate}' is not a multiple of the grain before, '{earlier.aggregate}'", index)
