"""What a source is: it yields deliveries, each with the step in its position that commits with the batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.store.positions import Position

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Messages:
    """One JSON object in each. `numbers`, such as offsets, stand in for lines in `rejected`."""

    values: Sequence[bytes]
    numbers: Sequence[int] | None = None


@dataclass(frozen=True)
class Delivery:
    """Rows by field name. Bytes are JSON: one object, an array of them, or lines."""

    source: str
    rows: "pl.DataFrame | bytes | Messages"
    content_hash: str
    step: Position = field(default_factory=dict)
    # For rows that nobody can send again: however many are bad, the rest are accepted, and an unknown column costs
    # only the rows that have it.
    tolerant: bool = False


@dataclass(frozen=True)
class FileDelivery:
    """A file in any format. It is checked for growth and overlap."""

    source: str
    open: Callable[[], IO[bytes]]
    step: Position = field(default_factory=dict)
    # Given while its writer may not have finished. If its end is held back, this step is taken instead.
    step_if_unfinished: Position | None = None


@dataclass(frozen=True)
class Step:
    """A change of position that brings no rows."""

    step: Position


class Source(Frozen, ABC):
    """The keys of a subclass are those of its entry under `sources`."""

    kind: str

    def anchored(self, folder: Path) -> Self:
        """With relative paths counted from the definition file's folder."""
        return self

    @property
    @abstractmethod
    def identity(self) -> str:
        """What the position is stored under. It holds no secret, and no key that leaves the rows the same."""

    @abstractmethod
    def has_news(self, position: Position) -> bool:
        """Sensors ask this of every source at every tick."""

    @abstractmethod
    def deliveries(self, position: Position) -> Iterator[Delivery | FileDelivery | Step]:
        """What has come since `position`. Several deliveries may be read before the first of them is committed."""
