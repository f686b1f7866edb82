"""What each tier holds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Holding:
    rows: int = 0
    raw_rows: int = 0  # the accepted rows that `rows` stand for
    bytes: int = 0
    earliest: int | None = None
    latest: int | None = None

    def overlaps(self, start: int, end: int) -> bool:
        return self.earliest is not None and self.latest is not None and self.earliest < end and start <= self.latest
