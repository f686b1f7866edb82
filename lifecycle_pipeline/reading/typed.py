"""Rows after conversion: the good ones, and the rejected ones with their reasons."""

from dataclasses import dataclass, replace

import polars as pl

from lifecycle_pipeline.reading.cells import Fault
from lifecycle_pipeline.reading.chunk import Chunk, numbered, rejects
from lifecycle_pipeline.reading.frames import as_text

# A column's name, its cells as they were delivered, and what is wrong with some of them.
Finding = tuple[str, pl.Series, Fault]


@dataclass(frozen=True)
class Typed:
    """One chunk's good rows, with columns named by field id, and its rejected ones."""

    rows: pl.DataFrame
    rejected: pl.DataFrame
    chunk: Chunk
    # Where in the chunk each good row is, unless all are good.
    positions: pl.Series | None = None

    @property
    def lines(self) -> pl.Series:
        return self.chunk.lines.gather(self._positions)

    def only(self, places: pl.Series) -> "Typed":
        """These of its good rows, and no rejected ones."""
        return Typed(self.rows[places], self.rejected.clear(), self.chunk, self._positions.gather(places))

    def skipping(self, rows: pl.Series) -> "Typed":
        return replace(self, rows=self.rows.filter(~rows), positions=self._positions.filter(~rows))

    def rejecting(
        self, rows: pl.Series, cause: str | pl.Series, reason: pl.Series | None = None, *, kind: str | None = None
    ) -> "Typed":
        at = self._positions.filter(rows)
        if self.chunk.key:
            reason = (cause if reason is None else reason) + ", in the row " + self.chunk.key(at)
        more = rejects(self.chunk.lines.gather(at), self.chunk.text(at), cause, reason, kind).drop_nulls("text")
        return replace(self.skipping(rows), rejected=pl.concat([self.rejected, more]))

    def rejecting_for(self, findings: list[Finding]) -> "Typed":
        """Each row is rejected for its first fault."""
        if not findings or self.rows.is_empty():
            return self
        found = [
            (name, cells.alias("cell").gather(self._positions), fault.rows.gather(self._positions), fault)
            for name, cells, fault in findings
        ]
        bad = pl.select(pl.any_horizontal(rows.fill_null(False) for _, _, rows, _ in found)).to_series()
        causes, reasons = [], []
        for name, cells, rows, fault in found:
            applies, value = pl.lit(rows.filter(bad)), pl.lit(as_text(cells.filter(bad)).str.head(60))
            cause = pl.lit(f"{name} {fault.complaint}")
            causes.append(pl.when(applies).then(cause))
            reasons.append(pl.when(applies).then(pl.coalesce(f"{name}: '" + value + f"' {fault.complaint}", cause)))
        return self.rejecting(bad, *pl.select(cause=pl.coalesce(causes), reason=pl.coalesce(reasons)))

    @property
    def _positions(self) -> pl.Series:
        return numbered(0, self.rows.height) if self.positions is None else self.positions
