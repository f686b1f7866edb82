"""Watching a large store: the overview and checks of 200 datasets, and statistics after a million tiny batches."""

from datetime import UTC, datetime, timedelta

import polars as pl

import lifecycle_pipeline as lp
from benchmarks.harness import command, figure, heading, median, options, scratch, target
from lifecycle_pipeline.model.periods import DAY

RULES = [
    {"older_than": "7 days", "aggregate": "1 hour"},
    {"older_than": "3 months", "aggregate": "1 day"},
    {"older_than": "5 years", "delete": True},
]
FIELDS = {"t": {"type": "datetime"}, "host": {"type": "text"}} | {f"m{n}": {"type": "float"} for n in range(10)}
DATASET = {"time_field": "t", "timezone": "America/New_York", "strategy": "standard", "fields": FIELDS}


def aged_store(home, count):
    """Every tier of every dataset holds rows, and none is due."""
    store, now = lp.Store(home, create=True), datetime.now(UTC)
    names = [f"d{number}" for number in range(count)]
    lp.apply(store, {"strategies": {"standard": {"rules": RULES}}, "datasets": dict.fromkeys(names, DATASET)})
    for name in names:
        lp.activate(store, name, yes=True)
        lp.collect(store, name, pl.DataFrame({"t": [now - timedelta(days=days) for days in (1, 30, 300)], "m0": 1.0}))
        lp.run(store, name)
    return store


def add_receipts(store, count):
    """What a stream leaves in the catalog over two weeks. Written directly, as a million commits take an hour."""
    store.execute(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1) "
        "INSERT INTO batches (dataset, source, content_hash, rows, rejected, at, who) "
        "SELECT 1, 'stream', n, 1, 0, ?2 - n * ?3, 'benchmark' FROM numbers",
        *(count, store.now(), 14 * DAY // count),
    )


def main():
    given = options(__doc__)
    datasets, batches = max(1, round(200 * given.scale)), max(1, round(1_000_000 * given.scale))
    with scratch() as folder:
        store = aged_store(folder / "store", datasets)

        def measured(name, *arguments):
            figure(name, timing := median(command(store.home, *arguments) for _ in range(given.repeats)))
            return timing.seconds

        heading(f"{datasets} datasets, as whole commands")
        target("status of one", measured("status DATASET", "status", "d0"), at_most=0.3, unit=" s")
        target("status of all", measured("status", "status"), at_most=1, unit=" s")
        measured("status --check", "status", "--check")
        measured("stats DATASET", "stats", "d0")
        heading(f"After {batches:,} batches")
        add_receipts(store, batches)
        measured("status DATASET --check", "status", "d0", "--check")
        measured("stats DATASET", "stats", "d0")


if __name__ == "__main__":
    main()
