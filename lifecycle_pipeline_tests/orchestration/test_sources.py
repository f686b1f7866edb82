import lifecycle_pipeline as lp
from lifecycle_pipeline.orchestration.factory import build_definitions
from lifecycle_pipeline_tests.orchestration.driving import (
    addresses,
    deliver,
    follow,
    launch,
    launchpad,
    links,
    page,
    read,
    tick,
)
from lifecycle_pipeline_tests.support import define, select


def test_lag_and_last_error_are_shown_also_while_a_source_is_paused(store, instance, tmp_path):
    absent = {"kind": "database", "url": f"sqlite://{tmp_path}/*absent*.db", "table": "t", "cursor": "id"}
    define(store, sources=[{"kind": "monte_carlo", "rows": 25}, absent])
    defs = build_definitions()
    assert launch(instance, "pause_source", {"dataset": "d", "source": "monte_carlo"}, defs=defs).success
    assert not tick(instance, "collect_new_rows", defs=defs).run_requests
    tick(instance, "report_changes", defs=defs)
    shown = page(instance, "sources")
    # A long path makes an entry go on under a second label.
    entries = [(label[:4], read(entry)) for label, entry in shown.items() if label.startswith("d #")]
    failing, paused = (" ".join(text for label, text in entries if label == own) for own in ("d #2", "d #1"))
    assert entries[0][0] == "d #2"
    assert "There is no database at" in failing and "*absent*" in failing
    assert paused.startswith("paused") and "Lag: 25 rows" in paused
    assert (shown["failing"], shown["paused"]) == (1, 1)

    assert launch(instance, *launchpad(addresses({"": shown["d #1"]})["resume_source"]), defs=defs).success
    assert [run.success for run in follow(instance, "collect_new_rows", defs=defs)] == [True]
    assert select(store, "SELECT count(*) FROM collected") == [(25,)]


def test_a_refused_file_is_trouble_until_it_is_cured_or_gone(store, instance, tmp_path):
    def trouble():
        tick(instance, "report_changes", defs=defs)
        checked = {each.name: each.passed for each in lp.checks(store)}
        is_failing, entry = bool(page(instance, "sources")["failing"]), read(page(instance, "overview")["d"])
        assert is_failing == entry.startswith("trouble") == (not checked["sources_work"])
        return is_failing and entry

    define(store, rules=(), sources=[{"kind": "files", "path": str(tmp_path / "*.csv")}])
    defs = build_definitions()
    for name, value in {"a": 1, "b": 2, "c": 3}.items():
        deliver(tmp_path / f"{name}.csv", f"t,v\n2024-01-01T00:00:00Z,{value}\n")
    follow(instance, "collect_new_rows", defs=defs)
    assert "2 files refused" in trouble()
    (tmp_path / "c.csv").unlink()
    [refused] = follow(instance, "collect_new_rows", defs=defs)
    assert "1 file refused" in trouble()
    assert launch(instance, *launchpad(links(refused)["overlap: replace"]), defs=defs).success
    assert not trouble() and select(store, "SELECT v FROM collected") == [(2,)]
