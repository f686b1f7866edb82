"""New processes that cost no start-up."""

import multiprocessing
from functools import cache


@cache
def forking():
    """They are forked from one that has imported everything, and has started no threads of Polars or DuckDB."""
    context = multiprocessing.get_context("forkserver")
    actions = ["apply", "collect", "cycle", "moves", "preview", "query", "sql"]
    context.set_forkserver_preload(
        ["lifecycle_pipeline_tests.soak.life", "pyarrow", *(f"lifecycle_pipeline.actions.{name}" for name in actions)]
    )
    return context
