"""What a source is: it yields deliveries, each with the step in its position that commits with the batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar, Self

from pydantic import PrivateAttr

from lifecycle_pipeline.model.base import Frozen
from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import LifecycleError
from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.model.stops import Stop

if TYPE_CHECKING:
    import polars as pl

    from lifecycle_pipeline.reading.chunk import Reader


@dataclass(frozen=True)
class Messages:
    """One JSON object in each. `numbers`, such as offsets, stand in for lines in `rejected`."""

    values: Sequence[bytes]
    numbers: Sequence[int] | None = None


@dataclass(frozen=True)
class Delivery:
    """Rows by field name. Bytes are JSON: one object, an array of them, or lines."""

    source: str
    rows: "pl.DataFrame | bytes | Messages | Reader"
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
    # Columns that only the file's path holds.
    constants: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A change of position that brings no rows. With a warning, it passes over some that are gone."""

    step: Position
    warning: str = ""


class SourceError(LifecycleError):
    """A source cannot be reached, or refuses."""


class SourceStoppedError(SourceError):
    """What its position rests on has changed, and going on could lose or repeat rows. It waits for a person."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.problem, stop.advice)
        self.stop = stop


class Source(Frozen, ABC):
    """The keys of a subclass are those of its entry under `sources`."""

    # What `backlog` counts.
    unit: ClassVar[str] = "row"
    # True where rows read a second time would be counted a second time.
    relies_on_position: ClassVar[bool] = False

    kind: str
    name: str | None = None
    _definition: DatasetDefinition = PrivateAttr()
    _now: int = PrivateAttr()

    def anchored(self, folder: Path) -> Self:
        """With relative paths counted from the definition file's folder."""
        return self

    def feeding(self, definition: DatasetDefinition, now: int) -> Self:
        """Called before it is asked for anything."""
        self._definition, self._now = definition, now
        return self

    @property
    @abstractmethod
    def identity(self) -> str:
        """Stands in for `name`. It holds no secret, and no key that leaves the rows the same."""

    @property
    def key(self) -> str:
        """What the position is stored under."""
        return self.name or self.identity

    @property
    def label(self) -> str:
        """What it is shown, paused and resumed as."""
        return self.key

    @abstractmethod
    def backlog(self, position: Position) -> int:
        """How much has come since `position`. Sensors ask this of every source at every tick."""

    @abstractmethod
    def deliveries(self, position: Position) -> Iterator[Delivery | FileDelivery | Step]:
        """What has come since `position`. Several deliveries may be read before the first of them is committed."""
