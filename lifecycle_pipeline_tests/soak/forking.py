"""New processes that cost no start-up."""

import multiprocessing
from functools import cache
from pathlib import Path

import lifecycle_pipeline as lp


@cache
def forking():
    """They are forked from one that has imported everything, and has started no threads of Polars or DuckDB."""
    package = Path(lp.__file__).parent
    files = [file for layer in ("actions", "sources") for file in (package / layer).rglob("[!_]*.py")]
    product = [".".join(file.relative_to(package.parent).with_suffix("").parts) for file in files]
    libraries = ["pyarrow", "psycopg", "confluent_kafka"]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["lifecycle_pipeline_tests.soak.life", "lifecycle_pipeline.api.server", *libraries, *product]
    )
    return context
