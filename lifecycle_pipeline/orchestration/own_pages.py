"""Dagster's web server has no login and answers any page, so a site open in the same browser could launch its jobs."""

import os
import re

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_PROXY = "LIFECYCLE_UI_HOST"
_REFUSAL = f"Dagster answers only its own pages, on loopback. Behind a proxy, set {_PROXY} to the proxy's host name."


def only_own_pages(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_allowed(Headers(scope=scope)):
            await app(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, 403)(scope, receive, send)

    return guarded


def _is_allowed(headers: Headers) -> bool:
    host, proxy = headers.get("host", ""), os.environ.get(_PROXY) or None
    # Any site can point a name of its own at loopback.
    if _without_port(host) not in ("127.0.0.1", "localhost", "[::1]", proxy):
        return False
    if "origin" in headers:
        origin = headers["origin"].partition("://")[2]
        return origin == host or _without_port(origin) == proxy
    # An image names no origin, and Dagster carries out a mutation in its address. A link only opens a page.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return not is_foreign or (headers.get("sec-fetch-dest") == "document" and "text/html" in headers.get("accept", ""))


def _without_port(address: str) -> str:
    return re.sub(r":\d+$", "", address)
