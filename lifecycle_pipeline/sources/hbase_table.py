"""An HBase table as rows: one for each key or, where the cells' timestamp is the time, for each key and timestamp."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from lifecycle_pipeline.model.dataset import DatasetDefinition
from lifecycle_pipeline.model.errors import suggest
from lifecycle_pipeline.model.instants import to_text
from lifecycle_pipeline.model.periods import MINUTE
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.limits import check_columns
from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.hbase import HBaseSource
from lifecycle_pipeline.sources.hbase_gateway import Gateway
from lifecycle_pipeline.sources.http import microseconds_of
from lifecycle_pipeline.sources.scanning import Page, ScannedTable, check_columns_fit, identities_of
from lifecycle_pipeline.sources.secrets import expanded, expanded_url

ROW_KEY, TIMESTAMP = "_row", "_timestamp"
_KEYS_PER_REQUEST = 2000
# How long a writer is given to put the rest of a row.
_SECONDS_BETWEEN_PUTS = 1
_JAVA_TYPES: dict[str, tuple[type[pl.DataType], int]] = {
    "long": (pl.Int64, 8),
    "int": (pl.Int32, 4),
    "short": (pl.Int16, 2),
    "double": (pl.Float64, 8),
    "float": (pl.Float32, 4),
    "boolean": (pl.Int8, 1),
}


@dataclass(frozen=True)
class _Rows:
    keys: pl.Series
    stamps: pl.Series  # of each row's newest cell
    values: pl.DataFrame
    written: Mapping[str, pl.Series]  # the stamps of each column's cells
    fields: Mapping[str, tuple[str, ...]]  # the columns that each is read from


class HBaseTable(ScannedTable):
    def __init__(self, source: HBaseSource, definition: DatasetDefinition, now: int) -> None:
        self._source, self._definition, self._columns = source, definition, Columns(definition.input, definition)
        self.now, self.lateness = now // 1000, microseconds_of(source.lateness) // 1000
        self._gateway = Gateway(expanded_url(source.url), table := expanded(source.table))
        if (families := self._gateway.families()) is None:
            raise SourceError(f"The gateway has no table '{table}'.", "Check the source's url and table.")
        # A scan of a family that does not exist seems to find no rows.
        for family in (column.partition(":")[0] for column in source.columns or ()):
            if family not in families:
                raise SourceError(f"The table has no column family '{family}'. {suggest(family, families)}")
        self._scanner: dict[str, Any] = {"columns": source.columns or families}
        times = self._columns.sources[definition.time_field]
        self._has_versions = times == (TIMESTAMP,)
        self._scanner["versions"] = 2**31 - 1 if self._has_versions else 1
        self.basis = {"keys": str([name.rpartition(":")[2].casefold() for name in times])}
        self.basis = {**self.basis, "takes changes": str(bool(definition.keys))}

    def close(self) -> None:
        self._gateway.close()

    def spelled(self, cursor: int) -> str:
        return to_text(cursor * 1000) if cursor < 2**45 else str(cursor)

    def has_rows(self) -> bool:
        return self._gateway.first(**self._scanner) is not None

    def newest(self, known: int | None) -> int | None:
        """By halving. HBase passes over the files that have no cell in a range of time."""
        low = start = 0 if known is None else known + 1
        high = self.now + 1
        while high - low > max(self.lateness, MINUTE // 1000):
            if (cell := self._gateway.first(**self._scanner, since=start, before=high)) is None:
                high = start
            else:
                low = known = cell["stamp"].item()
            start = (low + high) // 2
        return known

    def pages(self, floor: int | None, resume: Any, *, is_recount: bool = False) -> Iterator[Page]:
        since, is_first = max(0, floor or 0), floor is None and resume is None and not is_recount
        for cells in self._gateway.scan(bytes.fromhex(resume or ""), **self._scanner, since=since):
            rows = self._rows(cells)
            if not self._has_versions and (keys := self._incomplete(rows, is_cut=since > 0)):
                rows = self._rows(self._completed(cells, keys))
            if is_first:
                # Only the columns that most rows have, as a stray cell costs no more than its row.
                times = rows.fields.get(self._definition.time_field, ())
                usual = [each for each in rows.values if each.count() * 2 > len(each) or each.name in times]
                check_columns_fit(pl.DataFrame(usual), self._columns)
            is_first = False
            yield self._page(rows)

    def _incomplete(self, rows: _Rows, *, is_cut: bool) -> list[bytes]:
        """The rows that lack a field, and may have it in a cell that is older than the range, or about to be put."""
        lacking = pl.repeat(bool(self._columns.unfilled(rows.fields)), len(rows.keys), eager=True)
        for name in (name for names in rows.fields.values() for name in names):
            lacking |= rows.values[name].is_null()
        ages = time.time() - rows.stamps / 1000
        is_young = lacking & (ages.abs() < _SECONDS_BETWEEN_PUTS)
        if is_young.any():
            time.sleep(_SECONDS_BETWEEN_PUTS)
        return rows.keys.filter(lacking if is_cut else is_young).to_list()

    def _completed(self, cells: pl.DataFrame, keys: list[bytes]) -> pl.DataFrame:
        whole = [cells]
        for some in (keys[at : at + _KEYS_PER_REQUEST] for at in range(0, len(keys), _KEYS_PER_REQUEST)):
            whole += self._gateway.scan(some[0], **self._scanner, end=some[-1] + b"\0", keys=some)
        return pl.concat(whole).unique(["key", "column"], keep="last").sort("key")

    def _rows(self, cells: pl.DataFrame) -> _Rows:
        by = ["key", "stamp"] if self._has_versions else ["key"]
        cells = (cells.sort(by) if self._has_versions else cells).with_columns(row=pl.struct(by).rle_id())
        heads = cells.group_by("row", maintain_order=True).agg(pl.first("key"), pl.max("stamp"))
        values, written = {}, {}
        if self._columns.declares(ROW_KEY):
            values[ROW_KEY] = self._decoded(heads["key"], ROW_KEY)
        if self._columns.declares(TIMESTAMP):
            values[TIMESTAMP] = heads["stamp"].cast(pl.Datetime("ms", "UTC"))
        check_columns(cells["column"].n_unique())
        parts = {_text_or_hex(each["column"][0]): each for each in cells.drop("key").partition_by("column")}
        for column, name in self._names(list(parts)).items():
            if self._columns.wants(name):
                if (each := parts[column]).height < heads.height:
                    each = heads.select("row").join(each, "row", "left", maintain_order="left")
                values[name], written[name] = self._decoded(each["value"], column), each["stamp"]
        frame = pl.DataFrame(values or {ROW_KEY: pl.repeat(None, heads.height, dtype=pl.String, eager=True)})
        return _Rows(heads["key"], heads["stamp"], frame, written, self._columns.match(frame.columns).fields)

    def _page(self, rows: _Rows) -> Page:
        # A row that is written over with another time is a new one.
        times, first = rows.fields.get(self._definition.time_field, ()), None
        identity = [rows.keys, *(rows.values[name] for name in times)]
        if self._definition.keys:
            # There a changed row replaces the stored one.
            identity.insert(0, rows.stamps)
        elif times and times[0] in rows.written:
            first = rows.written[times[0]].fill_null(rows.stamps)
        return Page(rows.values, identities_of(identity), rows.stamps, (rows.keys[-1] + b"\0").hex(), first)

    def _names(self, columns: list[str]) -> dict[str, str]:
        """A column goes by its qualifier, unless the dataset names its family too, or two families share it."""
        qualifiers = {column: column.partition(":")[2] for column in columns}
        whole = {column for column in columns if self._columns.declares(column) or self._columns.skips(column)}
        shared = Counter(qualifiers[column] for column in columns if column not in whole)
        return {
            column: column if column in whole or shared[qualifier] > 1 or not qualifier else qualifier
            for column, qualifier in qualifiers.items()
        }

    def _decoded(self, values: pl.Series, column: str) -> pl.Series:
        kind = self._source.binary.get(column) or self._source.binary.get(column.partition(":")[2])
        if not kind:
            return _as_text(values)
        dtype, size = _JAVA_TYPES[kind]
        numbers = values.bin.reinterpret(dtype=dtype, endianness="big")
        texts = (numbers != 0 if kind == "boolean" else numbers).cast(pl.String)
        # A cell of another size is no number, and its row is rejected.
        return texts.zip_with(values.bin.size() == size, "0x" + values.bin.encode("hex"))


def _as_text(values: pl.Series) -> pl.Series:
    with suppress(pl.exceptions.ComputeError):
        return values.cast(pl.String)
    return values.map_elements(_text_or_hex, pl.String)


def _text_or_hex(value: bytes) -> str:
    """With 0x, as bare hex digits could pass for a number."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"0x{value.hex()}"
