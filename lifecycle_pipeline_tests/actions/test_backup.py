import shutil
import sqlite3
from contextlib import closing

import duckdb
import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.recovering.backup import backup, restore
from lifecycle_pipeline.actions.recovering.erase import erase
from lifecycle_pipeline.actions.recovering.undo import undo
from lifecycle_pipeline.actions.recovering.verify import verify
from lifecycle_pipeline.model.errors import DamageError, NotFoundError, RefusedError, RuleError
from lifecycle_pipeline.store.maintenance.clean_up import needs_clean_up
from lifecycle_pipeline_tests.support import add, define, select


@pytest.fixture
def aged(store, tmp_path):
    define(store, publish=str(tmp_path / "out"))
    add(store, [("01-01", 1), ("01-02", "x"), ("02-01", 2)])
    lp.run(store, "d", as_of="2024-01-20")
    return store


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def test_a_restored_store_has_everything_and_the_backup_is_only_read(aged, tmp_path, clock):
    backup(aged, tmp_path / "backup")
    add(aged, [("03-01", 4)])
    before = contents(tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "a [b]* x=9'")
    restored = lp.Store(tmp_path / "a [b]* x=9'", clock=clock)
    assert lp.export(restored) == lp.export(aged)
    assert len(select(restored, "FROM rejected")) == 1
    undo(restored, "d")
    assert select(restored, "SELECT v FROM collected ORDER BY t") == [(1,), (2,)]
    assert contents(tmp_path / "backup") == before


def test_a_copied_store_never_touches_the_original_or_what_it_published(aged, tmp_path, clock):
    aged.catalog.close()
    copy = lp.Store(shutil.copytree(aged.home, tmp_path / "copy"), clock=clock)
    before = contents(aged.home, tmp_path / "out")
    lp.run(copy, "d")
    assert str(tmp_path / "out") in str(erase(copy, "d", end="2024-01-15", yes=True))
    undo(copy, "d")
    assert select(copy, "SELECT v FROM collected") == [(2,)]
    assert contents(aged.home, tmp_path / "out") == before


def test_nothing_is_copied_over_other_files(aged, tmp_path):
    backup(aged, tmp_path / "backup")
    for folder in (tmp_path / "backup", tmp_path / "out", aged.home / "inside"):
        with pytest.raises(RefusedError):
            backup(aged, folder)
    with pytest.raises(RefusedError, match="not empty"):
        restore(tmp_path / "backup", aged.home)
    with pytest.raises(NotFoundError):
        restore(tmp_path / "out", tmp_path / "new")


def test_a_newer_format_is_refused_untouched(aged, tmp_path):
    newer = backup(aged, tmp_path / "backup").target
    with closing(sqlite3.connect(newer / "catalog.sqlite")) as catalog:
        catalog.execute("PRAGMA user_version = 99")
    before = contents(newer)
    for attempt in (lambda: restore(newer, tmp_path / "new"), lambda: lp.Store(newer)):
        with pytest.raises(RefusedError, match="format 99"):
            attempt()
    assert before.items() <= contents(newer).items()
    assert not contents(tmp_path / "new")


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def in_database(store, statement):
    with duckdb.connect(store.folder_of("d") / "data.duckdb") as connection:
        connection.execute(statement)


def flip_every_block(store):
    path = store.folder_of("d") / "data.duckdb"
    for place in range(13_000, path.stat().st_size, 2**18):
        flip(path, place)


def file_in(store, folder):
    return next((store.folder_of("d") / folder).iterdir())


DAMAGE = {
    "does not match its checksum": lambda store: flip(file_in(store, "collected"), 40),
    r"parquet \(2 rows\) is missing": lambda store: file_in(store, "collected").unlink(),
    "rejected rows": lambda store: file_in(store, "rejected").write_bytes(b""),
    "data.duckdb is missing": lambda store: (store.folder_of("d") / "data.duckdb").unlink(),
    "data.duckdb cannot be": flip_every_block,
    "rule_1 has 0 rows": lambda store: in_database(store, "DELETE FROM rule_1"),
    "repeat another": lambda store: in_database(store, "INSERT INTO rule_1 FROM rule_1"),
    "3 rows were accepted": lambda store: store.execute("UPDATE datasets SET accepted = 3"),
    "the ledger says 2": lambda store: store.execute("UPDATE segments SET live_rows = 2"),
}


@pytest.mark.parametrize("named", DAMAGE)
def test_verify_names_the_damage(aged, named):
    DAMAGE[named](aged)
    with pytest.raises(DamageError, match=named):
        verify(aged)


def test_a_damaged_segment_stops_its_rule_and_the_rest_is_still_backed_up(aged, tmp_path):
    flip(file_in(aged, "collected"), 40)
    with pytest.raises(RuleError, match="checksum"):
        lp.run(aged, "d")
    with pytest.raises(DamageError, match="All the rest was copied"):
        backup(aged, tmp_path / "backup")
    assert select(lp.Store(tmp_path / "backup"), "SELECT v_SUM FROM rule_1") == [(1,)]


def test_a_backup_is_as_private_as_its_store(aged, tmp_path):
    aged.home.chmod(0o700)
    assert backup(aged, tmp_path / "backup").target.stat().st_mode & 0o777 == 0o700


def test_clean_up_removes_stray_files_but_not_for_an_old_catalog(aged, tmp_path):
    dataset, folder = lp.status(aged)[0].dataset, aged.folder_of("d") / "collected"
    assert not needs_clean_up(aged, dataset)
    (folder / "stray.parquet").touch()
    assert needs_clean_up(aged, dataset)
    clean_up(aged, "d")
    backup(aged, tmp_path / "backup")
    add(aged, [("03-01", 4)])
    lp.run(aged, "d")
    with closing(sqlite3.connect(tmp_path / "backup" / "catalog.sqlite")) as old:
        old.backup(aged.catalog)
    with pytest.raises(DamageError, match="different times"):
        clean_up(aged, "d")
    assert len(list(folder.iterdir())) == 2
