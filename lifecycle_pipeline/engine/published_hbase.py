"""Published rows in an HBase table, under the keys PERIOD|TIME|KEYS. Each value is a cell of text."""

import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lifecycle_pipeline.engine.publish_target import plain_errors
from lifecycle_pipeline.engine.published_periods import HBASE_SCHEMES
from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.model.layout import Layout
from lifecycle_pipeline.reading.frames import as_json, as_text
from lifecycle_pipeline.sources.extras import needing_extra
from lifecycle_pipeline.sources.secrets import expanded_url
from lifecycle_pipeline.store.shelf import Shelf

if TYPE_CHECKING:
    from lifecycle_pipeline.sources.hbase_gateway import Gateway

_FAMILY = "d"
_CELLS_PER_PUT = 50_000


class HBaseRows:
    noun, suffix, assurance = "period", "", "A period there may lack rows, and holds none twice."

    def __init__(self, url: str) -> None:
        self._url = url
        if not url.partition("://")[2].rpartition("@")[2].partition("/")[2]:
            raise InputError(f"{url} names no table.", "Write hbase://HOST:PORT/TABLE, with the REST gateway's port.")

    def __str__(self) -> str:
        return self._url

    def present(self, names: Collection[str]) -> set[str]:
        with self._reached() as gateway:
            if (families := gateway.families()) is None:
                gateway.create(_FAMILY)
            elif _FAMILY not in families:
                raise OSError(f"the table has no column family '{_FAMILY}'")
            return {name for name in names if gateway.first(**_range(name)) is not None}

    def replace(self, name: str, rows: Iterable[pl.DataFrame], layout: Layout) -> None:
        """Only rows that differ are written. Those that go are deleted first, so that none is ever there twice."""
        with Shelf(Path(tempfile.gettempdir()), budget=0) as shelf:
            waiting, hashes = [], [np.empty(0, np.uint64)]
            for part in (part for each in rows for part in each.iter_slices(_CELLS_PER_PUT // each.width + 1)):
                waiting.append(shelf.put(cells := _cells(name, part, layout)))
                hashes.append(_hashes(cells)["hash"].to_numpy())
            with self._reached() as gateway:
                kept = _delete_all_but(np.sort(np.concatenate(hashes)), gateway, name)
                # A deletion hides what is put in the same millisecond.
                time.sleep(0.01)
                for cells in map(shelf.read, waiting):
                    keys = _hashes(cells)
                    if (new := keys.filter(~_is_among(keys["hash"], kept))).height:
                        gateway.put(cells.join(new, "key", "semi"))

    def remove(self, name: str) -> None:
        with self._reached() as gateway:
            _delete_all_but(np.empty(0, np.uint64), gateway, name)

    @contextmanager
    def _reached(self) -> Iterator["Gateway"]:
        with plain_errors(self._url):
            with needing_extra("hbase"):
                from lifecycle_pipeline.sources.hbase_gateway import Gateway

            scheme, _, rest = expanded_url(self._url).partition("://")
            address, _, table = rest.rpartition("/")
            with closing(Gateway(f"{HBASE_SCHEMES[scheme]}://{address}", table)) as gateway:
                yield gateway


def _range(name: str) -> dict[str, bytes]:
    # The brace follows the bar.
    return {"start": f"{name}|".encode(), "end": f"{name}}}".encode()}


def _delete_all_but(hashes: NDArray[np.uint64], gateway: "Gateway", name: str) -> NDArray[np.uint64]:
    """Returns those that the table has. Both are sorted."""
    kept = [hashes[:0]]
    for cells in gateway.scan(**_range(name), columns=[_FAMILY]):
        rows = _hashes(cells)
        stays = _is_among(rows["hash"], hashes)
        gateway.delete(rows["key"].filter(~stays).to_list(), _FAMILY)
        kept.append(rows["hash"].filter(stays).to_numpy())
    return np.sort(np.concatenate(kept))


def _is_among(hashes: pl.Series, ordered: NDArray[np.uint64]) -> pl.Series:
    return pl.Series(ordered.searchsorted(hashes.to_numpy(), "right") > ordered.searchsorted(hashes.to_numpy()))


def _hashes(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.group_by("key").agg(hash=pl.struct("key", "column", "value").hash().bitwise_xor())


def _cells(name: str, rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    texts = {each.name: _text(each).alias("value") for each in rows.iter_columns()}
    key = f"{name}|" + texts[layout.time.name]
    if layout.keys:
        key += "|" + as_json(pl.DataFrame([rows[each.name] for each in layout.keys]))
    parts = (
        pl.DataFrame({"key": key, "column": f"{_FAMILY}:{column}", "value": values}).drop_nulls("value")
        for column, values in texts.items()
    )
    return pl.concat(parts).cast(pl.Binary)


def _text(values: pl.Series) -> pl.Series:
    """Times in UTC and of one length, so that keys sort by them."""
    if values.dtype == pl.Datetime:
        return values.alias("cell").dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ")
    return as_text(values)
