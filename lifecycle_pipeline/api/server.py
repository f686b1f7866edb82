"""Serving the API. Passwords and tokens never cross a network in the clear."""

import os
import socket
import ssl
import sys
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from lifecycle_pipeline.actions.users import users
from lifecycle_pipeline.api.app import build_app
from lifecycle_pipeline.api.stream_queue import POST_BYTES
from lifecycle_pipeline.model.errors import InputError, RefusedError
from lifecycle_pipeline.store.home import Store

_STOP_SECONDS = 10


def serve(store: Store, host: str, port: int, certificate: Path | None, key: Path | None, behind_proxy: bool) -> None:
    """Runs until Ctrl-C or SIGTERM."""
    if key and not certificate:
        raise InputError("--tls-key needs --tls-cert.")
    listener = _listen(host, port, anywhere=bool(certificate) or behind_proxy)
    config = uvicorn.Config(
        build_app(store),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        # Otherwise any local client could name another address, and escape the count of its failed logins.
        proxy_headers=behind_proxy,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws_max_size=POST_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(f"The TLS certificate or its key cannot be used: {error}", "Give PEM files.") from None
    url = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    sys.stderr.write(f"The HTTP API is at {url}, and described at {url}/docs. Ctrl-C stops it.\n")
    if not users(store):
        sys.stderr.write("It has no user yet. Add one with: lifecycle user add NAME\n")
    uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, *, anywhere: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise InputError(f"'{host}' is not an address of this machine.") from None
    if not anywhere and not ip_address(address[0]).is_loopback:
        raise RefusedError(
            f"{host} can be reached from other machines, and passwords would travel in the clear.",
            "Add --tls-cert and --tls-key, or --behind-tls-proxy if a proxy in front provides TLS.",
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        problem = f"Port {port} of {host} cannot be used: {os.strerror(error.errno or 0)}."
        raise RefusedError(problem, "Choose another with --port.") from None
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
