"""Reading rejected rows again, after the definition has been put right."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
import xxhash

from lifecycle_pipeline.actions.collecting.batch import Sieve
from lifecycle_pipeline.actions.collecting.deliveries import accept_all
from lifecycle_pipeline.actions.collecting.files import CUT_SHORT, declared_constants
from lifecycle_pipeline.actions.collecting.overlap import NOT_COMPARABLE
from lifecycle_pipeline.actions.collecting.reports import BatchesRefusedError, Report
from lifecycle_pipeline.model.errors import RefusedError
from lifecycle_pipeline.model.resolved import Dataset
from lifecycle_pipeline.reading.chunk import Chunk, Reader, rejects
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.delimited import DelimitedReader
from lifecycle_pipeline.reading.json_lines import JsonLinesReader
from lifecycle_pipeline.reading.parsers import ParsedReader
from lifecycle_pipeline.reading.text import NOT_UTF8, Text
from lifecycle_pipeline.sources.base import Delivery
from lifecycle_pipeline.sources.partitions import partition_values
from lifecycle_pipeline.store.catalog import load_dataset
from lifecycle_pipeline.store.home import Store
from lifecycle_pipeline.store.locks import Lock
from lifecycle_pipeline.store.rejected import read_rejected


def collect_rejected(store: Store, dataset: str, *, dry_run: bool = False) -> list[Report]:
    """Rows that can now be read become new batches, and leave `rejected`. The others stay there."""
    reports = list(retrying(store, load_dataset(store, dataset), dry_run=dry_run))
    if any(report.refusal for report in reports):
        raise BatchesRefusedError(reports)
    return reports


def retrying(store: Store, dataset: Dataset, batch: int | None = None, *, dry_run: bool = False) -> Iterator[Report]:
    """A report for each file of rejected rows, of all batches or of one."""
    for name, origin, header, source in store.rows(
        "SELECT file, batch, header, source FROM rejected_files JOIN batches ON batches.id = batch "
        "WHERE batches.dataset = ?1 AND (?2 IS NULL OR batch = ?2) ORDER BY batch, rejected_files.rowid",
        *(dataset.id, batch),
    ):
        with Lock(store, dataset.name, "writing").shared():
            if not _is_listed(store, name):
                continue
            rows = read_rejected(store, dataset, name)
        reader = _Again(rows, header, dataset)
        reader.constants = declared_constants(partition_values(source), dataset)
        delivery = Delivery(
            f"rejected rows of {source}", reader, xxhash.xxh3_128_hexdigest(name.encode()), tolerant=True
        )
        # Exports that overlap may each have brought the same rejected row.
        rest_of = origin if _was_file(store, origin) else None
        accepting = partial(accept_all, store, dataset, [delivery], rest_of=rest_of, may_replace=False)
        [report] = accepting(dry_run=True)
        if (report.rows or report.skipped) and not dry_run:
            [report] = accepting(sieves=[_Replacing(store, name, origin)])
        yield replace(report, dry_run=dry_run)


def _was_file(store: Store, batch: int) -> bool:
    query = "SELECT 1 FROM row_marks WHERE batch = ?1 UNION SELECT 1 FROM text_files WHERE batch = ?1"
    return bool(store.value(query, batch))


def _is_listed(store: Store, name: str) -> bool:
    return bool(store.value("SELECT 1 FROM rejected_files WHERE file = ?", name))


@dataclass
class _Replacing(Sieve):
    """What is rejected once more stays with the batch that first brought it."""

    store: Store
    file: str
    origin: int
    can_wait = False

    def commit(self, batch: int) -> None:
        if not _is_listed(self.store, self.file):
            raise RefusedError("The rejected rows changed while they were read.", "Collect them again.")
        since = self.store.value("SELECT at FROM rejected_files WHERE file = ?", self.file)
        self.store.execute("DELETE FROM rejected_files WHERE file = ?", self.file)
        self.store.execute("UPDATE rejected_files SET batch = ?, at = ? WHERE batch = ?", self.origin, since, batch)


class _Again(Reader):
    """Makes a file of the rows' text, and reads it under their original line numbers."""

    in_order = False

    def __init__(self, rows: pl.DataFrame, header: str, dataset: Dataset) -> None:
        options = dataset.definition.input
        # The definition is not what is wrong with these.
        final = [CUT_SHORT, f"the line {NOT_UTF8}", *([NOT_COMPARABLE] if options.overlap != "keep" else [])]
        staying, rows = rows.filter(pl.col("reason").is_in(final)), rows.filter(~pl.col("reason").is_in(final))
        self._staying = rejects(staying["line"], staying["text"], staying["reason"])
        texts = pl.concat([pl.Series([header] if header else [], dtype=pl.String), rows["text"]])
        heights = texts.str.count_matches("\n", literal=True).cast(pl.Int64) + 1
        self._starts, self._lines = (heights.cum_sum() - heights + 1).tail(rows.height), rows["line"]
        content = (texts + "\n").str.join("").item().encode()
        text = Text(io.BytesIO(content), len(content))
        is_json = not header and (not (options.parser or options.columns) or rows["text"].str.starts_with('{"').all())
        self._reader = (JsonLinesReader if is_json else ParsedReader if options.parser else DelimitedReader)(text)
        self.header, self.untyped, self.only_text = header, self._reader.untyped, self._reader.only_text

    def chunks(self, columns: Columns, *, whole: bool = False) -> Iterator[Chunk]:
        for chunk in self._reader.chunks(columns):
            self.may_group_by_points = self._reader.may_group_by_points
            unreadable = chunk.unreadable.with_columns(self._original(chunk.unreadable["line"]))
            yield replace(chunk, lines=self._original(chunk.lines), unreadable=unreadable)
        yield Chunk(pl.DataFrame(), self._lines.clear(), lambda rows: rows, self._staying)

    def _original(self, lines: pl.Series) -> pl.Series:
        return self._lines.gather(self._starts.search_sorted(lines, side="right").cast(pl.Int64) - 1)
