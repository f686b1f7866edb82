"""Kills the servers if their supervisor is itself killed. It reads their ids, a line each, until its input ends."""

import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def kill_with_descendants(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            # Stopped first, so that it starts no child after they are listed.
            process.suspend()
            kill_with_descendants(process.children())
            process.kill()


def watch(ids: Iterable[str]) -> None:
    family: set[psutil.Process] = set()
    for line in ids:
        family = {each for each in family if each.is_running()}
        with suppress(psutil.NoSuchProcess):
            family.add(psutil.Process(int(line)))
    kill_with_descendants(family)


if __name__ == "__main__":
    # The terminal sends these to the supervisor too, which then stops the servers in good order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    watch(sys.stdin)
