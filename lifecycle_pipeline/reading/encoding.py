"""The encoding of text that does not name it."""

import re

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.cells import shown

WESTERN = "cp1252"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (
    "cp1250",
    "cp1251",
    WESTERN,
    "cp1253",
    "cp1254",
    "cp1255",
    "cp1256",
    "cp1257",
    "cp932",
    "cp949",
    "gb18030",
)
_CELL = re.compile(rb"[^,;\t|\n]*[,;\t|\n]?")
_IN_ANY_LANGUAGE = re.compile("(?:m³(?![a-z])|[\x01-\x7f\xa0°µ²€é])*+".encode(WESTERN))


def encoding_of(text: bytes) -> str:
    """A guess at another code page is too often wrong to act on, so it is only put to the user."""
    import chardet

    # Among dates and numbers, the library would overlook the few cells that tell code pages apart.
    cells = [cell for cell in dict.fromkeys(_CELL.findall(text)) if not _IN_ANY_LANGUAGE.fullmatch(cell)]
    sample = b"".join(cells)
    guess = chardet.detect(
        sample, include_encodings=(*_UNICODE, *_CODE_PAGES), empty_input_encoding=WESTERN, compat_names=False
    )["encoding"]
    if guess in _UNICODE:
        return guess
    # One damaged line must not garble the accents of all others.
    if not sample.decode(errors="ignore").isascii():
        return "utf-8"
    if guess is None:
        raise InputError("It is not text, Parquet or a workbook.", "If it is text, set input.encoding.")
    if cell := next((each for each in cells if each.decode(guess, "replace") != each.decode(WESTERN, "replace")), None):
        western, other = (shown(cell.decode(each, "replace").strip(",;\t|\r\n")) for each in (WESTERN, guess))
        raise InputError(
            f"Its encoding is ambiguous: it is not UTF-8.\n  {other!r} in {guess} is {western!r} in {WESTERN}",
            f"Save it as UTF-8, or set input.encoding to its code page, such as {guess} or {WESTERN} (Western).",
        )
    return WESTERN
