"""Proof that nothing is lost. Each test has a quick, seeded form, and a long one under `make soak`."""

import itertools
import json
import os
import random

from hypothesis import settings

LONG = os.environ.get("HYPOTHESIS_PROFILE") == "soak"
# Processes that are started from here take the same seed.
SEED = int(os.environ.setdefault("SOAK_SEED", str(random.randrange(2**32) if LONG else 1)))
TALLY = "tally: "


def covering(*choices):
    """Every combination in the long form. In the quick one, each value of each list at least once."""
    if LONG:
        return list(itertools.product(*choices))
    return [tuple(each[at % len(each)] for each in choices) for at in range(max(map(len, choices)))]


def examples(quick, long):
    """Hypothesis's settings for a test that makes a store for each example."""
    return settings(max_examples=long if LONG else quick)


def tally(title, **counts):
    """The run ends with the sums of these, from all tests and their processes."""
    print(f"\n{TALLY}{json.dumps([title, counts])}", flush=True)  # noqa: T201
