"""Asking one service for pages, patiently. No request goes to any other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from time import sleep
from typing import Any
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode, urljoin, urlsplit

from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.http import Page
from lifecycle_pipeline.sources.http_json import Reply
from lifecycle_pipeline.sources.secrets import expanded, expanded_address, scrubbed

with needing_extra("http"):
    import requests
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

_TIMEOUT_SECONDS = 60
# Between the tries of one request. After the last, the source backs off as any other.
_PAUSES = (0.25, 1.0, 4.0)
_LONGEST_PAUSE, _LONGEST_LIMIT = 30, 24 * 3600
_MAY_PASS = (408, 429, 500, 502, 503, 504)
_MOST_REDIRECTS, _MOST_EMPTY_PAGES, _MOST_MEGABYTES = 10, 1000, 100


class RefusalError(SourceError):
    def __init__(self, problem: str, response: requests.Response) -> None:
        super().__init__(problem)
        self.response = response


class RateLimitedError(SourceError):
    def __init__(self, problem: str, seconds: float) -> None:
        super().__init__(f"{problem} It is not asked for {seconds:,.0f} seconds.")
        self.seconds = seconds


class Client:
    def __init__(
        self, url: str, headers: Mapping[str, str], seconds_to_wait: Callable[[requests.Response], float | None]
    ) -> None:
        """`url` and `headers` are as written, with their ${NAME}."""
        self._url, self._seconds_to_wait = expanded_address(url), seconds_to_wait
        self._written = " ".join([url, *headers.values()])
        self._session = session = requests.Session()
        session.headers.update({"Accept": "application/json"})
        for name, written in headers.items():
            # The client's own complaint would quote the value.
            if not ((value := expanded(written).strip()).isascii() and value.isprintable()):
                raise SourceError(f"The header {name} holds a line end, or a sign that is not ASCII.", "Correct it.")
            session.headers[name] = value
        if any(login := requests.utils.get_auth_from_url(self._url)):
            session.auth = login
        self._settings: Any = session.merge_environment_settings(self._url, {}, True, None, None)
        # Proxies and certificates are known now, and a .netrc would replace the headers.
        session.trust_env = False
        self._origin = _origin(self._prepared(self._url))

    def close(self) -> None:
        self._session.close()

    def address(self, path: str, parameters: Mapping[str, object]) -> str:
        """Below the source's URL."""
        parts = urlsplit(self._url)
        return _with(parts._replace(path=parts.path.rstrip("/") + path).geturl() if path else self._url, parameters)

    def pages(
        self, first: str, rows: str | None, next_path: str | None, next_parameter: str | None, bookmark: Any = None
    ) -> Iterator[Page]:
        address: str | None = _from_bookmark(first, bookmark) if bookmark else first
        visited, empty = set(), 0
        while address:
            visited.add(hash(address))
            response = self._get(address)
            if address != first and response.status_code != 204 and not response.content.strip():
                raise SourceError("The reply for a page that the service had named is empty.")
            found = (reply := Reply(response.content)).rows(rows)
            link = reply.value(next_path) if next_path else response.links.get("next", {}).get("url")
            if address == first and found and not link and not (next_path and reply.has(next_path)):
                _check_is_last(reply)
            former, address = address, _next_address(first, response.url, link, next_parameter)
            # Some services end with an empty page that points to itself.
            address = None if address == former and not found else address
            yield Page(found, address and self._bookmark(first, address))
            empty = 0 if found else empty + 1
            if address and (hash(address) in visited or empty >= _MOST_EMPTY_PAGES):
                problem = "lead back to one that was read" if empty < _MOST_EMPTY_PAGES else "go on and on, all empty"
                raise SourceError(f"The pages {problem}.", "Check 'next' and 'next_parameter'.")

    def _bookmark(self, first: str, address: str) -> Any:
        """How the address differs from the first. A link may repeat a secret, and that is left out."""
        start, parts = urlsplit(first), urlsplit(address)
        path = parts.path if parts.path != start.path else None
        known, pairs = parse_qsl(start.query, True), parse_qsl(parts.query, True)
        own = [[name, value] for name, value in pairs if (name, value) not in known and not self._is_secret(value)]
        shared = [name for name, value in pairs if (name, value) in known]
        return None if self._is_secret(path or "") else {"path": path, "own": own, "shared": shared}

    def _is_secret(self, text: str) -> bool:
        return scrubbed(text, self._written) != text

    def _prepared(self, address: str) -> requests.PreparedRequest:
        try:
            return self._session.prepare_request(requests.Request("GET", address))
        except ValueError:
            raise SourceError("An address cannot be read.", "Check 'url' and 'next'.") from None

    def _get(self, address: str) -> requests.Response:
        for _ in range(_MOST_REDIRECTS):
            # As the client has read it, which is where it would connect.
            if (origin := _origin(request := self._prepared(address))) != self._origin:
                problem = "The service points to {}://{}:{}, which is not the address in 'url'.".format(*origin)
                raise SourceError(f"{problem} Nothing was sent there.", "If that is where the rows are, change 'url'.")
            if not (response := self._patiently(request)).is_redirect:
                return response
            address = urljoin(response.url, response.headers["Location"])
        raise SourceError(f"The service redirects more than {_MOST_REDIRECTS} times.", "Check 'url'.")

    def _patiently(self, request: requests.PreparedRequest) -> requests.Response:
        for attempt in count():
            try:
                response = self._send(request)
            except requests.RequestException as error:
                problem, asked = f"The service cannot be reached: {_first_cause(error)}.", None
            else:
                if response.status_code < 300 or response.is_redirect:
                    break
                problem, asked = _refusal(response), _retry_after(response) or self._seconds_to_wait(response)
                if asked is None and response.status_code not in _MAY_PASS:
                    raise RefusalError(problem, response)
            is_last = attempt == len(_PAUSES)
            if asked is not None and (is_last or asked > _LONGEST_PAUSE):
                raise RateLimitedError(problem, min(asked, _LONGEST_LIMIT))
            if is_last:
                raise SourceError(problem)
            sleep(max(asked or 0, _PAUSES[attempt]))
        return response

    def _send(self, request: requests.PreparedRequest) -> requests.Response:
        # The adapter follows no redirect, and reads nothing unasked.
        adapter = self._session.get_adapter(str(request.url))
        with adapter.send(request, timeout=_TIMEOUT_SECONDS, **self._settings) as response:
            parts, size = [], 0
            for part in response.iter_content(1 << 20):
                parts.append(part)
                if (size := size + len(part)) > _MOST_MEGABYTES * 1e6:
                    raise SourceError(f"A page is larger than {_MOST_MEGABYTES} MB.", "Ask for smaller ones in 'url'.")
            response._content = b"".join(parts)
        return response


def _origin(request: requests.PreparedRequest) -> tuple[str, str | None, int]:
    parts = urlsplit(str(request.url))
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _with(address: str, parameters: Mapping[str, object]) -> str:
    """The others stay as they were spelled."""
    parts = urlsplit(address)
    kept = [each for each in parts.query.split("&") if unquote_plus(each.partition("=")[0]) not in parameters]
    return parts._replace(query="&".join(filter(None, [*kept, urlencode(parameters, quote_via=quote)]))).geturl()


def _next_address(first: str, current: str, link: object, parameter: str | None) -> str | None:
    if not link:
        return None
    if parameter and isinstance(link, str | int):
        return _with(first, {parameter: link})
    if isinstance(link, str) and ("/" in link or "?" in link):
        return urljoin(current, link)
    advice = "Give the path of an address, or of a token together with 'next_parameter'."
    raise SourceError("What the reply has at 'next' is no address.", advice)


def _check_is_last(reply: Reply) -> None:
    """With 'next' left out or mistyped, the first page would pass for all."""
    for path in reply.paths_of_next():
        advice = f"Give the source next: {path} and, if that is a token, its 'next_parameter'."
        raise SourceError(f"The reply names another page at '{path}', which would not be read.", advice)


def _from_bookmark(first: str, bookmark: Any) -> str:
    start = urlsplit(first)
    shared = [pair for pair in parse_qsl(start.query, True) if pair[0] in bookmark["shared"]]
    query = urlencode([*shared, *map(tuple, bookmark["own"])], quote_via=quote)
    return start._replace(path=bookmark["path"] or start.path, query=query).geturl()


def _retry_after(response: requests.Response) -> float | None:
    with suppress(KeyError, InvalidHeader):
        return Retry(retry_after_max=_LONGEST_LIMIT).parse_retry_after(response.headers["Retry-After"])
    return None


def _refusal(response: requests.Response) -> str:
    complaint = ""
    with suppress(SourceError):
        complaint = Reply(response.content).complaint
    return f"The service answers {response.status_code} {response.reason}{f': {complaint}' if complaint else ''}."


def _first_cause(error: BaseException) -> str:
    """The later ones quote the address, with its secrets."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"{type(error).__name__}: {error}"
