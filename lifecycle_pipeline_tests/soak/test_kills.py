"""Real SIGKILLs at random moments. The same store is killed again and again, during its recovery too."""

import multiprocessing
import os
import random
import signal
from collections import Counter

import pytest

from lifecycle_pipeline_tests.soak import LONG, SEED, life, tally
from lifecycle_pipeline_tests.soak.forking import forking

pytestmark = pytest.mark.server


def live(world, first, pipe):
    for number in range(first, len(life.STEPS)):
        pipe.send(number)
        life.take(world, number)
    pipe.send(len(life.STEPS))


def killed(world, first, seconds):
    """Returns the number of the step that the process was at."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = forking().Process(target=live, args=(world, first, theirs))
    process.start()
    number = ours.recv()
    process.join(seconds)
    process.kill()
    process.join()
    while ours.poll():
        number = ours.recv()
    assert process.exitcode == -signal.SIGKILL or number == len(life.STEPS), life.STEPS[number].name
    return number


def test_no_acknowledged_row_is_lost_or_doubled(tmp_path, states):
    world, chance, kills, lives = tmp_path / "world", random.Random(SEED), Counter(), 0
    wanted, seconds = int(os.environ.get("SOAK_KILLS", 1000 if LONG else 10)), 0.3
    while kills.total() < wanted:
        life.begin(world)
        number, lives = 0, lives + 1
        while number < len(life.STEPS) and kills.total() < wanted:
            first, number = number, killed(world, number, chance.uniform(0, seconds))
            # On any machine, a process gets past a step now and then. The quick form strides through one life.
            seconds *= 0.7 if LONG and number > first else 1.3
            if number < len(life.STEPS):
                kills[life.STEPS[number].name] += 1
                number += life.check_interrupted(world, number, states)
        for rest in range(number, len(life.STEPS)):
            life.take(world, rest)
        assert life.observe(world, len(life.STEPS)) == states[-1]
        tally(kills=kills.total(), use_cases_hit=len(kills), lives=lives)
