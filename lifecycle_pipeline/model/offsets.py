"""Which offsets of Kafka a batch took. Its receipt says so, and the source's position once the receipt is pruned."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

RECEIPT_START = "offsets of "
_RECEIPT = re.compile(rf'{RECEIPT_START}(".*") (\S+) (\d+) (\d+)')

# Each is a first offset, and the one after the last.
Ranges = list[list[int]]


def outlasting_key(log: str) -> str:
    return f"taken {log}"


@dataclass(frozen=True)
class OffsetReceipt:
    source: str
    log: str  # TOPIC/PARTITION, with #N once its offsets have started again N times
    start: int
    end: int

    @classmethod
    def parse(cls, content_hash: str) -> Self | None:
        found = _RECEIPT.fullmatch(content_hash)
        return cls(json.loads(found[1]), found[2], int(found[3]), int(found[4])) if found else None

    @staticmethod
    def prefix(source: str) -> str:
        return f"{RECEIPT_START}{json.dumps(source)} "

    @property
    def content_hash(self) -> str:
        return f"{self.prefix(self.source)}{self.log} {self.start} {self.end}"

    @property
    def outlasting_key(self) -> str:
        return outlasting_key(self.log)


def joined(ranges: Iterable[list[int]]) -> Ranges:
    """In order, and none touching another."""
    found: Ranges = []
    for start, end in sorted(ranges):
        if found and found[-1][1] >= start:
            found[-1][1] = max(end, found[-1][1])
        else:
            found.append([start, end])
    return found
