"""A delivered file as plain bytes: unpacked, and in UTF-8 if it is text."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import xxhash

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.cells import shown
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
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_NO_DATA = re.compile(r"/$|^__MACOSX/|(^|/)(\.[^./]|(readme|licen[cs]e)(\.(txt|md|rst|pdf|html))?$)", re.IGNORECASE)
# Stored hashes depend on it.
_SPAN = 1 << 23
_Span = tuple[int, int]


class _Scan(NamedTuple):
    digest: bytes
    beyond_ascii: int | None  # where the first such line starts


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
        """A piece from the first line that holds anything else."""
        starts = (scan.beyond_ascii for scan in self._scans(self.size) if scan.beyond_ascii is not None)
        return next((self.read(start, _PIECE) for start in starts), b"")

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
        digest, beyond_ascii = xxhash.xxh3_128(), None
        for start in range(*span, _PIECE):
            digest.update(piece := self.read(start, min(_PIECE, span[1] - start)))
            if beyond_ascii is None and not start and b"\0" in piece[:4]:
                beyond_ascii = 0
            elif beyond_ascii is None and not piece.isascii():
                beyond_ascii = start + piece.rfind(b"\n", 0, next(re.finditer(rb"[\x80-\xff]", piece)).start()) + 1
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
        magic = plain.read(8)
        return Content(plain, size, _KINDS.get(magic[:4], "text"), name, modification_time(plain)), magic

    content, magic = described(file if file.seekable() else spooled(iter(lambda: file.read(_PIECE), b"")))
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")) and (member := _only_file_in(content.file)):
        content, magic = described(spooled(_unpacked(content, partial(_member, member))))
    if unpack := next((unpack for start, unpack in _PACKED.items() if re.match(start, magic)), None):
        content, _ = described(spooled(_unpacked(content, unpack)))
    if content.kind == "text":
        head = content.read(0, _PIECE)
        encoding = encoding or (encoding_of(sample) if (sample := content.beyond_ascii()) else "utf-8")
        old_mac = ends_lines_with_returns(head)
        if encoding not in ("utf-8", "utf-8-sig") or old_mac:
            content, _ = described(spooled(_as_utf8(content.file, encoding, None if old_mac else "")))
        content.delivered_encoding = encoding
    return content


def _only_file_in(file: IO[bytes]) -> str | None:
    """None for a workbook, which is a zip archive too."""
    try:
        names = zipfile.ZipFile(file).namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise IncompleteError(f"It cannot be read as a workbook or a zip archive: {error}.") from None
    if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(names):
        return None
    if len(names := [name for name in names if not _NO_DATA.search(name)]) != 1:
        listed = f": {shown(', '.join(names), 200)}" * bool(names)
        raise InputError(f"The zip archive holds {len(names)} files and not one{listed}.", "Unpack it, and name them.")
    return names[0]


def _member(name: str, file: IO[bytes]) -> IO[bytes]:
    return zipfile.ZipFile(file).open(name)


def _unpacked(content: Content, unpack: Callable[[IO[bytes]], IO[bytes]]) -> Iterator[bytes]:
    content.file.seek(0)
    size = 0
    try:
        with unpack(content.file) as packed:
            while piece := packed.read(_PIECE):
                check_unpacked(content.file.tell(), size := size + len(piece))
                yield piece
    except RuntimeError:
        raise InputError("The zip archive has a password, or an unusual compression.", "Unpack it first.") from None
    except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError, zipfile.BadZipFile) as error:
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


def ends_lines_with_returns(text: bytes) -> bool:
    """As old Macs do."""
    return b"\r" in text and b"\r" in (inner := text.rstrip()) and b"\n" not in inner
