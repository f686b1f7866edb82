"""Line protocol, cut at its separators with NumPy. Escapes and quotes count as they do in InfluxDB."""

import codecs
import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from lifecycle_pipeline.reading.agents.samples import Places, TooLargeError

NEWLINE, SPACE, COMMA, EQUALS, BACKSLASH, RETURN = b"\n ,=\\\r"
_MOST_SEPARATORS = 8_000_000
# A quote opens text only at the start of a field's value, so each line's series, or its comment, is passed over.
_SERIES_OR_TEXT = re.compile(
    rb'(\n *+(?:#[^\n]*+|(?:[^ \n]++|(?<=\\) )*+)|=(?<!\\=)"(?:[^"\\]++|\\.)*+"(?=[, \r\n]))', re.DOTALL
)


@dataclass(frozen=True)
class Tokens:
    """The stretches between separators. The first is empty, and belongs to no line."""

    content: bytes
    starts: Places
    ends: Places
    # The one after each token.
    separators: NDArray[np.uint8]
    # Where each quoted text starts.
    quotes: Places

    @property
    def letters(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.content, np.uint8)

    def cut(self, starts: Places, ends: Places) -> pa.Array:
        """These stretches, which must rise and not overlap, as text."""
        edges = np.empty(2 * len(starts) + 1, np.int64)
        edges[:-1:2], edges[1::2], edges[-1] = starts, ends, len(self.content)
        return _stretches(self.content, edges).take(_evens(len(starts)))

    def shapes(self, line_ends: Places) -> pa.DictionaryArray:
        """Each line's separators, with its line end."""
        return _stretches(self.separators.tobytes(), (line_ends + 1).astype(np.int64)).dictionary_encode()

    def text(self, starts: Places, ends: Places) -> pl.Series:
        return pl.Series(self.cut(starts, ends))


def _evens(count: int) -> pa.Array:
    return pa.Array.from_buffers(pa.int32(), count, [None, pa.py_buffer(np.arange(0, 2 * count, 2, dtype=np.int32))])


def _stretches(content: bytes, edges: NDArray[np.int64]) -> pa.Array:
    """From each edge to the next, without a copy."""
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)


def tokens_of(body: bytes) -> Tokens:
    """InfluxDB passes over tabs and NULs at a line's start and after a separating space. All others are letters."""
    # Files that were joined have a byte order mark each.
    unmarked = body if body.isascii() else body.replace(b"\n" + codecs.BOM_UTF8, b"\n   ")
    if unmarked == body and b"\t" not in body and b"\0" not in body:
        return _split(body)
    letters = np.frombuffer(b"\n%b\n" % unmarked, np.uint8).copy()
    is_blank = (letters == ord("\t")) | (letters == 0)
    blanks = np.flatnonzero(is_blank)
    before = np.maximum.accumulate(np.where(is_blank[blanks - 1], 0, blanks - 1))
    is_spare = (letters[before] == NEWLINE) | ((letters[before] == SPACE) & (letters[before - 1] != BACKSLASH))
    letters[blanks[is_spare]] = SPACE
    # Quoted text stays as it came.
    return replace(_split(letters[1:-1].tobytes()), content=b"\n%b\n" % body)


def _split(body: bytes) -> Tokens:
    content = b"\n%b\n" % body
    letters = np.frombuffer(content, np.uint8)
    is_separator = letters == COMMA
    is_separator |= letters == EQUALS
    is_separator |= letters == SPACE
    if b"\\" in body:
        is_separator[1:] &= letters[:-1] != BACKSLASH
    is_separator |= letters == NEWLINE
    if np.count_nonzero(is_separator) > _MOST_SEPARATORS:
        raise TooLargeError("names and values", _MOST_SEPARATORS)
    ends, quotes = np.flatnonzero(is_separator), np.empty(0, np.intp)
    if b'"' in body:
        quotes, text_ends = _quoted_texts(content, letters)
        ends = ends[np.searchsorted(quotes, ends) == np.searchsorted(text_ends, ends, "right")]
    starts, separators = np.zeros_like(ends), letters[ends]
    np.add(ends[:-1], 1, out=starts[1:])
    if b"\r" in body:
        ends = ends - ((separators == NEWLINE) & (letters[ends - 1] == RETURN))
    return _with_whole_measurements(_without_spare_spaces(Tokens(content, starts, ends, separators, quotes)))


def _quoted_texts(content: bytes, letters: NDArray[np.uint8]) -> tuple[Places, Places]:
    pieces = _SERIES_OR_TEXT.split(content)
    edges = np.fromiter(map(len, pieces), np.intp, len(pieces)).cumsum()
    starts, ends = edges[:-1:2], edges[1::2]
    is_text = letters[starts] == EQUALS
    return starts[is_text] + 1, ends[is_text]


def _without_spare_spaces(tokens: Tokens) -> Tokens:
    """Those at a line's start or end, and all but the first of several."""
    starts, ends, separators = tokens.starts, tokens.ends, tokens.separators
    empty = np.flatnonzero(starts == ends)[1:]
    if len(spare := empty[(separators[empty] == SPACE) & (separators[empty - 1] <= SPACE)]):
        starts, ends, separators = np.delete(starts, spare), np.delete(ends, spare), np.delete(separators, spare)
        empty = np.flatnonzero(starts == ends)[1:]
    if len(spare := empty[(separators[empty] == NEWLINE) & (separators[empty - 1] == SPACE)]):
        starts, ends, separators = np.delete(starts, spare), np.delete(ends, spare), np.delete(separators, spare - 1)
    return Tokens(tokens.content, starts, ends, separators, tokens.quotes)


def _with_whole_measurements(tokens: Tokens) -> Tokens:
    """An equals sign in a measurement's name needs no escape."""
    separators = tokens.separators
    is_equals = separators == EQUALS
    if not (is_equals[1:] & (separators[:-1] == NEWLINE)).any():
        return tokens
    last_other = np.maximum.accumulate(np.where(is_equals, 0, np.arange(len(separators))))
    inner = np.flatnonzero(is_equals & (separators[last_other] == NEWLINE))
    starts, ends = np.delete(tokens.starts, inner + 1), np.delete(tokens.ends, inner)
    return Tokens(tokens.content, starts, ends, np.delete(separators, inner), tokens.quotes)
