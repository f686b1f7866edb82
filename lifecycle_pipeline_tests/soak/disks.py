"""A life on a small disk of its own, which fills up or turns read-only. Runs in a private mount namespace."""

import os
import random
import re
import subprocess
from collections import Counter
from contextlib import contextmanager

from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.store.disk import is_about_the_disk
from lifecycle_pipeline_tests.soak import LONG, SEED, tally
from lifecycle_pipeline_tests.soak.life import Life
from lifecycle_pipeline_tests.soak.stories.steps import clean_up
from lifecycle_pipeline_tests.support import command

ROOM = [0, 20_000, 45_000, 70_000, 100_000, 150_000, 300_000, 600_000, 1_200_000]


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


@contextmanager
def full(disk, room=0):
    space = os.statvfs(disk)
    with (disk / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, space.f_bavail * space.f_frsize - room)
    yield
    (disk / "ballast").unlink()


@contextmanager
def read_only(folder):
    mount("--bind", "-o", "ro", folder, folder)
    yield
    subprocess.run(["umount", "--lazy", folder], check=True)


def fails(life, number, trouble):
    with trouble:
        try:
            life.take(number)
        except Exception as error:
            is_explained = isinstance(error, LifecycleError) and re.search(
                "space left|read-?only|disk", str(error), re.I
            )
            assert is_explained or is_about_the_disk(error), (
                f"{life.steps[number].name}: {error!r} does not name the cause"
            )
            return True
    return False


def check_command(store, trouble):
    with trouble:
        said = command(str(store), "run", "d")
    assert said.returncode == 1 and "Traceback" not in said.stderr and "disk" in said.stderr, said


def main(life):
    world, disk, chance, failures = life.world, life.world.parent, random.Random(SEED), Counter()
    mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", disk)
    life.begin()
    for number, step in enumerate(life.steps):
        if step.name == "first cycle":
            check_command(world / "store", read_only(world))
            check_command(world / "store", full(disk))
        folders = [folder for folder in (world, world / "store" / "datasets") if folder.exists()]
        troubles = [("read_only", read_only(folder)) for folder in folders]
        troubles += [("full", full(disk, room)) for room in ROOM]
        for kind, trouble in troubles if LONG else chance.sample(troubles, number % 2):
            if not fails(life, number, trouble):
                break
            failures[kind] += 1
            if life.check_interrupted(number):
                break
        else:
            life.take(number)
        if step.deferring:
            with life.opened(number) as store:
                clean_up(store)
        if LONG or number % 2:
            life.check_done(number)
    assert failures["full"]
    tally("steps that failed on a disk", **failures)


if __name__ == "__main__":
    main(Life.from_arguments())
