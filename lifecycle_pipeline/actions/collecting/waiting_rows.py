"""The rows of small batches that have been read, and wait to share a commit."""

from dataclasses import dataclass, field

from lifecycle_pipeline.actions.collecting.delivered import Delivered
from lifecycle_pipeline.model.instants import EARLIEST, LATEST
from lifecycle_pipeline.rollup.pairing import row_hashes


@dataclass
class WaitingRows:
    """Their times and keys are hashed only once another batch has rows of their time."""

    _unhashed: list[Delivered] = field(default_factory=list)
    _hashes: set[int] = field(default_factory=set)
    _keys: set[object] = field(default_factory=set)
    _earliest: int = LATEST
    _latest: int = EARLIEST

    def add(self, pieces: list[Delivered], earliest: int, latest: int) -> None:
        self._unhashed += pieces
        self._earliest, self._latest = min(self._earliest, earliest), max(self._latest, latest)

    def may_meet(self, new: Delivered, earliest: int, latest: int) -> bool:
        if latest < self._earliest or earliest > self._latest:
            return False
        while self._unhashed:
            self._keys.add(tuple((piece := self._unhashed.pop()).keys))
            self._hashes.update(_places(piece))
        return bool(self._keys - {tuple(new.keys)}) or not self._hashes.isdisjoint(_places(new))

    def clear(self) -> None:
        for each in (self._unhashed, self._hashes, self._keys):
            each.clear()
        self._earliest, self._latest = LATEST, EARLIEST


def _places(delivered: Delivered) -> list[int]:
    return list(row_hashes(delivered.rows, (each.id for each in (delivered.dataset.time, *delivered.keys))).tolist())
