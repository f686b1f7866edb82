"""New processes that cost no start-up."""

import multiprocessing
from functools import cache


@cache
def forking():
    """They are forked from one that has imported everything, and has started no threads of Polars or DuckDB."""
    context = multiprocessing.get_context("forkserver")
    actions = [
        "defining.apply",
        "collecting.collect",
        "ageing.cycle",
        "ageing.moves",
        "ageing.preview",
        "querying.query",
        "querying.sql",
    ]
    context.set_forkserver_preload(
        ["lifecycle_pipeline_tests.soak.life", "pyarrow", *(f"lifecycle_pipeline.actions.{name}" for name in actions)]
    )
    return context
