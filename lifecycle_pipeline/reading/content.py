"""A delivered file as plain bytes: unpacked, and in UTF-8 if it is text."""

import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Literal, NamedTuple

import xxhash

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.chunk import IncompleteError
from lifecycle_pipeline.reading.encoding import encoding_of
from lifecycle_pipeline.reading.limits import check_unpacked

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Kind = Literal["text", "parquet", "workbook"]
# Small enough to stay in the processor's cache while it is hashed.
_PIECE = 1 << 18
_KINDS: dict[bytes, Kind] = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PIECES_SAMPLED = 4
# Stored hashes depend on it.
_SPAN = 1 << 23
_Span = tuple[int, int]


class _Scan(NamedTuple):
    digest: bytes
    beyond_ascii: list[int]  # where such pieces start


@dataclass
class Content:
    file: IO[bytes]
    size: int
    kind: Kind
    name: str
    # When a file that is read in place was last changed, as it was opened.
    modified: int | None
    delivered_encoding: str | None = None
    _scanned: dict[_Span, _Scan] = field(default_factory=dict, init=False)

    def hash_of(self, size: int, salt: bytes) -> str:
        """Of the first so many bytes. It is a hash of their spans' hashes, so that several cores can make it."""
        return xxhash.xxh3_128_hexdigest(salt + b"".join(scan.digest for scan in self._scans(size)))

    def beyond_ascii(self) -> bytes:
        """The first pieces that hold anything else."""
        starts = (start for scan in self._scans(self.size) for start in scan.beyond_ascii)
        return b"".join(self.read(start, _PIECE) for start in islice(starts, _PIECES_SAMPLED))

    def read(self, start: int, size: int) -> bytes:
        if self.modified is not None:
            return os.pread(self.file.fileno(), size, start)
        self.file.seek(start)
        return self.file.read(size)

    def _scans(self, size: int) -> list[_Scan]:
        spans = [(start, min(start + _SPAN, size)) for start in range(0, size, _SPAN)]
        new = [span for span in spans if span not in self._scanned]
        # Only a file on disk can be read at several places at once.
        if len(new) > 1 and self.modified is not None:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                self._scanned.update(zip(new, pool.map(self._scan, new), strict=True))
        else:
            self._scanned.update(zip(new, map(self._scan, new), strict=True))
        return [self._scanned[span] for span in spans]

    def _scan(self, span: _Span) -> _Scan:
        digest, beyond_ascii = xxhash.xxh3_128(), []
        for start in range(*span, _PIECE):
            digest.update(piece := self.read(start, min(_PIECE, span[1] - start)))
            if not piece.isascii() or (not start and b"\0" in piece[:4]):
                beyond_ascii.append(start)
        return _Scan(digest.digest(), beyond_ascii)


def modification_time(file: IO[bytes]) -> int | None:
    return os.fstat(file.fileno()).st_mtime_ns if isinstance(file, io.BufferedReader) else None


def open_content(file: IO[bytes], name: str, encoding: str | None, stack: ExitStack, scratch: Path | None) -> Content:
    """Copies that have to be made go to unnamed files in `scratch`, which last as long as `stack`."""

    def spooled(pieces: Iterable[bytes]) -> IO[bytes]:
        copy = stack.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        copy.writelines(pieces)
        copy.flush()
        # Polars maps a file that is open for reading, and would copy any other into memory.
        return stack.enter_context(open(copy.fileno(), "rb", closefd=False))

    def described(plain: IO[bytes]) -> tuple[Content, bytes]:
        size = plain.seek(0, io.SEEK_END)
        plain.seek(0)
        magic = plain.read(4)
        return Content(plain, size, _KINDS.get(magic, "text"), name, modification_time(plain)), magic

    content, magic = described(file if file.seekable() else spooled(iter(lambda: file.read(_PIECE), b"")))
    if magic.startswith((_GZIP, _ZSTD)):
        content, _ = described(spooled(_unpacked(content.file, magic)))
    if content.kind == "text":
        head = content.read(0, _PIECE)
        encoding = encoding or (encoding_of(sample) if (sample := content.beyond_ascii()) else "utf-8")
        old_mac = b"\r" in head.rstrip() and b"\n" not in head.rstrip()
        if encoding not in ("utf-8", "utf-8-sig") or old_mac:
            content, _ = described(spooled(_as_utf8(content.file, encoding, None if old_mac else "")))
        content.delivered_encoding = encoding
    return content


def _unpacked(file: IO[bytes], magic: bytes) -> Iterator[bytes]:
    file.seek(0)
    size = 0
    try:
        with gzip.open(file) if magic.startswith(_GZIP) else zstd.open(file) as packed:
            while piece := packed.read(_PIECE):
                check_unpacked(file.tell(), size := size + len(piece))
                yield piece
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        raise IncompleteError(f"It cannot be unpacked: {error}.") from None


def _as_utf8(file: IO[bytes], encoding: str, newline: str | None) -> Iterator[bytes]:
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, newline=newline)
    try:
        while piece := text.read(_PIECE):
            yield piece.encode()
    except UnicodeError:
        problem = f"It is not Parquet, a workbook or text in {encoding}."
        raise InputError(problem, "If it is text, name its encoding in input.encoding.") from None
    finally:
        text.detach()
