"""Real SIGKILLs at random moments. The same store is killed again and again, during its recovery too."""

import multiprocessing
import os
import random
import signal
from collections import Counter

import pytest

from lifecycle_pipeline_tests.soak import LONG, SEED, tally
from lifecycle_pipeline_tests.soak.forking import forking
from lifecycle_pipeline_tests.soak.stories import MARKED, STORIES

pytestmark = pytest.mark.server

KILLS = int(os.environ.get("SOAK_KILLS", 1000 if LONG else 16))


def share_of(story):
    """The kills are dealt out over the steps of all stories."""
    hands = [name for name, each in STORIES.items() for _ in each.steps]
    return max(1, sum(hands[kill * len(hands) // KILLS] == story for kill in range(KILLS)))


def live(life, first, pipe):
    for number in range(first, len(life.steps)):
        pipe.send(number)
        life.take(number)
    pipe.send(len(life.steps))


def killed(life, first, seconds):
    """Returns the number of the step that the process was at."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = forking().Process(target=live, args=(life, first, theirs))
    process.start()
    number = ours.recv()
    process.join(seconds)
    process.kill()
    process.join()
    while ours.poll():
        number = ours.recv()
    assert process.exitcode == -signal.SIGKILL or number == len(life.steps), life.steps[number].name
    return number


@pytest.mark.parametrize("story", MARKED)
def test_no_acknowledged_row_is_lost_or_doubled(life_of, story):
    life, chance, wanted = life_of(story), random.Random(SEED), share_of(story)
    kills, seconds = Counter(), 0.2
    while kills.total() < wanted:
        life.begin()
        number = 0
        while number < len(life.steps) and kills.total() < wanted:
            first, number = number, killed(life, number, chance.uniform(0, seconds))
            # On any machine, a process gets past a step now and then. The quick form strides through one life.
            seconds *= 0.7 if number == len(life.steps) or (LONG and number > first) else 1.3
            if number < len(life.steps):
                kills[number] += 1
                number += life.check_interrupted(number)
        for rest in range(number, len(life.steps)):
            life.take(rest)
        life.check_done(len(life.steps) - 1)
    tally("kills", kills=kills.total(), steps_hit=len(kills))
