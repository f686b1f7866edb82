"""A session of the library `requests` that never waits for good."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter

# To connect, and for each next byte.
_SECONDS = (10, 120)


class _Timed(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        options["timeout"] = _SECONDS
        return super().send(request, *arguments, **options)


def timed(session: requests.Session) -> requests.Session:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Timed())
    return session
