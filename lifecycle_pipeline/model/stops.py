"""A source that waits for a person, and what that person can choose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lifecycle_pipeline.model.advice import Action, Advice

TreatAs = Literal["new", "same"]


@dataclass(frozen=True)
class Stop:
    problem: str
    # Whether it can tell where to go on, if the rows are those that were collected.
    may_be_same: bool = True
    # Whether a value of its cursor can say where to go on.
    has_cursor: bool = False
    # The topics that it concerns.
    topics: Sequence[str] = ()

    @property
    def advice(self) -> Advice:
        same = ("; ", Action(treat_as="same"), " if they were collected before")
        after = ("; ", Action(after="CURSOR"), " to take the rows after the one with that cursor")
        return (
            "It stays stopped until you run rebuild (in Dagster, the job rebuild_source) with one of these: ",
            *(Action(treat_as="new"), " to collect them as new"),
            *(same if self.may_be_same else ()),
            *(after if self.has_cursor else ()),
            ".",
        )
