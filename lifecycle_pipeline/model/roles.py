"""What a user of the HTTP API may do."""

from enum import StrEnum


class Role(StrEnum):
    """Each may do all that those before it may."""

    reader = "reader"
    writer = "writer"
    admin = "admin"

    def covers(self, needed: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(needed)
