import gzip
import os

import pytest

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.polling import has_news
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline_tests.reading.support import parquet
from lifecycle_pipeline_tests.support import at, define, select

FIELDS = {"k": {"type": "text"}, "v": {"type": "float"}}


@pytest.fixture
def folder(store, tmp_path):
    (path := tmp_path / "incoming").mkdir()
    watch(store, path)
    return path


def watch(store, folder, **options):
    define(store, fields=FIELDS, sources=[{"kind": "files", "path": str(folder)}], input=options)


def news(store):
    return has_news(store, load_dataset(store, "d"))


def taken(store):
    rows = sum(report.rows for report in lp.collect(store, "d"))
    assert not news(store)
    return rows


def test_a_relative_path_counts_from_the_definition_file(store, tmp_path):
    (incoming := tmp_path / "odd [name]" / "in").mkdir(parents=True)
    (incoming / "a.csv").write_text("t\n2024-01-01\n")
    definition = "datasets: {d: {time_field: t, fields: {t: {type: date}}, sources: [{kind: files, path: in/*.csv}]}}"
    (path := incoming.with_name("d.yaml")).write_text(definition)
    lp.apply(store, path)
    assert taken(store) == 1


def test_only_new_files_that_hold_data_are_news(store, folder):
    for name in (".hidden.csv", "a.csv.part", "_SUCCESS", "~$book.xlsx"):
        (folder / name).write_text("junk")
    (folder / "empty.csv").touch()
    assert not news(store)
    (folder / "a.csv").write_text("t,v\n2024-01-01,1\n")
    assert (news(store), taken(store)) == (True, 1)
    (folder / "a.csv").rename(folder / "a.csv.1")
    assert taken(store) == 0


def test_a_folder_that_cannot_be_listed_is_named_and_the_rest_is_taken(store, folder, monkeypatch):
    for name in ("locked", "lost+found"):
        (folder / name).mkdir()
    (folder / "a.csv").write_text("t,v\n2024-01-01,1\n")
    listing = os.scandir

    def as_a_plain_user(path):  # root may list anything
        if str(path).startswith(str(folder / "lo")):
            raise PermissionError(13, "Permission denied", path)
        return listing(path)

    monkeypatch.setattr(os, "scandir", as_a_plain_user)
    with pytest.raises(InputError, match="locked was refused") as refusal:
        lp.collect(store, "d")
    assert "lost+found" not in str(refusal.value)
    assert lp.status(store, "d")[0].accepted == 1


def test_an_empty_name_is_not_the_current_folder(store, folder, monkeypatch):
    (folder / "a.csv").write_text("t,v\n2024-01-01,1\n")
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match="name is empty"):
        lp.collect(store, "d", [""])


def test_a_refused_file_waits_until_it_or_the_definition_changes(store, folder):
    (folder / "a.csv").write_text("t,x\n2024-01-01,1\n")
    (folder / "b.csv").write_text("t,v\n2024-01-01,2\n")
    for text in ("t,y\n2024-01-02,10\n", None):
        with pytest.raises(InputError, match=r"a\.csv was refused"):
            lp.collect(store, "d")
        assert (news(store), lp.collect(store, "d")) == (False, [])
        if text:
            (folder / "a.csv").write_text(text)
    watch(store, folder, unknown_fields="ignore")
    assert (taken(store), lp.status(store, "d")[0].accepted) == (1, 2)


@pytest.mark.parametrize(
    "content",
    [
        b't,k,v\n2024-01-01,a,10\n2024-01-02,"b\nc",25\n',
        b'{"t": "2024-01-01", "k": "a", "v": 10}\n{"t": "2024-01-02", "k": "b\\nc", "v": 25}',
        b'[{"t": "2024-01-01", "k": "a", "v": 10},\n{"t": "2024-01-02", "k": "b\\nc", "v": 25}]',
        gzip.compress(b't,k,v\n2024-01-01,a,10\n2024-01-02,"b\nc",25\n'),
        parquet(t=[at("01-01"), at("01-02")], k=["a", "b\nc"], v=[10, 25]),
    ],
    ids=["csv", "lines", "array", "gzip", "parquet"],
)
def test_nothing_half_written_is_taken(store, folder, content):
    for size in [*range(1, len(content), len(content) // 20), len(content)]:
        (folder / "growing").write_bytes(content[:size])
        taken(store)
    assert select(store, "SELECT k, v FROM collected ORDER BY t") == [("a", 10), ("b\nc", 25)]
    assert select(store, "FROM rejected") == []


def test_a_last_line_without_a_line_end_is_taken_once_the_file_has_settled(store, folder):
    (path := folder / "a.csv").write_text("t,v\n2024-01-01,1\n2024-01-02,2")
    assert taken(store) == 1
    os.utime(path, (0, 0))
    assert taken(store) == 1


def test_partition_folders_supply_columns_and_tell_equal_files_apart(store, folder):
    for key in "ab":
        (folder / f"k={key}").mkdir()
        (folder / f"k={key}" / "part-0").write_bytes(parquet(t=[at("01-01")], v=[1]))
    assert (taken(store), select(store, "SELECT k FROM collected ORDER BY k")) == (2, [("a",), ("b",)])


@pytest.mark.parametrize(("pattern", "value"), [("**/*.csv", 1), ("*", 1), ("*/0/*", 1), ("_temp*/0/*.csv", 2)])
def test_a_wildcard_leads_into_no_folder_of_unfinished_files(store, folder, pattern, value):
    for number, name in enumerate(("done", "_temporary"), start=1):
        (folder / name / "0").mkdir(parents=True)
        (folder / name / "0" / "a.csv").write_text(f"t,v\n2024-01-0{number},{number}\n")
    lp.collect(store, "d", [folder / pattern])
    assert select(store, "SELECT v FROM collected") == [(value,)]


def test_the_home_of_an_unknown_user_is_refused(store):
    with pytest.raises(DefinitionError, match="no user has the name"):
        watch(store, "~incoming/*.csv")
