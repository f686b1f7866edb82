"""The encoding of text that does not name it."""

from lifecycle_pipeline.model.errors import InputError

WESTERN = "cp1252"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Not cp949, in which °C is a Korean syllable.
_OTHERS = ("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp932", "euc_kr", "gb18030")
# Rows of numbers with a sign such as ° fit many code pages about equally well.
_TIE = 0.005


def encoding_of(text: bytes) -> str:
    """A guess at another code page is too often wrong to act on, so it is only put to the user."""
    import chardet

    found = chardet.detect_all(text, True, include_encodings=(*_UNICODE, WESTERN, *_OTHERS), compat_names=False)
    best = [each["encoding"] for each in found if each["confidence"] > found[0]["confidence"] - _TIE]
    if best[0] in _UNICODE:
        return str(best[0])
    if text.decode(WESTERN, "replace") in (text.decode(each, "replace") for each in best if each):
        # One damaged line must not garble the accents of all others.
        return WESTERN if text.decode(errors="ignore").isascii() else "utf-8"
    examples = ", ".join(dict.fromkeys(filter(None, (best[0], WESTERN, "utf-8"))))
    raise InputError(
        "It is not Parquet or a workbook, and its encoding is ambiguous.",
        f"If it is text, name that in input.encoding, such as {examples}.",
    )
