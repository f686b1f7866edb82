"""worker."""

import os
import sys

import typer

app = typer.Typer()


@app.command(rich_help_panel="Serve")
def worker() -> None:
    """Lend this machine to large cycles and loads. It needs the extra 'celery', and never opens the catalog.

    Example: LIFECYCLE_BROKER=redis://store-host:6379/0 lifecycle worker
    """
    from lifecycle_pipeline.model.worker_settings import worker_settings

    worker_settings()
    celery = ["-m", "celery", "--app", "lifecycle_pipeline.orchestration.worker_app", "worker"]
    # One slice at a time, as Polars uses every core.
    options = ["--concurrency=1", f"--hostname=worker-{os.getpid()}@%h", "--without-mingle", "--without-gossip"]
    os.execv(sys.executable, [sys.executable, *celery, *options])
