"""What the XML of a workbook says beside the values of its cells."""

import re
import zipfile
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineSheet

from lifecycle_pipeline.model.errors import InputError
from lifecycle_pipeline.reading.limits import WORKBOOK_BYTES, WORKBOOK_CELLS, check_unpacked

_TOO_LARGE = "Save the rows as CSV."
_FORMULA = re.compile(
    rb'c (?=[^>]*?\br="(?P<column>[A-Z]+)(?P<row>[0-9]+)")(?P<keys>[^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[\w:]+>)'
    rb"\s*(?:<(?:\w+:)?v>(?P<value>[^<]*))?"
)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)([0-9]+):[A-Z]+([0-9]+)"')


def check_size(file: IO[bytes], size: int) -> None:
    """A sheet is held in memory as a full rectangle, so one stray cell far out can cost gigabytes."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        check_unpacked(size, unpacked := sum(part.file_size for part in archive.infolist()))
        if unpacked > WORKBOOK_BYTES:
            raise InputError(f"The workbook unpacks to more than the limit of {WORKBOOK_BYTES:,} bytes.", _TOO_LARGE)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"', archive.open(name).read(4096))
            if corner and (_column(corner[1]) + 1) * int(corner[2]) > WORKBOOK_CELLS:
                raise InputError(f"A sheet spans more than the limit of {WORKBOOK_CELLS:,} cells.", _TOO_LARGE)


@dataclass
class Markup:
    """By row number, with columns counted from the sheet's first that has a value."""

    # The columns in which a row is merged with the one above.
    merged: dict[int, list[int]] = field(default_factory=dict)
    # The names of the cells whose formula has no value.
    unsaved: dict[tuple[int, int], str] = field(default_factory=dict)

    def check_formulas_have_values(self, lines: list[int], columns: list[int]) -> None:
        for (line, column), name in self.unsaved.items():
            if lines[0] <= line <= lines[-1] and column in columns:
                advice = "Open the workbook in a spreadsheet program and save it, which computes the values."
                raise InputError(f"The cell {name} has a formula whose value was never stored.", advice)


def markup_of(file: IO[bytes], sheet: CalamineSheet) -> Markup:
    markup, (_, left), (bottom, right) = Markup(), sheet.start or (0, 0), sheet.end or (0, 0)
    if not zipfile.is_zipfile(file) or "xl/workbook.xml" not in (archive := zipfile.ZipFile(file)).namelist():
        return markup
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    listed = {each.get("name"): each.attrib.values() for each in book.iterfind("{*}sheets/*")}[sheet.name]
    parts = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    part = next(each.attrib["Target"] for each in parts if each.get("Id") in listed)
    content = archive.read(part[1:] if part.startswith("/") else f"xl/{part}")
    for column, first, last in _MERGED.findall(content, content.rfind(b"sheetData>")):
        for line in range(int(first) + 1, min(int(last), bottom + 1) + 1) if left <= _column(column) <= right else ():
            markup.merged.setdefault(line, []).append(_column(column) - left)
    # Programs that write workbooks leave a formula's value out, or give 0 and ask for it to be computed on opening.
    is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    for cell in _FORMULA.finditer(content) if b"f>" in content else ():
        if (not cell["value"] and b't="str"' not in cell["keys"]) or (is_stale and cell["value"] == b"0"):
            markup.unsaved[int(cell["row"]), _column(cell["column"]) - left] = (cell["column"] + cell["row"]).decode()
    return markup


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) - 1
