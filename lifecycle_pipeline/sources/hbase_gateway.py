"""A table behind HBase's REST gateway. Its cells are frames of key, column, stamp and value."""

import base64
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import polars as pl
import requests

from lifecycle_pipeline.sources.base import SourceError
from lifecycle_pipeline.sources.web_session import timed

CELLS_PER_REQUEST = 100_000
_CELL = pl.Struct({"column": pl.String, "timestamp": pl.Int64, "$": pl.String})
_ANSWER = pl.Schema({"Row": pl.List(pl.Struct({"key": pl.String, "Cell": pl.List(_CELL)}))})
_NO_CELLS = pl.DataFrame(schema={"key": pl.Binary, "stamp": pl.Int64, "column": pl.Binary, "value": pl.Binary})
# Where rows are being added at the end, each new scanner finds a few more.
_MOST_ENDINGS = 10
_DELETES_AT_ONCE = 8


def _encoded(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _scanner(
    start: bytes,
    end: bytes = b"",
    columns: Sequence[str] = (),
    keys: Sequence[bytes] = (),
    since: int = 0,
    before: int = 2**63 - 1,
    versions: int = 1,
) -> dict[str, Any]:
    model = {"startRow": _encoded(start), "endRow": _encoded(end), "startTime": since, "endTime": before}
    model |= {"column": [_encoded(each.encode()) for each in columns], "maxVersions": versions}
    if keys:
        ends = ({"startRow": _encoded(key), "stopRow": _encoded(key + b"\0")} for key in keys)
        ranges = [each | {"startRowInclusive": True, "stopRowInclusive": False} for each in ends]
        model["filter"] = json.dumps({"type": "MultiRowRangeFilter", "ranges": ranges})
    return model | {"caching": 5000, "cacheBlocks": False}


class Gateway:
    def __init__(self, url: str, table: str) -> None:
        self._name, self._url = table, f"{url.rstrip('/')}/{quote(table, safe=':')}"
        self._session = timed(requests.Session())
        self._session.headers.update({"Accept": "application/json", "Content-Type": "application/json"})
        # Packing an answer takes the gateway longer than making it.
        self._session.headers["Accept-Encoding"] = "identity"
        # What a gateway wants that guards against forged requests from browsers.
        self._session.headers["X-XSRF-HEADER"] = "lifecycle"

    def close(self) -> None:
        self._session.close()

    def _request(self, method: str, path: str, body: str | None = None, *, or_status: int = 0) -> requests.Response:
        try:
            answer = self._session.request(method, f"{self._url}/{path}", data=body, allow_redirects=False)
        except requests.ConnectionError as error:
            raise SourceError(f"HBase's gateway does not answer: {error}") from None
        if answer.status_code >= 300 and answer.status_code != or_status:
            said = " ".join(answer.text.split())[:300] if "text/plain" in answer.headers.get("Content-Type", "") else ""
            if answer.status_code == 403 and path == "scanner":
                said += " (one that runs with hbase.rest.readonly allows no scanner)"
            raise SourceError(
                f"HBase's gateway answers {answer.status_code} for '{self._name}': {said or answer.reason}"
            )
        return answer

    def families(self) -> list[str] | None:
        """None if there is no such table."""
        answer = self._request("GET", "schema", or_status=404)
        return [each["name"] for each in answer.json()["ColumnSchema"]] if answer.ok else None

    def create(self, family: str) -> None:
        # PUT would replace the families of a table that somebody has made meanwhile.
        self._request("POST", "schema", json.dumps({"name": self._name, "ColumnSchema": [{"name": family}]}))

    def first(self, start: bytes = b"", **which: Any) -> pl.DataFrame | None:
        """The first cell that such a scan meets."""
        with self._opened(_scanner(start, **which) | {"caching": 1, "batch": 1}) as path:
            answer = self._request("GET", path)
        return None if answer.status_code == 204 else _cells(answer.content)

    def scan(self, start: bytes = b"", **which: Any) -> Iterator[pl.DataFrame]:
        """Whole rows in order of their keys.

        An answer may end within a row, and after a failure in HBase the gateway answers as it does at the end. So the
        last row is held back until a new scanner, which starts at it, finds nothing more. As that one may fail too, the
        scan must also have reached the row that was last when it began.
        """
        whole, last, endings = _NO_CELLS, _NO_CELLS, 0
        goal = self._last_key(start, **which)
        while True:
            former, last = last, _NO_CELLS
            for answer in self._answers(_scanner(former["key"][0] if former.height else start, **which)):
                cells = pl.concat([last, answer])
                last = cells.filter(cells["key"] == cells["key"].tail(1))
                whole = pl.concat([whole, cells.head(cells.height - last.height)])
                if whole.height > CELLS_PER_REQUEST // 2:
                    yield whole
                    whole, endings = _NO_CELLS, 0
            is_end = endings > 0 and last["key"].equals(former["key"])
            # A scanner that does not even find that row has failed. If the row has just been deleted, the next works.
            if former.height and not last.height:
                raise self._ended_early()
            if is_end or (endings := endings + 1) == _MOST_ENDINGS:
                break
        reached = last["key"][0] if last.height else b""
        # The goal may have been deleted meanwhile.
        if reached < goal and reached < self._last_key(start, **which):
            raise self._ended_early()
        if (rest := pl.concat([whole, last])).height:
            yield rest

    def _ended_early(self) -> SourceError:
        return SourceError(f"A scan of '{self._name}' ended early. The gateway's log may say why.")

    def _last_key(
        self,
        start: bytes,
        end: bytes = b"",
        columns: Sequence[str] = (),
        keys: Sequence[bytes] = (),
        since: int = 0,
        **_: Any,
    ) -> bytes:
        """Empty if the scan has no row to reach. Unlike a scanner, this request hides no failure."""
        if keys:
            return max(keys)
        asked = {"reversed": "true", "limit": 1, "startrow": end, "starttime": since, "column": columns}
        try:
            rows = self._request("GET", f"*?{urlencode(asked, True, quote_via=quote)}").json()["Row"]
        except (ValueError, requests.RequestException):
            raise self._ended_early() from None
        key = base64.b64decode(rows[0]["key"]) if rows else b""
        return key if key >= start and key != end else b""

    def _answers(self, scanner: dict[str, Any]) -> Iterator[pl.DataFrame]:
        """The gateway works on the next while one is used."""
        with self._opened(scanner | {"batch": CELLS_PER_REQUEST}) as path, ThreadPoolExecutor(1) as ahead:
            answer = self._request("GET", path)
            while answer.status_code != 204:
                coming = ahead.submit(self._request, "GET", path)
                yield _cells(answer.content)
                answer = coming.result()

    @contextmanager
    def _opened(self, model: dict[str, Any]) -> Iterator[str]:
        created = self._request("POST", "scanner", json.dumps(model))
        # Its own name for itself may not be the one under which it is reached.
        path = f"scanner/{urlsplit(created.headers['Location']).path.rpartition('/')[2]}"
        try:
            yield path
        finally:
            # The gateway drops an idle scanner by itself.
            with suppress(SourceError, requests.RequestException):
                self._request("DELETE", path)

    def put(self, cells: pl.DataFrame) -> None:
        texts = cells.select(pl.col("key", "column", "value").cast(pl.Binary).bin.encode("base64"))
        rows = texts.group_by("key").agg(Cell=pl.struct("column", pl.col("value").alias("$")))
        self._request("PUT", "rows", f'{{"Row": {rows.write_json()}}}')

    def delete(self, keys: Sequence[bytes], family: str) -> None:
        """The gateway takes one row a request."""
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(lambda key: self._request("DELETE", f"{quote(key, safe='')}/{family}"), keys))


def _cells(content: bytes) -> pl.DataFrame:
    rows = pl.read_json(content, schema=_ANSWER)["Row"].explode().struct.unnest()
    cells = rows.with_columns(pl.col("key").str.decode("base64")).explode("Cell").unnest("Cell")
    decoded = {"column": pl.col("column").str.decode("base64"), "value": pl.col("$").fill_null("").str.decode("base64")}
    return cells.select("key", stamp="timestamp", **decoded)
