"""Secrets are written as ${NAME}, and read from the environment at the moment of use."""

import os
import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import quote

from pydantic import AfterValidator, JsonValue

from lifecycle_pipeline.model.base import InvalidAt
from lifecycle_pipeline.sources.base import SourceError

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
# A user's name may hold an @ of its own, as in me@example.org.
_USER_PART = re.compile(r"(?<=://)(?:[^/:]*@(?=[^/]*@))?[^/@:]*(?::(.*))?@")
_SECRET_KEY = re.compile(
    r"(password|passwd|pwd|passphrase|secret|token|(secret|secret_access|account|private|api)[_.-]?key"
    r"|key\.pem|jaas\.config|connection_string|authorization)$",
    re.I,
)
_SECRET_PARAMETER = re.compile(rf"^(key|appid|auth|sig|signature)$|{_SECRET_KEY.pattern}", re.I)
# A service may call its key anything, so only these headers may be written out.
_PLAIN_HEADER = re.compile(r"accept(-.*)?|cache-control|content-type|prefer|user-agent|.*version", re.I)
_SCHEME = re.compile(r"^(Basic|Bearer|Token) ", re.I)
_ADVICE = "a secret is never stored: write ${NAME}, and set that environment variable where lifecycle runs"


def expanded(text: str) -> str:
    return _VARIABLE.sub(_value, text)


def expanded_url(url: str) -> str:
    """A password may hold any sign, so a variable before the @ is escaped."""
    escaped = _USER_PART.sub(lambda user: _VARIABLE.sub(lambda name: quote(_value(name), safe=""), user[0]), url)
    return expanded(escaped)


def expanded_address(url: str) -> str:
    """For HTTP, where a variable in the query is escaped too."""
    start, mark, query = url.partition("?")
    return expanded_url(start) + mark + _VARIABLE.sub(lambda name: quote(_value(name), safe=""), query)


def expanded_options(options: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {key: _expanded_option(value) for key, value in options.items()}


def _expanded_option(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return expanded_options(value)
    if isinstance(value, list):
        return list(map(_expanded_option, value))
    return expanded(value) if isinstance(value, str) else value


def _value(variable: re.Match[str]) -> str:
    if (value := os.environ.get(variable[1])) is None:
        raise SourceError(f"The environment variable {variable[1]} is not set.", "Set it where lifecycle runs.")
    return value


def without_user(url: str) -> str:
    return _USER_PART.sub("", url).partition("?")[0]


def scrubbed(message: str, written: str) -> str:
    """The message, with the value of each variable that `written` names put back as that name."""
    names: dict[str, str] = {}
    for variable in _VARIABLE.finditer(written):
        value = os.environ.get(variable[1], "")
        names |= dict.fromkeys(
            filter(None, (value, value.strip(), quote(value, safe=""), *_passwords_in(value))), variable[0]
        )
    if not names:
        return message
    # A short value, such as a port, is hidden only where it stands alone.
    patterns = (re.escape(v) if len(v) > 5 else rf"(?<!\w){re.escape(v)}(?!\w)" for v in sorted(names, key=len)[::-1])
    return re.sub("|".join(patterns), lambda found: names[found[0]], message)


def _passwords_in(url: str) -> list[str]:
    user = _USER_PART.search(url)
    parameters = re.findall(r"[?&]([^=&]+)=([^&]*)", url)
    found = [user[1] if user else "", *(value for key, value in parameters if _SECRET_PARAMETER.search(key))]
    return list(filter(None, found))


def refuse_password_in(url: str) -> str:
    if not all(map(_VARIABLE.fullmatch, _passwords_in(url))):
        raise ValueError(f"this URL holds a password, and {_ADVICE}")
    return url


def _refuse_secrets_in(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for key, value in options.items():
        _refuse_secret(key, value)
    return options


def _refuse_secret(key: str, value: JsonValue) -> None:
    match value:
        case dict():
            _refuse_secrets_in(value)
        case [str(header), str() as text] if _SECRET_KEY.search(header):
            _refuse_secret(header, text)
        case list():
            for each in value:
                _refuse_secret(key, each)
        case _ if _SECRET_KEY.search(key) and not _VARIABLE.fullmatch(_SCHEME.sub("", str(value))):
            raise InvalidAt(_ADVICE, key)
        case _:
            refuse_password_in(str(value))


def _refuse_written_out(secret: str) -> str:
    if not _VARIABLE.fullmatch(secret):
        raise ValueError(_ADVICE)
    return secret


def _refuse_written_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (_PLAIN_HEADER.fullmatch(name) or _VARIABLE.search(value)):
            raise InvalidAt(f"a header counts as a secret, and {_ADVICE}", name)
    return headers


Secret = Annotated[str, AfterValidator(_refuse_written_out)]
Headers = Annotated[dict[str, str], AfterValidator(_refuse_written_headers)]
Url = Annotated[str, AfterValidator(refuse_password_in)]
Options = Annotated[dict[str, JsonValue], AfterValidator(_refuse_secrets_in)]
