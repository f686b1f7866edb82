"""What release 0.1.0 stored opens whole, gives the answers that 0.1.0 gave, and carries on."""

import errno
import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.ageing.clean_up import clean_up
from lifecycle_pipeline.actions.users import check_password
from lifecycle_pipeline.store import catalog, migrations
from lifecycle_pipeline.store.disk import bytes_of_datasets
from lifecycle_pipeline_tests import oracle
from lifecycle_pipeline_tests.formats.samples import FIELDS, NOW, RICH_BATCHES, ZONE, answers, fill_plant, records
from lifecycle_pipeline_tests.soak import LONG, tally
from lifecycle_pipeline_tests.support import Clock, add, at, select
from lifecycle_pipeline_tests.viewing import define_view, history


def opened(home):
    return lp.Store(home, clock=Clock(NOW))


def expected(folder, moment):
    return json.loads((folder / "answers.json").read_text())[moment]


def test_many_may_open_it_at_once_and_it_gives_the_same_answers_before_and_after_taking_work_back(folder):
    with ThreadPoolExecutor(6) as pool:
        *_, store = pool.map(opened, [folder / "store"] * 6)
    assert answers(store) == expected(folder, "store")
    lp.verify(store)
    lp.undo(store, "rich")
    lp.undo(store, "killed")
    lp.rollback_view(store, "nightly")
    assert answers(store) == expected(folder, "taken back")
    lp.verify(store)


def test_its_statistics_keep_past_rows_and_do_not_estimate_past_space(folder):
    store = lp.Store(folder / "store", clock=Clock(NOW + timedelta(days=2)))
    past = {(each.tier, each.name): each.previous for each in lp.stats(store, "rich", period="1 day").measures}
    collected, child, *_ = (status := lp.status(store, "rich")[0]).tiers
    assert (past["all", "rows held"], past["rule_1", "rows held"]) == (status.rows, child.held.rows)
    assert past["collected", "space used"] == pytest.approx(collected.held.bytes, abs=1)
    assert past["rule_1", "space used"] is past["all", "space used"] is None


def test_its_backup_is_restored_and_left_as_it_was(folder):
    files = {path: path.read_bytes() for path in (folder / "backup").rglob("*") if path.is_file()}
    lp.restore(folder / "backup", folder / "restored")
    assert answers(opened(folder / "restored")) == expected(folder, "backup")
    assert {path: path.read_bytes() for path in (folder / "backup").rglob("*") if path.is_file()} == files


def test_it_goes_on_ageing_and_loading(folder):
    store = opened(folder / "store")
    late = [row | {"host": "c"} for row in RICH_BATCHES[1][:40]]
    add(store, late, "rich")
    lp.run_view(store, "nightly")
    store.clock.now = at("04-29")
    lp.run(store, "rich")

    rows = [row for batch in (*RICH_BATCHES, late) for row in batch]
    results = {
        f"{field}_{operation}": (field, operation)
        for field, keys in FIELDS.items()
        for operation in keys.get("operations", ())
        if operation != "GROUPBY"
    }
    held = [row for row in rows if row["t"] >= at("2023-12-01T05:00")]
    by_month = oracle.aggregate(held, "1 month", results, ["host"], ZONE, weight="seconds")
    oracle.assert_rows(lp.query(store, "rich", "month", keys="host"), by_month, ["host"])
    loaded = oracle.aggregate(rows, "1 day", {"load_SUM": ("load", "SUM")}, ["host"], ZONE)
    oracle.assert_rows(lp.sql(store, "rich", "FROM history_nightly WHERE scope = 'day'"), loaded, ["host"])
    lp.verify(store)


def test_records_positions_and_users_carry_over(folder, monkeypatch):
    store = opened(folder / "store")
    [report] = add(store, [record | {"v": 7} for record in records("01-01", "01-03", "04-17")], "keyed")
    assert (report.rejected, report.rows, report.replacing) == (4, 4, 4)

    fill_plant(folder / "plant.db", 6)
    monkeypatch.setenv("PLANT", f"sqlite://{folder / 'plant.db'}")
    lp.pause(store, "plant", "files")
    assert sum(each.rows for each in lp.collect(store, "plant")) == 1
    assert lp.collect(store, "plant", folder / "incoming")[0].repeat
    assert select(store, "SELECT sum(v) FROM collected", "plant") == [(127,)]
    assert check_password(store, "ann", "a password for tests").role == "admin"


def test_a_keyed_file_brings_back_a_value_that_it_had_replaced(folder):
    store = opened(folder / "store")
    assert add(store, records("01-01", "01-02", "04-17"), "keyed")[0].replacing == 1
    assert select(store, "SELECT max(v) FROM collected", "keyed") == [(1,)]


def test_na_is_still_missing_text_in_cells_and_real_text_in_json(folder):
    store = opened(folder / "store")
    (folder / "a.csv").write_text("t,host,v\n2024-05-01,NA,1\n2024-05-02,null,2\n")
    (folder / "a.jsonl").write_text('{"t": "2024-05-03", "host": "NA", "v": 3}\n')
    lp.collect(store, "widened", [folder / "a.csv", folder / "a.jsonl"])
    newest = select(store, "SELECT host FROM collected WHERE t >= '2024-05-01' ORDER BY t", "widened")
    assert newest == [(None,), (None,), ("NA",)]


def test_a_migrated_catalog_is_as_a_new_one(folder, store):
    def shape(of):
        objects = of.rows("SELECT type, name, tbl_name FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'")
        columns = "SELECT name, type FROM pragma_table_info(?)"
        return {tuple(each): {*map(tuple, of.rows(columns, each["name"]))} for each in objects}

    migrated = opened(folder / "store")
    assert (shape(migrated), migrated.value("PRAGMA user_version")) == (shape(store), 2)
    bodies = {(kind, name): json.loads(body) for kind, name, body in migrated.rows("SELECT * FROM definitions")}
    lp.apply(store, json.loads(catalog.definitions.read(migrated).model_dump_json(exclude_defaults=True)))
    assert bodies == {(kind, name): json.loads(body) for kind, name, body in store.rows("SELECT * FROM definitions")}


def test_its_filters_and_hashed_records_are_understood(folder):
    store = opened(folder / "store")
    lp.retract(store, "filtered", lp.batches(store, "filtered")[1].batch, yes=True)
    assert select(store, "SELECT v FROM history_of_a", "filtered") == [(2,)]
    lp.erase(store, "keyed", where="host = 'a'", yes=True)
    [report] = add(store, [record | {"v": 7} for record in records("01-01")], "keyed")
    assert (report.rows, report.rejected) == (2, 2)
    lp.verify(store)


@pytest.mark.parametrize("name", ["lost_to_a_filter", "doubled", "emptied"])
def test_verify_finds_the_histories_that_it_got_wrong(folder, name):
    store = opened(folder / "damaged")
    with pytest.raises(lp.LifecycleError, match="differs from the tiers") as damage:
        lp.verify(store, name)
    [view] = lp.status(store, name)[0].dataset.views
    lp.rebuild_view(store, view, parameters={"h": "a"}, yes=True)
    if "remove the view" in str(damage.value):
        with pytest.raises(lp.LifecycleError, match="differs from the tiers"):
            lp.verify(store, name)
        lp.remove(store, "load view", view, yes=True)
        define_view(store, ["day"], view, [name])
        lp.run_view(store, view)
    assert history(store, "day", "v", view, name) == [10]
    lp.verify(store, name)


def test_a_history_that_only_gained_a_metric_has_lost_no_key(folder):
    store = opened(folder / "store")
    lp.retract(store, "widened", lp.batches(store, "widened")[1].batch, yes=True)
    assert not lp.erase(store, "widened", where="host IS NULL", yes=True).unreached[:-1]
    assert history(store, "day", "host", "all", "widened") == ["a"]


def test_a_bucket_that_keep_removed_stays_missing(folder):
    store = opened(folder / "store")
    define_view(store, ["day"], "recent", ["shortened"])
    add(store, [("04-01 05:00", 5), ("04-16", 7)], "shortened")
    lp.run_view(store, "recent")
    assert history(store, "day", "v", "recent", "shortened") == [7, 10]


def test_one_damaged_dataset_keeps_no_other_shut(folder):
    with (folder / "store" / "datasets" / "killed" / "data.duckdb").open("r+b") as file:
        file.write(bytes(20_000))
    store = opened(folder / "store")
    lp.verify(store, "rich")
    with pytest.raises(lp.LifecycleError, match="cannot be opened"):
        lp.verify(store, "killed")


def test_it_is_read_on_a_disk_that_takes_no_write(folder, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(migrations, "drawing_on_reserve", refuse)
    store = opened(folder / "store")
    assert answers(store) == expected(folder, "store")
    lp.backup(store, folder / "copy")
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        lp.deactivate(store, "rich")
    with closing(sqlite3.connect(folder / "store" / "catalog.sqlite")) as untouched:
        assert untouched.execute("PRAGMA user_version").fetchone() == (1,)
    assert answers(opened(folder / "copy")) == expected(folder, "store")


_KILLED_AT_A_STATEMENT = """
import itertools, os, signal, sys
from lifecycle_pipeline.store.home import Store

count, execute = itertools.count(), Store.execute
for number in map(int, sys.argv[2:]):
    if not os.fork():
        Store.execute = lambda *own: os.kill(os.getpid(), signal.SIGKILL) if next(count) == number else execute(*own)
        Store(f"{sys.argv[1]}/{number}")
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


@pytest.mark.server
def test_a_migration_that_is_killed_happens_whole_the_next_time(folder):
    numbers = range(0, 131, 1 if LONG else 43)
    for number in numbers:
        shutil.copytree(folder / "store", folder / str(number))
    arguments = [sys.executable, "-c", _KILLED_AT_A_STATEMENT, folder, *map(str, numbers)]
    endings = subprocess.check_output(arguments, text=True).split()
    assert (endings[0], endings[-1]) == ("9", "0")
    for number in numbers:
        store = opened(folder / str(number))
        assert answers(store) == expected(folder, "store")
        lp.verify(store)
    tally("migrations", kills=endings.count("9"))


def test_its_databases_are_migrated_through_kills_and_packed_at_the_next_clean_up(folder):
    store = opened(folder / "store")
    before, names = bytes_of_datasets(store.home), [each.dataset.name for each in lp.status(store)]
    (store.folder_of("rich") / "unfinished.duckdb").write_bytes(b"cut short")
    lp.verify(store)
    # As if each new file had taken its name, and the catalog had not heard of it.
    store.execute("UPDATE datasets SET tables_format = 1")
    for name in names:
        clean_up(store, name)
    assert bytes_of_datasets(store.home) < before / 2 and not list(store.home.rglob("unfinished*"))
    assert answers(store) == expected(folder, "store")
