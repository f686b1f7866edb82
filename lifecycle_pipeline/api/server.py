"""Serving the API, and meanwhile telling webhooks of failing checks and keeping published copies up to date."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import uvicorn

from lifecycle_pipeline.actions.querying.keep_published import keep_published
from lifecycle_pipeline.actions.users import users
from lifecycle_pipeline.actions.watching.notifying import notify
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline.api.stream_queue import POST_BYTES
from lifecycle_pipeline.engine.api_address import ApiAddress
from lifecycle_pipeline.engine.publish_due import LEAST_SECONDS_BETWEEN
from lifecycle_pipeline.store.home import Store

_STOP_SECONDS = 10
_NOTIFY_SECONDS = 10
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(store: Store, address: ApiAddress, port: int) -> None:
    """Runs until Ctrl-C or SIGTERM."""
    listener = address.listen(port)
    _reuse_freed_memory()
    config = uvicorn.Config(
        build_app(store),
        ssl_certfile=address.tls_cert,
        ssl_keyfile=address.tls_key,
        # Otherwise any local client could name another address, and escape the count of its failed logins.
        proxy_headers=address.behind_tls_proxy,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws_max_size=POST_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    config.load()
    url = address.url(listener.getsockname()[1])
    sys.stderr.write(f"The HTTP API is at {url}, and described at {url}/docs. Ctrl-C stops it.\n")
    if not users(store):
        sys.stderr.write("It has no user yet. Add one with: lifecycle user add NAME\n")
    for chore in (
        # Also beside Dagster, so that one that is stuck is told of.
        (partial(notify, store, patient=True), _NOTIFY_SECONDS, "Webhooks cannot be told of checks"),
        (partial(keep_published, store, {}), LEAST_SECONDS_BETWEEN, "Copies cannot be published"),
    ):
        threading.Thread(target=_repeat, args=chore, daemon=True).start()
    uvicorn.Server(config).run([listener])


def _reuse_freed_memory() -> None:
    """glibc gives each request's arrays back to the system, and fetching them again takes a fifth of a write's time."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def _repeat(work: Callable[[], object], seconds: int, failure: str) -> None:
    said = ""
    while True:
        try:
            work()
            said = ""
        except Exception as error:
            if said != (said := f"{failure}: {type(error).__name__}: {error}\n"):
                sys.stderr.write(said)
        time.sleep(seconds)
