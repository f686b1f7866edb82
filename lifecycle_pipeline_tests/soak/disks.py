"""A dataset's life on a small disk of its own, which fills up or turns read-only. Runs in a private mount namespace."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from lifecycle_pipeline.actions.ageing.tidy import tidy
from lifecycle_pipeline.cli.main import is_about_the_disk
from lifecycle_pipeline_tests.soak import LONG, SEED, life, tally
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


def fails(world, number, trouble):
    with trouble:
        try:
            life.take(world, number)
        except Exception as error:
            assert is_about_the_disk(error), f"{life.STEPS[number].name}: {error!r} does not name the cause"
            return True
    return False


def check_command(store, trouble):
    with trouble:
        said = command(str(store), "run", "d")
    assert said.returncode == 1 and "Traceback" not in said.stderr and "disk" in said.stderr, said


def main(disk, states):
    mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", disk)
    world, chance, failures = disk / "world", random.Random(SEED), Counter()
    life.begin(world)
    for number, step in enumerate(life.STEPS):
        if step.name == "first cycle":
            check_command(world / "store", read_only(world))
            check_command(world / "store", full(disk))
        folders = [folder for folder in (world, world / "store" / "datasets") if folder.exists()]
        troubles = [("read_only", read_only(folder)) for folder in folders]
        troubles += [("full_disk", full(disk, room)) for room in ROOM]
        for kind, trouble in troubles if LONG else chance.sample(troubles, number % 2):
            if not fails(world, number, trouble):
                break
            failures[kind] += 1
            if life.check_interrupted(world, number, states):
                break
        else:
            life.take(world, number)
        if step.name == "replace it":
            # A changed record is acknowledged once the catalog has it, and clean-up may have to put it in place.
            with life.opened(world, number) as store:
                tidy(store, "keyed")
        if LONG or number % 2:
            assert life.observe(world, number) == states[number + 1], step.name
    assert failures["full_disk"]
    tally(**failures)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.load(sys.stdin))
