"""The protocol buffers of Prometheus' remote write 1.0 and remote read, and the Snappy blocks that they travel in.

A message is declared in several ways. Each shows only some of its fields, or leaves an inner one as bytes, so that
the library does the work for each series, and Python none.
"""

from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.agents.samples import TooLargeError

# The NaN with which Prometheus marks the end of a series.
STALE_BITS = 0x7FF0000000000002
MOST_UNPACKED_BYTES = 32_000_000

# By name: each field's number and type. A * repeats it.
_EXTRAS = {"exemplars": (3, "*bytes"), "histograms": (4, "*bytes")}
_MESSAGES = {
    "Label": {"name": (1, "string"), "value": (2, "string")},
    "Labels": {"labels": (1, "*Label")},
    "Sample": {"value": (1, "fixed64"), "timestamp": (2, "int64")},
    "Samples": {"samples": (2, "*Sample")},
    "Values": {"samples": (2, "*Sample"), **_EXTRAS},
    "ValueBytes": {"samples": (2, "*bytes"), **_EXTRAS},
    "SeriesSamples": {"series": (1, "*Samples")},
    "SeriesValues": {"series": (1, "*Values")},
    "SeriesBytes": {"series": (1, "*bytes")},
    # Where a field that does not repeat comes several times, all are merged.
    "AllValues": {"series": (1, "ValueBytes")},
    "Matcher": {"type": (1, "int32"), "name": (2, "string"), "value": (3, "string")},
    "Hints": {
        "step": (1, "int64"),
        "function": (2, "string"),
        "start": (3, "int64"),
        "end": (4, "int64"),
        "range": (7, "int64"),
    },
    "Query": {"start": (1, "int64"), "end": (2, "int64"), "matchers": (3, "*Matcher"), "hints": (4, "Hints")},
    "ReadRequest": {"queries": (1, "*Query"), "response_types": (2, "*int32")},
    "ReadResponse": {"results": (1, "*SeriesBytes")},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="prometheus.proto", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, kind) in fields.items():
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=field_name, number=number, label=label)
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


CLASSES = _classes()


def decoded(name: str, content: bytes) -> Any:
    try:
        return CLASSES[name].FromString(content)
    except message.DecodeError:
        raise InputError("The body is not a message of Prometheus' remote protocol, version 1.") from None


def narrowed(name: str, content: bytes) -> bytes:
    """With only the fields of this declaration, each in its shortest form."""
    (shown := decoded(name, content)).DiscardUnknownFields()
    return bytes(shown.SerializeToString())


def from_snappy(body: bytes) -> bytes:
    """A block starts with its unpacked size, seven bits to a byte."""
    size = 0
    for place, byte in enumerate(body[:5]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    if size > MOST_UNPACKED_BYTES:
        raise TooLargeError("bytes when unpacked", MOST_UNPACKED_BYTES)
    try:
        return bytes(pa.decompress(body, size, "snappy", asbytes=True))
    except (OSError, pa.ArrowException):
        raise InputError("The body is not compressed with Snappy's block format.") from None


def to_snappy(content: bytes) -> bytes:
    return bytes(pa.compress(content, "snappy", asbytes=True))
