"""The system drops all of a process's POSIX locks on a file when the process closes that file anywhere."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.tables.database import open_for_writing
from lifecycle_pipeline_tests.support import define

NOTE = "INSERT INTO backups VALUES ('{}', 0)"


def elsewhere(store, statement):
    program = f"import sys; from lifecycle_pipeline.store.home import Store; s = Store(sys.argv[1]); {statement}"
    return subprocess.Popen([sys.executable, "-c", program, store.home], stdout=subprocess.PIPE, text=True)


def test_commits_after_a_plain_copy_reach_other_processes(store, tmp_path):
    shutil.copytree(store.home, tmp_path / "copy")
    # Any program that closes the catalog removes its log, if it thinks that it is the last.
    outsider = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); print(*c.execute('SELECT path FROM backups'))"
    line = [sys.executable, "-Sc", f"{outsider}; c.close()", store.home / "catalog.sqlite"]
    subprocess.run(line, check=True)
    store.execute(NOTE.format("later"))
    assert subprocess.check_output(line, text=True) == "('later',)\n"


def test_a_plain_copy_during_a_transaction_lets_no_second_writer_in(store, tmp_path):
    with store.transaction():
        store.execute(NOTE.format("first"))
        shutil.copytree(store.home, tmp_path / "copy")
        other = elsewhere(store, f"print(flush=True); s.execute({NOTE.format('second')!r})")
        other.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            other.wait(0.2)
    other.communicate()
    assert [path for (path,) in store.rows("SELECT path FROM backups ORDER BY rowid")] == ["first", "second"]


def test_a_plain_copy_leaves_data_duckdb_guarded(store, tmp_path):
    define(store)
    with open_for_writing(store, load_dataset(store, "d")):
        shutil.copytree(store.home, tmp_path / "copy")
        assert Lock(store, "d", "database").activity()


def test_the_last_to_close_leaves_all_in_the_catalog_itself(store):
    second = lp.Store(store.home)
    store.execute(NOTE.format("kept"))
    store.catalog.close()
    assert (store.home / "catalog.sqlite-wal").exists()
    second.catalog.close()
    assert not (store.home / "catalog.sqlite-wal").exists()
    with closing(sqlite3.connect(store.home / "catalog.sqlite")) as catalog:
        assert catalog.execute("SELECT path FROM backups").fetchall() == [("kept",)]
