"""Messages as a Schema Registry's serializers write them: a zero byte, the schema's id in four, and JSON or Avro."""

import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.secrets import expanded_url

_FRAME_BYTES = 5
# Registries count their schemas upwards, so other binary data hardly ever starts with such an id.
_LIKELY_IDS = range(1, 2**24)
_OBJECT = re.compile(rb'\s*\{\s*(".*)?\}\s*', re.DOTALL)

# Gives a payload as JSON.
Decoder = Callable[[bytes], bytes]


class UnknownSchemaError(SourceError):
    """The definition is more likely wrong than all the messages are, so they wait on the broker."""


class Schemas:
    def __init__(self, registry: str | None) -> None:
        """Without a registry, payloads are taken for JSON."""
        self._registry = registry
        self._decoders: dict[int, Decoder | None] = {}

    def as_json(self, messages: Sequence[bytes]) -> Sequence[bytes]:
        """A message that has no frame, or cannot be decoded, stays as it is."""
        if min(filter(None, messages), default=b"{")[0]:
            return messages
        texts = list(map(self._unframed, messages))
        if not any(text.lstrip().startswith(b"{") for text in texts):
            for number in filter(_LIKELY_IDS.__contains__, map(_schema_id, messages)):
                if not self._registry:
                    advice = "For Avro, give the source format: avro and its schema_registry."
                    raise UnknownSchemaError(f"Its messages name the schema {number}, and are not JSON.", advice)
                if not self._decoders[number]:
                    problem = f"Its messages name the schema {number}, which the registry has neither as Avro nor JSON."
                    raise UnknownSchemaError(problem, "Check the source's schema_registry.")
        return texts

    def _unframed(self, message: bytes) -> bytes:
        if (number := _schema_id(message)) < 0:
            return message
        if number not in self._decoders:
            self._decoders[number] = self._decoder(number) if self._registry else _json
        decode = self._decoders[number]
        try:
            return decode(message[_FRAME_BYTES:]) if decode else message
        except Exception:  # a decoder that is given other bytes may raise anything
            return message

    def _decoder(self, number: int) -> Decoder | None:
        found = self._ask(f"schemas/ids/{number}") if 0 < number < 2**31 else None
        match found and found.get("schemaType", "AVRO"):
            case "AVRO":
                with needing_extra("kafka"):
                    from fastavro import schemaless_reader

                return partial(_avro, schemaless_reader, self._parsed(found, {}, set()))
            case "JSON":
                return _json
        return None

    def _parsed(self, found: Any, named: dict[str, Any], seen: set[str]) -> Any:
        """A schema may use types that other subjects define."""
        from fastavro import parse_schema

        for each in found.get("references") or ():
            if (path := f"subjects/{quote(each['subject'], safe='')}/versions/{each['version']}") not in seen:
                seen.add(path)
                if (referred := self._ask(f"{path}?deleted=true")) is None:
                    raise SourceError(f"The schema registry lacks {path}, which a schema refers to.")
                self._parsed(referred, named, seen)
        return parse_schema(json.loads(found["schema"]), named)

    def _ask(self, path: str) -> Any:
        """None if the registry says that it has no such thing."""
        with needing_extra("kafka"):
            import requests

            from lifecycle_pipeline.sources.web_session import timed

        with timed(requests.Session()) as session:
            answer = session.get(f"{expanded_url(str(self._registry)).rstrip('/')}/{path}", allow_redirects=False)
        # Any server answers 404 to a wrong address. A registry adds a code for the subject, version or schema.
        with suppress(ValueError):
            if answer.status_code == 200:
                return answer.json()
            if answer.json().get("error_code") in (40401, 40402, 40403):
                return None
        problem = f"The schema registry answers {answer.status_code} {answer.reason} to {path}, and gives no schema."
        raise SourceError(problem)


def _schema_id(message: bytes) -> int:
    """Negative for a message without a frame."""
    return int.from_bytes(message[:_FRAME_BYTES]) if len(message) >= _FRAME_BYTES and not message[0] else -1


def _json(payload: bytes) -> bytes:
    # Avro's first byte may well be a brace.
    if not _OBJECT.fullmatch(payload):
        raise ValueError("it is no object")
    return payload


def _avro(read: Callable[[io.BytesIO, Any], Any], schema: Any, payload: bytes) -> bytes:
    record = read(rest := io.BytesIO(payload), schema)
    if rest.tell() != len(payload) or not isinstance(record, dict):
        raise ValueError("it is not one record")
    return to_json(record, bytes_mode="hex")
