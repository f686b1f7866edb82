import json
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache

import pytest

from lifecycle_pipeline_tests.soak import SEED, TALLY

pytest.register_assert_rewrite("lifecycle_pipeline_tests.soak.life", "lifecycle_pipeline_tests.soak.stories")


@pytest.fixture(scope="session")
def life_of(tmp_path_factory):
    """Gives a story's life, with its servers started and one uninterrupted run to compare with."""
    from lifecycle_pipeline_tests.soak.life import Life
    from lifecycle_pipeline_tests.soak.stories import STORIES

    with ExitStack() as running:

        @cache
        def lived(name):
            folder = tmp_path_factory.mktemp(name)
            life = Life(name, folder / "world", running.enter_context(STORIES[name].servers(folder)))
            life.run_whole()
            return life

        yield lived


def pytest_terminal_summary(terminalreporter):
    sums = defaultdict(Counter)
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for line in report.capstdout.splitlines():
            if line.startswith(TALLY):
                title, counts = json.loads(line.removeprefix(TALLY))
                sums[title].update(counts)
    if sums:
        terminalreporter.section(f"counts, with SOAK_SEED={SEED}")
    for title, counts in sorted(sums.items()):
        terminalreporter.line(f"{title}: " + ", ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in counts.items()))
