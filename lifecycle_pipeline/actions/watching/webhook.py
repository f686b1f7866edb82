"""Posting to a webhook. Its address is a secret, so no library's own words about a failure are passed on."""

import base64
import os
import ssl
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.secrets import expanded

SECONDS = 10.0


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(webhook: str, body: str) -> str | None:
    """Returns why it was not taken, if it was not."""
    outcome: SimpleQueue[str | None] = SimpleQueue()
    # A socket's own time limit starts anew with each byte, and does not cover looking up a name.
    threading.Thread(target=lambda: outcome.put(_post(webhook, body)), daemon=True).start()
    with suppress(Empty):
        return outcome.get(timeout=SECONDS)
    return f"it did not answer within {SECONDS:g} seconds"


def _post(webhook: str, body: str) -> str | None:
    try:
        address = urlsplit(expanded(webhook).strip())
        if address.scheme not in ("http", "https"):
            return "its address does not start with https:// or http://"
        user, _, host = address.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "User-Agent": "lifecycle"}
        if user:
            headers["Authorization"] = f"Basic {base64.b64encode(unquote(user).encode()).decode()}"
        request = Request(address._replace(netloc=host).geturl(), body.encode(), headers)
        build_opener(_NoRedirects).open(request, timeout=2 * SECONDS).close()
    except SourceError:
        return "that environment variable is not set"
    except HTTPError as error:
        error.close()
        return f"it answered {error.code}" + ", and no redirect is followed" * (300 <= error.code < 400)
    except Exception as error:
        return _reason(error.reason if isinstance(error, URLError) else error)
    return None


def _reason(cause: object) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.errno:
        return os.strerror(cause.errno).lower() if cause.errno > 0 else "its host's name is not known"
    return f"it could not be reached ({type(cause).__name__})"
