"""The process that 'lifecycle up' starts for Dagster: its code server, its daemon, and its web UI with our pages,
behind a guard.

'dagster dev' starts the same three, but has no place for the guard.
"""

import json
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import dagster as dg
import uvicorn
from dagster._cli.proxy_server_manager import ProxyServerManager
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget, WorkspaceFileTarget
from dagster_webserver import cli as defaults
from dagster_webserver.app import create_app_from_workspace_process_context

from lifecycle_pipeline.orchestration.own_pages import only_own_pages
from lifecycle_pipeline.pages.app import build_pages, with_pages

_LOG_LEVEL = "warning"
_POLL_MS = 2000
_DEFINITIONS = ModuleTarget("lifecycle_pipeline.definitions", None, None, "lifecycle")


def serve(host: str, port: int) -> None:
    """Until it is interrupted, or the daemon ends. Its supervisor stops whatever is left."""
    with ExitStack() as stack:
        instance = stack.enter_context(dg.DagsterInstance.get())
        code = stack.enter_context(ProxyServerManager(instance, _DEFINITIONS, _LOG_LEVEL))
        workspace = Path(instance.root_directory, "workspace.yaml")
        workspace.write_text(json.dumps({"load_from": code.get_code_server_specs()}))
        daemon = subprocess.Popen(
            [sys.executable, "-m", "dagster._daemon", "run", "--log-level", _LOG_LEVEL, "--workspace", workspace]
        )
        instance.optimize_for_webserver(
            defaults.DEFAULT_DB_STATEMENT_TIMEOUT, defaults.DEFAULT_POOL_RECYCLE, defaults.DEFAULT_POOL_MAX_OVERFLOW
        )
        loaded = WorkspaceProcessContext(instance, WorkspaceFileTarget([str(workspace)]), dg.__version__)
        app = create_app_from_workspace_process_context(stack.enter_context(loaded), live_data_poll_rate=_POLL_MS)
        guarded = only_own_pages(with_pages(app, build_pages()))
        server = uvicorn.Server(uvicorn.Config(guarded, host, port, log_level=_LOG_LEVEL, lifespan="off"))
        threading.Thread(target=_end_with, args=(daemon, server), daemon=True).start()
        server.run()


def _end_with(daemon: subprocess.Popen[bytes], server: uvicorn.Server) -> None:
    sys.stderr.write(f"Dagster's daemon ended with the code {daemon.wait()}.\n")
    server.should_exit = True


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        serve(sys.argv[1], int(sys.argv[2]))
