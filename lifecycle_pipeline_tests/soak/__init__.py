"""Proof that nothing is lost. Each test has a quick, seeded form, and a long one under `make soak`."""

import os
import random

LONG = os.environ.get("HYPOTHESIS_PROFILE") == "soak"
SEED = int(os.environ.get("SOAK_SEED") or (random.randrange(2**32) if LONG else 1))


def tally(**counts):
    """`pytest -s` shows it."""
    print(  # noqa: T201
        "\nsoak:", ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items()), f"(seed {SEED})"
    )
