"""One request of an agent, decoded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.model.errors import InputError

MOST_SERIES = 200_000
# Rows times names. Lines that lack a name still take room for it.
MOST_CELLS = 20_000_000
TIME_COLUMN = "time"
# The digits after a stamp's microseconds, where any line has some.
NANOSECONDS_COLUMN = "nanoseconds"

Places = NDArray[np.intp]
Kind = Literal["tag", "float", "integer", "unsigned", "boolean", "text"]


class TooLargeError(InputError):
    """The same samples would pass in several requests."""

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"The request has more than the limit of {limit:,} {what}.", "Send smaller requests.")


@dataclass(frozen=True)
class Samples:
    # The time, and a column for each kind and name, as `column_name` spells it.
    cells: pl.DataFrame
    lines: pl.Series
    unreadable: pl.DataFrame
    content_hash: str


def column_name(kind: Kind, name: str) -> str:
    return f"{kind}:{name}"
