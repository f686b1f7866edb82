"""What the holder of a lock is doing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Activity:
    description: str  # for people: it follows "busy with"
    rule: int | None = None  # that is running
    is_archiving: bool = False
    address: str = ""  # at which it serves
