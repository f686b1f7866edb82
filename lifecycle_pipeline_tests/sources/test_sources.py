import re
import sys
from datetime import timedelta

import pytest
from polars.exceptions import PanicException

import lifecycle_pipeline as lp
from lifecycle_pipeline.actions.collecting.polling import has_news
from lifecycle_pipeline.actions.collecting.source_control import pause, resume, source_status
from lifecycle_pipeline.model.errors import DefinitionError, InputError
from lifecycle_pipeline.sources.secrets import expanded_url, scrubbed
from lifecycle_pipeline.store.catalog.definitions import load_dataset
from lifecycle_pipeline_tests.support import PROJECT, at, define, select

FEW = {"kind": "monte_carlo", "rows": 25}
DATABASE = {"kind": "database", "table": "readings", "cursor": "id"}
KAFKA = {"kind": "kafka", "brokers": "127.0.0.1:1", "topics": "cpu"}


def news(store):
    return has_news(store, load_dataset(store, "d"))


def accepted(store):
    return lp.status(store, "d")[0].accepted


def test_a_panic_in_one_source_stops_no_other(store, monkeypatch):
    def panic(*_):
        raise PanicException("unknown type")

    monkeypatch.setattr("lifecycle_pipeline.sources.database.DatabaseSource.deliveries", panic)
    define(store, sources=[DATABASE | {"url": "${URL}"}, FEW])
    with pytest.raises(InputError, match="unknown type"):
        lp.collect(store, "d")
    assert accepted(store) == 25


def test_a_failing_source_backs_off_and_the_others_go_on(store, clock, tmp_path):
    define(store, sources=[DATABASE | {"url": f"sqlite://{tmp_path}/absent.db"}, FEW])
    with pytest.raises(InputError, match="There is no database at"):
        lp.collect(store, "d")
    assert accepted(store) == 25
    waits = []
    for _ in range(8):
        failing = source_status(store)[0]
        waits.append((failing.next_try - clock.now).seconds)
        assert not news(store)
        assert source_status(store)[0] == failing
        clock.now = failing.next_try
        news(store)
    assert waits == [10, 20, 40, 80, 160, 320, 600, 600]
    assert [each.state for each in source_status(store)] == ["failing", "current"]
    assert not (tmp_path / "absent.db").exists()


def test_a_paused_source_is_not_read(store):
    define(store, sources=[FEW | {"name": "one"}, FEW | {"name": "two", "seed": 2}])
    assert pause(store, "d", "two") == ["two"]
    lp.collect(store, "d")
    assert (accepted(store), news(store)) == (25, False)
    resume(store, "d")
    assert news(store)
    assert source_status(store)[1].lag == "25 rows"


@pytest.mark.parametrize(
    "sources",
    [
        [FEW | {"name": "one"}, FEW | {"name": "one", "seed": 2}],
        [DATABASE | {"url": f"postgresql://{user}@127.0.0.1/db"} for user in ("north", "south")],
    ],
)
def test_two_sources_cannot_share_a_position(store, sources):
    with pytest.raises(DefinitionError, match="another source goes by"):
        define(store, sources=sources)
    assert not lp.status(store)


@pytest.mark.parametrize(
    "source",
    [
        DATABASE | {"url": "postgresql://me:hunter2@127.0.0.1/db"},
        DATABASE | {"url": "mysql://me@example.org:hunter2@127.0.0.1/db"},
        DATABASE | {"url": "postgresql://me:hun/t@er2@127.0.0.1/db"},
        DATABASE | {"url": "postgresql://127.0.0.1/db?user=me&password=hunter2"},
        KAFKA | {"options": {"sasl.password": "hunter2"}},
        {"kind": "files", "path": "abfs://b/x", "options": {"account_key": "hunter2"}},
        {"kind": "files", "path": "https://127.0.0.1/x", "options": {"headers": {"Authorization": "Bearer hunter2"}}},
        {"kind": "files", "path": "https://127.0.0.1/x", "options": {"headers": [["Authorization", "hunter2"]]}},
        {"kind": "files", "path": "https://127.0.0.1/x", "options": {"logins": [{"password": "hunter2"}]}},
        {"kind": "files", "path": "s3://b/x", "options": {"client_kwargs": {"aws_secret_access_key": "hunter2"}}},
    ],
)
def test_a_secret_in_a_definition_is_refused_without_being_repeated(store, source):
    with pytest.raises(DefinitionError, match="never stored") as refusal:
        define(store, sources=[source])
    assert "er2" not in str(refusal.value)


def test_a_header_may_name_its_scheme_before_the_variable(store):
    options = {"headers": {"Authorization": "Bearer ${TOKEN}"}}
    define(store, sources=[{"kind": "files", "path": "https://127.0.0.1/x", "options": options}])
    assert "Bearer ${TOKEN}" in lp.export(store)


def test_secrets_are_escaped_in_urls_and_hidden_in_errors(monkeypatch):
    monkeypatch.setenv("PASSWORD", "p@ss/word")
    monkeypatch.setenv("URL", "mysql://me:hunter2@db/plant")
    assert expanded_url("mysql://me:${PASSWORD}@db/plant") == "mysql://me:p%40ss%2Fword@db/plant"
    assert expanded_url("${URL}") == "mysql://me:hunter2@db/plant"
    assert scrubbed("no p%40ss%2Fword, no hunter2", "${PASSWORD} ${URL}") == "no ${PASSWORD}, no ${URL}"


def test_a_missing_variable_or_client_is_named(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    define(store, sources=[DATABASE | {"url": "${NO_SUCH_URL}"}, KAFKA])
    with pytest.raises(InputError, match=r"(?s)NO_SUCH_URL is not set.*pip install .lifecycle-pipeline\[kafka\]"):
        lp.collect(store, "d")


def test_the_documented_kind_works_by_its_entry_point(store, tmp_path, monkeypatch):
    page = (PROJECT / "docs" / "sources" / "adding-a-kind.md").read_text()
    (tmp_path / "logbook.py").write_text(re.search(r"```python\n(# logbook.py.*?)```", page, re.S)[1])
    group, point = re.search(r'\[project.entry-points."(.*)"\]\n(.*)', page).groups()
    (installed := tmp_path / "logbook-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: logbook\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n{point.replace(chr(34), '')}\n")
    monkeypatch.syspath_prepend(tmp_path)
    define(store, sources=[{"kind": "logbook", "folder": str(tmp_path)}, FEW])
    for number in range(2):
        (tmp_path / f"{number}.json").write_text('{"t": "2024-01-01", "v": 1}')
        assert news(store)
        lp.collect(store, "d")
    assert (accepted(store), news(store)) == (27, False)
    (installed / "entry_points.txt").unlink()
    assert [each.state for each in source_status(store, check=True)] == ["failing", "current"]


def test_monte_carlo_gives_the_same_rows_for_a_seed(store):
    fields = {"host": {"type": "text"}, "load": {"type": "float", "min": 0, "max": 1}}
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        define(store, fields=fields, name=name, sources=[FEW | {"rows": 5001, "seed": seed, "gaps": 0.3}])
        lp.collect(store, name)
    a, b, c = (select(store, "FROM collected ORDER BY ALL", name) for name in "abc")
    assert (len(a), len(c), a == b, a == c) == (5001, 5001, True, False)


def test_monte_carlo_keeps_up_with_the_clock(store, clock):
    define(store, sources=[{"kind": "monte_carlo", "start": "2025-05-31", "series": 2, "gaps": 0, "late": 0}])
    lp.collect(store, "d")
    clock.now += timedelta(minutes=10)
    lp.collect(store, "d")
    assert select(store, "SELECT count(*), count(DISTINCT t), max(t) FROM collected") == [
        (2900, 1450, at("2025-06-01 00:09"))
    ]
