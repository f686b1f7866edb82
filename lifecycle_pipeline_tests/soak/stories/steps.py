"""What stories are made of. Each value of `v` is a power of two, so a sum tells exactly which rows it holds."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing import clean_up as cleaning
from lifecycle_pipeline_tests.soak.searching import files_holding
from lifecycle_pipeline_tests.support import at

SECRET = "secret-Qx7"
FIELDS = {"k": {"type": "text"}, "v": {"type": "integer", "operations": ["SUM"]}}
SOURCE_VARIABLE = "SOAK_SOURCE"
SOURCE_ADDRESS = f"${{{SOURCE_VARIABLE}}}"


class Midway(Enum):
    """What an interruption may leave, other than the step done or not begun."""

    NOTHING = auto()
    SAME_ROWS = auto()  # the rows of before or of after, in any tier
    SOME_ROWS = auto()


@dataclass(frozen=True)
class Step:
    name: str
    act: Callable
    held: int | None = None  # the sum of v in all tiers afterwards, if it changes
    midway: Midway = Midway.NOTHING
    hours: int = 1  # since the step before
    stage: int = 0  # how far the source has grown
    repeatable: bool = True  # whether doing it twice is the same as once
    deferring: bool = False  # whether it may succeed and leave work to the next clean-up
    check: Callable = lambda store: None  # what else must hold once it is done


@dataclass(frozen=True)
class Story:
    steps: list[Step]
    files: dict = field(default_factory=dict)
    # A source cannot be wound back with the store, so each stage of its growth is a source of its own.
    servers: Callable = lambda folder: nullcontext([])
    sizes: dict = field(default_factory=dict)  # the product's constants, made small enough for a few rows to reach
    marks: Sequence = ()  # for the tests that live it


def rows(*triples):
    return [{"t": at(t).isoformat(), "k": k, "v": v} for t, k, v in triples]


def collect(*names, **options):
    return lambda store: lp.collect(
        store, "d", [store.home.parent / "in" / f"{name}.jsonl" for name in names], **options
    )


def poll(store):
    lp.collect(store, "d")


def activate(store):
    lp.activate(store, "d", yes=True)


def deactivate(store):
    lp.deactivate(store, "d")


def cycle(store):
    for rule in range(1, len(lp.status(store, "d")[0].tiers)):
        lp.restart(store, "d", rule)
    lp.run(store, "d")


def clean_up(store):
    for each in lp.status(store):
        cleaning.clean_up(store, each.dataset.name)


def retract(source):
    """The batch that has this in the name of its source, or the batch 0, which never exists."""

    def act(store):
        lp.retract(store, "d", sum(each.batch for each in lp.batches(store, "d") if source in each.source), yes=True)

    return act


def secret_is_gone(store):
    clean_up(store)
    assert files_holding(SECRET, store.home, store.home.parent / "out") == []
