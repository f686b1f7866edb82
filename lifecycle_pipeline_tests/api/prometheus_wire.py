"""Prometheus' remote protocols, written and read by hand, so that they share no code with the product."""

import struct

import pyarrow as pa

STALE = struct.pack("<Q", 0x7FF0000000000002)
COMPARISONS = ["=", "!=", "=~", "!~"]


def varint(number):
    number, digits = number % 2**64, bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes(digits) + bytes([number])


def field(number, value):
    """As Go writes it: a zero is left out."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def snappy(content):
    return pa.compress(content, "snappy", asbytes=True)


def encoded_labels(labels):
    pairs = labels.items() if isinstance(labels, dict) else labels
    return b"".join(field(1, field(1, name) + field(2, value)) for name, value in pairs)


def encoded_sample(milliseconds, value):
    bits = value if isinstance(value, bytes) else struct.pack("<d", value)
    return field(2, (b"\x09" + bits if any(bits) else b"") + field(2, milliseconds))


def write_request(*series):
    """Each is its labels, and pairs of milliseconds and a value."""
    encoded = (encoded_labels(labels) + b"".join(encoded_sample(*each) for each in own) for labels, own in series)
    return snappy(b"".join(field(1, each) for each in encoded))


def read_request(start, end, matchers, function="", step=0, window=0, selected=None):
    """`selected` are the first and the last time in the hints, where they are not the query's."""
    first, last = selected or (start, end)
    chosen = (field(1, COMPARISONS.index(how)) + field(2, name) + field(3, value) for name, how, value in matchers)
    hints = field(1, step) + field(2, function) + field(3, first) + field(4, last) + field(7, window)
    return snappy(field(1, field(1, start) + field(2, end) + b"".join(field(3, m) for m in chosen) + field(4, hints)))


def _read_varint(content, at):
    number = shift = 0
    while True:
        number, shift, at = number | (content[at] & 127) << shift, shift + 7, at + 1
        if content[at - 1] < 128:
            return number, at


def _fields(content):
    at, found = 0, {}
    while at < len(content):
        tag, at = _read_varint(content, at)
        size, at = (8, at) if tag & 7 == 1 else _read_varint(content, at)
        value, at = (content[at : at + size], at + size) if tag & 7 else (size - (size >> 63 << 64), at)
        found.setdefault(tag >> 3, []).append(value)
    return found


def read_response(body):
    """Each series' labels, and its samples. A staleness marker stays bytes."""
    [result] = _fields(pa.decompress(body, _read_varint(body, 0)[0], "snappy", asbytes=True))[1]
    return [
        (
            {label[1][0].decode(): label[2][0].decode() for label in map(_fields, series[1])},
            [
                (sample[2][0], STALE if sample[1] == [STALE] else struct.unpack("<d", sample[1][0])[0])
                for sample in map(_fields, series[2])
            ],
        )
        for series in map(_fields, _fields(result).get(1, ()))
    ]
