"""Finding parts of a JSON reply by their paths. They stay bytes, so no number is rounded and no row is parsed twice."""

import re
from collections.abc import Iterator
from typing import Any

from lifecycle_pipeline.reading.json_lines import STRING
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.extras import needing_extra

with needing_extra("http"):
    import msgspec

_OBJECT, _LIST = msgspec.json.Decoder(dict[str, msgspec.Raw]), msgspec.json.Decoder(list[msgspec.Raw])
_CONSTANT = re.compile(rf"({STRING})|NaN|(-?Infinity)".encode())
_NEXT_KEY = re.compile(r"(@odata\.)?next([_-]?(page|link|url|uri|cursor|token|offset))*", re.I)
_ERROR_KEYS = ("message", "detail", "error_description", "title", "error", "errors")


def without_root(path: str) -> str:
    return path.removeprefix("$").removeprefix(".")


class Reply:
    def __init__(self, body: bytes) -> None:
        body = body.removeprefix(b"\xef\xbb\xbf").strip() or b"[]"
        if b"NaN" in body or b"Infinity" in body:
            # Python's services write these, and one in a row must not cost the page.
            body = _CONSTANT.sub(lambda found: found[1] or (b'"%b"' % found[2] if found[2] else b"null"), body)
        try:
            self._members = _OBJECT.decode(body) if body.startswith(b"{") else {}
            self._list = None if body.startswith(b"{") else _LIST.decode(body)
        except (ValueError, RecursionError) as error:
            raise SourceError(f"The reply is no whole JSON object or list: {error}.", "Check 'url'.") from None
        self._body = body

    def _find(self, path: str) -> msgspec.Raw | None:
        members, rest = self._members, without_root(path)
        # A key may hold points itself, as @odata.nextLink does.
        while rest not in members:
            key, _, rest = rest.partition(".")
            if key not in members or memoryview(members[key])[0] != ord("{"):
                return None
            members = _OBJECT.decode(members[key])
        return members[rest]

    def value(self, path: str) -> Any:
        return None if (found := self._find(path)) is None else msgspec.json.decode(found)

    def rows(self, path: str | None) -> list[msgspec.Raw]:
        """Some services leave an empty list out. That must hide no wrong path, and no error that came as a success."""
        if self._list is not None and not (self._list and without_root(path or "")):
            return self._list
        found = self._find(path) if path else None
        if found is not None and memoryview(found)[0] == ord("["):
            return _LIST.decode(found)
        is_absent = found is None or bytes(found) == b"null"
        if path and is_absent and not self.complaint and not re.search(rb"\[\s*\{", self._body):
            return []
        where, keys = f"at '{path}'" if path else "itself", ", ".join(list(self._members)[:20]) or "none"
        problem = f"The reply has no list {where}. Its keys are: {keys}. {self.complaint}"
        raise SourceError(problem, "If they hold the rows, give the list's path as 'rows'.")

    def paths_of_next(self) -> Iterator[str]:
        """Where it seems to name another page, by the usual keys."""
        for key, member in self._members.items():
            is_object = memoryview(member)[0] == ord("{")
            paths = {f"{key}.{each}": each for each in _OBJECT.decode(member)} if is_object else {key: key}
            for path in (path for path, last in paths.items() if _NEXT_KEY.fullmatch(last)):
                if type(value := self.value(path)) in (str, int) and value not in ("", 0, "0", -1):
                    yield path

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    @property
    def complaint(self) -> str:
        """What it says has gone wrong, by the usual keys."""
        return _complaint({key: self.value(key) for key in _ERROR_KEYS})


def _complaint(node: Any) -> str:
    if isinstance(node, dict):
        return next(filter(None, (_complaint(node.get(key)) for key in _ERROR_KEYS)), "")
    return _complaint(node[0]) if isinstance(node, list) and node else node if isinstance(node, str) else ""
