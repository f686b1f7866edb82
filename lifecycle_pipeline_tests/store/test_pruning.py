from datetime import timedelta

import lifecycle_pipeline as lp
from lifecycle_pipeline_tests.support import define, offer
from lifecycle_pipeline_tests.viewing import define_view, history

HOURLY_STATISTICS = {"inflow", "levels", "rule_work"}


def rows_in_catalog(store):
    tables = store.column("SELECT name FROM sqlite_schema WHERE type = 'table'")
    return {table: store.value(f"SELECT count(*) FROM {table}") for table in tables if table not in HOURLY_STATISTICS}


def test_the_catalog_levels_off_under_a_delete_rule_and_the_statistics_stay(store, clock):
    define(store, ["1 hour: 1 hour", "2 hours: delete"], undo_window="1 hour")
    counts = []
    for _ in range(16):
        offer(store, [{"t": clock.now, "v": 1}])
        clock.now += timedelta(hours=1)
        lp.run(store, "d")
        counts.append(rows_in_catalog(store))
    assert counts[-1] == counts[-8]
    assert "Applied" in str(lp.logs(store, since="1 year")[0])
    for _ in range(2):
        clock.now += timedelta(days=35)
        lp.run(store, "d")
    clock.now += timedelta(days=1)
    offer(store, [{"t": clock.now - timedelta(days=1), "v": 1}])
    lp.run(store, "d")
    totals = {each.name: each.value for each in lp.stats(store, "d", period="1 year").of("all")}
    assert (totals["rows collected"], totals["rows moved"], lp.verify(store)[0].deleted) == (17, 34, 17)
    assert store.value("SELECT count(*) FROM inflow") == 2


def test_a_source_passes_over_a_file_that_is_long_gone_and_a_view_still_gets_its_rows(store, clock, tmp_path):
    (path := tmp_path / "in" / "log").parent.mkdir()
    path.write_text("t,v\n2024-01-01,1\n")
    define(store, ["1 day: delete"], sources=[{"kind": "files", "path": str(path.parent)}])
    define_view(store, ["year"])
    lp.run_view(store, "n")
    lp.collect(store, "d")
    for value in (2, 4, 8, 16):
        offer(store, [{"t": clock.now - timedelta(days=2), "v": value}])
        lp.run(store, "d")
        clock.now += timedelta(days=3)
        if value > 4:
            lp.run_view(store, "n")
    path.rename(path.with_name("log.1")).write_text("t,v\n2024-01-01,1\n2026-01-01,32\n")
    assert [report.rows for report in lp.collect(store, "d")] == [1]
    assert history(store, "year") == [1, 30]
    assert len(lp.batches(store)) < 6
