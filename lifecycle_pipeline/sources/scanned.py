"""Sources whose tables have no order to go on in, so that each poll scans all that is recent."""

from abc import abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar

from lifecycle_pipeline.model.position import Position
from lifecycle_pipeline.sources.base import Delivery, Source, Step
from lifecycle_pipeline.sources.http import Every, microseconds_of
from lifecycle_pipeline.sources.read_ahead import read_ahead

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.scanning import ScannedTable


class ScannedSource(Source):
    unit: ClassVar[str] = "poll"
    relies_on_position: ClassVar[bool] = True

    every: Every = "1 minute"

    @abstractmethod
    def _table(self) -> "ScannedTable": ...

    def backlog(self, position: Position) -> int:
        """Counting the new rows would cost the server as much as reading them, so this says only that a poll is due."""
        from lifecycle_pipeline.sources.scanning import check_basis

        with closing(self._table()) as table:
            check_basis(table, position)
        last = position.get("scanned_at")
        is_unfinished = "scan" in position or "treat_as" in position
        return int(
            is_unfinished or not isinstance(last, int) or not 0 <= self._now - last < microseconds_of(self.every)
        )

    def deliveries(self, position: Position) -> Iterator[Delivery | Step]:
        return read_ahead(self._deliveries(position))

    def _deliveries(self, position: Position) -> Generator[Delivery | Step]:
        from lifecycle_pipeline.sources.scanning import Scans

        with closing(self._table()) as table:
            yield from Scans(table, self.label, position, self._now)
