"""What `make lint` cannot see from imports: who runs SQL, and in which order locks are taken."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.store.locks import ORDER, Lock
from lifecycle_pipeline_tests.support import PROJECT, add, define

SOURCE = Path(lp.__file__).parent


def test_nothing_above_the_store_runs_sql_on_it():
    found = [
        f"{path.relative_to(SOURCE)}:{node.lineno}"
        for folder in ("engine", "actions", "demo", "pages", "api", "cli", "orchestration")
        for path in (SOURCE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        if node.attr
        in ("execute", "rows", "value", "column", "mapping", "catalog", "folder_of", "connection", "row", "frame")
        if re.search(r"(store|database|ledger)$", ast.unparse(node.value))
    ]
    assert found == []


def test_each_table_of_the_catalog_is_written_by_one_module(store):
    writers = defaultdict(set)
    for path in {*SOURCE.rglob("*.py")} - {*SOURCE.rglob("migrations/*.py")}:
        writing = r'(?:DELETE FROM|UPDATE|INTO) (\w+)|(?:insert|upsert)\(\s*\w+,\s*"(\w+)"'
        for names in re.findall(writing, path.read_text()):
            writers["".join(names)].add(str(path.relative_to(SOURCE).parent / path.stem))
    tables = set(store.column("SELECT name FROM sqlite_schema WHERE type = 'table'"))
    for table in tables - {"inflow", "rule_work", "sqlite_sequence"}:  # triggers write those
        [owner] = writers[table]
        assert owner.startswith("store/catalog/")


@pytest.mark.parametrize(("first", "second"), [(("d", "database"), ("d", "work")), (("e", "work"), ("d", "work"))])
def test_a_lock_out_of_order_is_refused_though_it_is_free(store, first, second):
    with Lock(store, *first).exclusive("a test"), pytest.raises(AssertionError, match="must be taken before"):
        Lock(store, *second).exclusive("a test").__enter__()


def test_other_work_may_begin_between_the_pieces_of_a_query(store):
    define(store)
    add(store, [("01-01", 1)])
    for piece in lp.query_batches(store, "d", "all"):
        assert (piece["v_SUM"].item(), lp.run(store, "d")[0].rows_in, add(store, [("01-02", 2)])[0].rows) == (1, 1, 1)


def test_the_manual_has_the_order_of_locks_and_every_folder():
    page = (PROJECT / "docs" / "architecture.md").read_text()
    assert tuple(re.findall(r"^\| \d+ \| `(\w+)`", page, re.MULTILINE)) == ORDER
    folders = {path.parent.name for path in SOURCE.glob("*/**/__init__.py")}
    assert {name for name in folders if f"{name}/" not in page} == set()
