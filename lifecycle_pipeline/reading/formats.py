"""The reader for some content. The bytes decide, as names often mislead."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle_pipeline.reading.chunk import DECODER_FAILURES, IncompleteError, Reader
from lifecycle_pipeline.reading.columns import Columns
from lifecycle_pipeline.reading.content import Content, ends_lines_with_returns
from lifecycle_pipeline.reading.json_documents import JsonDocumentReader, wrapped_rows
from lifecycle_pipeline.reading.json_lines import JsonLinesReader
from lifecycle_pipeline.reading.json_series import holds_series
from lifecycle_pipeline.reading.monitors import table_reader
from lifecycle_pipeline.reading.text import Text


def reader_for(content: Content, columns: Columns, known: int = 0) -> Reader:
    """The first `known` bytes of text were collected before."""
    if content.kind == "parquet":
        from lifecycle_pipeline.reading.parquet import ParquetReader

        return ParquetReader(content)
    if content.kind == "workbook":
        from lifecycle_pipeline.reading.workbooks import WorkbookReader

        return WorkbookReader(content)
    text = Text(content.file, content.size, known)
    if columns.options.parser:
        from lifecycle_pipeline.reading.parsers import ParsedReader

        return ParsedReader(text)
    opening = text.head[text.start : text.start + 10_000].lstrip()
    if re.match(rb'\{\s*["}]|\[\s*[\[\]{]', opening) or re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", content.name, re.I):
        return _json_reader(text, columns)
    return table_reader(text, columns)


def json_reader(content: bytes, columns: Columns) -> Reader:
    """For one object, an array of them, or lines."""
    if ends_lines_with_returns(content):
        content = content.replace(b"\r", b"\n")
    return _json_reader(Text(io.BytesIO(content), len(content)), columns)


def _json_reader(text: Text, columns: Columns) -> Reader:
    opening = text.head[text.start :].lstrip()
    first, _, rest = opening.partition(b"\n")
    array = re.match(rb"\[\s*([\[\]{]|$)", opening) and not (first.rstrip().endswith(b"]") and rest.startswith(b"{"))
    indented = first.rstrip().endswith((b"{", b"[", b",")) and rest.strip() and not rest.startswith(b"{")
    if array or indented or holds_series(text.head) or (b"[" in first and wrapped_rows(text, columns)):
        return JsonDocumentReader(text)
    return JsonLinesReader(text)


@contextmanager
def decoding() -> Iterator[None]:
    """Turns what a decoder says about damaged content into a refusal."""
    try:
        yield
    except DECODER_FAILURES as error:
        said = str(error).strip().splitlines()[0][:200]
        raise IncompleteError(f"It cannot be decoded: {said}.") from None
