import inspect
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import lifecycle_pipeline as lp
from lifecycle_pipeline.cli.main import build_app
from lifecycle_pipeline.model.advice import ACTIONS, Action, spelled
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.support import Clock, add, at, define, definitions
from lifecycle_pipeline_tests.viewing import define_view

FIELDS = {"k": {"type": "text"}, "v": {"type": "float"}, "w": {"type": "float"}}
# Each with another use of it, which its code must not confirm.
DESTRUCTIVE = {
    "activate": (lp.activate, {"dataset": "d"}, {"dataset": "e"}),
    "erase": (lp.erase, {"dataset": "d", "where": "k = 'a'"}, {"dataset": "d", "where": "k != 'a'"}),
    "retract": (lp.retract, {"dataset": "d", "batch": 3}, {"dataset": "e", "batch": 6}),
    "undo": (lp.undo, {"dataset": "d", "to": 1}, {"dataset": "d", "to": 2}),
    "free_space": (lp.free_space, {"dataset": "d"}, {}),
    "archive": (lp.unassign, {"dataset": "d", "archive": True}, {"dataset": "d", "archive": "elsewhere"}),
    "remove": (lp.remove, {"kind": "dataset", "name": "e"}, {"kind": "view", "name": "n"}),
    "remove_field": (lp.remove_field, {"dataset": "d", "field": "v"}, {"dataset": "d", "field": "w"}),
    "rebuild_view": (lp.rebuild_view, {"view": "n"}, {"view": "n", "parameters": {"p": "1"}}),
}


@pytest.fixture(scope="module")
def aged_once(tmp_path_factory):
    store = lp.Store(tmp_path_factory.mktemp("aged") / "store", create=True, clock=Clock(at("2025-06-01")))
    for name in "de":
        define(store, fields=FIELDS, name=name)
        for day in ("01-01", "01-02", "2025-05-31"):
            add(store, [(day, 1)], name)
            lp.run(store, name)
        lp.deactivate(store, name)
    define_view(store)
    lp.run_view(store, "n")
    return store


@pytest.fixture
def aged(aged_once, tmp_path, clock):
    return lp.Store(shutil.copytree(aged_once.home, tmp_path / "store"), clock=clock)


def code_of(action, store, **options):
    before = list(store.catalog.iterdump())
    with pytest.raises(lp.UnconfirmedError) as unconfirmed:
        action(store, **options)
    assert list(store.catalog.iterdump()) == before
    return unconfirmed.value.code


@pytest.mark.parametrize("name", DESTRUCTIVE)
def test_a_code_outlasts_new_rows_and_confirms_nothing_else(aged, name):
    action, options, others = DESTRUCTIVE[name]
    code = code_of(action, aged, **options)
    assert code_of(action, aged, yes=code, **others) != code
    for dataset in "de":
        add(aged, [("2025-05-31 12:00", 2)], dataset)
        lp.set_tags(aged, dataset, ["changed"])
    code, outdated = code_of(action, aged, yes=code, **options), code
    assert code != outdated
    add(aged, [("2025-05-31 13:00", 4)])
    action(aged, yes=code, **options)


def test_a_code_works_once_and_not_for_a_dataset_made_again(aged):
    code = code_of(lp.erase, aged, dataset="d", start="2025")
    lp.erase(aged, "d", start="2025", yes=code)
    assert code_of(lp.erase, aged, dataset="d", start="2025", yes=code) != code
    codes = []
    for _ in range(2):
        lp.apply(aged, definitions((), name="again"))
        codes.append(code_of(lp.remove, aged, kind="dataset", name="again"))
        lp.remove(aged, "dataset", "again", yes=codes[-1])
    assert codes[0] != codes[1]


def test_each_interface_spells_advice_in_its_own_way(store):
    define(store, active=False)
    with pytest.raises(lp.LifecycleError) as refusal:
        lp.run(store, "d")
    assert refusal.value.advice == "Run lp.activate(store, 'd') first."
    assert [spelled(refusal.value.next_steps, each) for each in ("command", "dagster", "http")] == [
        "Run 'lifecycle activate d' first.",
        'Run the job activate (dataset: "d") first.',
        "Run 'lifecycle activate d' on the server first.",
    ]
    options = (Action(start="2024-01-01", parameters={"h": "a b"}),)
    assert spelled(options, "command") == "--from 2024-01-01 --param 'h=a b'"


def test_all_advice_names_a_real_function_command_and_job(aged, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_HOME", str(aged.home))
    lp.apply(aged, definitions((), name="streamed", sources=[{"kind": "stream"}]))
    jobs = {job.name for job in build_definitions().get_repository_def().get_all_jobs()}
    source = "".join(path.read_text() for path in Path(lp.__file__).parent.rglob("*.py"))
    for name, (command, job) in ACTIONS.items():
        assert CliRunner().invoke(build_app(), [*command.split(), "--help"]).exit_code == 0
        assert job is None or job in jobs
        options = {
            key for call in re.findall(rf'Action\("{name}"([^)]*)', source) for key in re.findall(r"(\w+)=", call)
        }
        assert options <= inspect.signature(getattr(lp, name)).parameters.keys()
