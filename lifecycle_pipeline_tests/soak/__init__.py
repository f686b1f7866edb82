"""Proof that nothing is lost. Each test has a quick, seeded form, and a long one under `make soak`."""

import json
import os
import random

LONG = os.environ.get("HYPOTHESIS_PROFILE") == "soak"
# Processes that are started from here take the same seed.
SEED = int(os.environ.setdefault("SOAK_SEED", str(random.randrange(2**32) if LONG else 1)))
TALLY = "tally: "


def tally(title, **counts):
    """The run ends with the sums of these, from all tests and their processes."""
    print(f"\n{TALLY}{json.dumps([title, counts])}", flush=True)  # noqa: T201
