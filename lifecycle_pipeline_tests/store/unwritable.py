"""Stores on a small disk of their own, which fills up or turns read-only. Runs in a private mount namespace."""

import gc
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.recovering.free_space import free_space
from lifecycle_pipeline.model.errors import UnconfirmedError
from lifecycle_pipeline.store.tables.database import Database
from lifecycle_pipeline_tests.support import add, at, command, define, select

ROWS = 200_000


def fill(disk):
    with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(max(1, shutil.disk_usage(disk).free)))


@contextmanager
def full(disk):
    fill(disk)
    yield
    (disk / "ballast").unlink()


@contextmanager
def read_only(disk):
    subprocess.run(["mount", "--bind", "-o", "ro", disk, disk], check=True)
    yield
    subprocess.run(["umount", "--lazy", disk], check=True)


def check_reading(home, outside, aged=ROWS):
    store = lp.Store(home)
    assert [each.accepted for each in lp.status(store)] == [ROWS + 1, 1]
    assert select(store, "SELECT coalesce(sum(_rows), 0) FROM rule_1") == [(aged,)]
    assert select(store, "SELECT (SELECT count(*) FROM rule_1), v FROM collected", "young") == [(0, 7)]
    for name, rows in (("d", ROWS + 1), ("young", 1)):
        assert lp.query(store, name, "1 year")["_rows"].sum() == rows
    assert [each.held for each in lp.verify(store)] == [ROWS + 1, 1]
    assert lp.backup(store, outside / os.urandom(4).hex()).datasets[0].held == ROWS + 1
    return store


def main(disk, outside):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    store = lp.Store(outside / "store", create=True)
    for name in ("d", "young"):
        define(store, ["7 days: 1 day"], name=name)
    times = pl.datetime_range(at("01-01"), at("12-31"), "1m", eager=True).head(ROWS)
    lp.collect(store, "d", pl.DataFrame({"t": times}).with_columns(v=pl.col("t").hash() / 7))
    add(store, [{"t": store.clock(), "v": 1}])
    add(store, [("01-01", 7)], "young")
    # What a kill or a full disk leaves: a commit that never happened, and one that the catalog has yet to learn of.
    store.execute("UPDATE datasets SET commit_pending = 1")
    shutil.copytree(store.home, outside / "before")
    store.execute("UPDATE datasets SET commit_pending = 0")
    replay_last_commit = Database.replay_last_commit

    def unless_a_move(database):
        if '"move"' in database.row("SELECT statements FROM data.last_commit")[0]:
            shutil.copytree(store.home, outside / "between", dirs_exist_ok=True)
        replay_last_commit(database)

    with patch.object(Database, "replay_last_commit", unless_a_move):
        lp.run(store, "d")
    shutil.copytree(store.home, outside / "open")
    shutil.copytree(store.home, outside / "log only", ignore=shutil.ignore_patterns("*-shm", "locks"))
    store.catalog.close()

    for trouble in (read_only, full):
        for state in ("store", "open", "log only", "before", *["between"] * (trouble is full)):
            home = shutil.copytree(outside / state, disk / "store")
            with trouble(disk):
                reader = check_reading(home, outside, 0 if state == "before" else ROWS)
                if state == "store":
                    with pytest.raises((OSError, sqlite3.OperationalError)):
                        add(reader, [("01-01", 1)]) if trouble is full else lp.deactivate(reader, "d")
            if state == "store":
                assert lp.collect(reader, "young", pl.DataFrame({"t": [at("01-02")], "v": [1.0]}))[0].rows == 1
            del reader
            gc.collect()
            shutil.rmtree(home)

    # The catalog cannot learn of the last commit here, but a copy of it can.
    home = shutil.copytree(outside / "between", disk / "between")
    with read_only(disk):
        assert lp.backup(lp.Store(home), outside / "rescued").datasets[0].held == ROWS + 1

    home = shutil.copytree(outside / "store", disk / "store")
    fill(disk)
    said = command(str(home), "sql", "d", "SELECT count(*) FROM collected", "--format", "csv")
    assert said.stdout.split() == ["count_star()", "1"], said
    clean_up(lp.Store(home), "d")
    fill(disk)  # with whatever that has let go of
    with pytest.raises(UnconfirmedError, match="1 cycle of 'd'"):
        free_space(lp.Store(home))
    assert free_space(lp.Store(home), yes=True).bytes > ROWS * 5
    assert shutil.disk_usage(disk).free > ROWS * 5
    check_reading(home, outside)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
