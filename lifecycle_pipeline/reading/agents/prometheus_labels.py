"""A series' labels as the text in the field `labels`: `{cpu="0",mode="idle"}`, by name, and empty if there are none."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

METRIC_LABEL = "__name__"
_PLAIN_NAME = "[a-zA-Z_][a-zA-Z0-9_]*"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PAIR = re.compile(f"({_PLAIN_NAME}|{_QUOTED})=({_QUOTED})")
_is_plain = re.compile(_PLAIN_NAME).fullmatch
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def _spelled(name: str) -> str:
    return name if _is_plain(name) else _quoted(name)


def labels_text(labels: Mapping[str, str]) -> str:
    """To Prometheus, an empty label is none."""
    pairs = ",".join(f"{_spelled(name)}={_quoted(value)}" for name, value in sorted(labels.items()) if value)
    return pairs and f"{{{pairs}}}"


@lru_cache(2**16)
def labels_in(text: str) -> Mapping[str, str]:
    return {_unquoted(name): _unquoted(value) for name, value in _PAIR.findall(text)}


def _unquoted(text: str) -> str:
    """Rows from files may have escapes that Prometheus never writes. Those stay as they are."""
    if not text.startswith('"'):
        return text
    try:
        return str(json.loads(text, strict=False))
    except ValueError:
        return text[1:-1]
