"""A workbook's sheet as CSV, so that the CSV reader deals with titles, blanks and bad cells."""

import csv
import io
import re
import zipfile
from datetime import datetime
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from stream_sgd.data.values import name_key
from stream_sgd.errors import UsageError, quoted, suggestion

MOST_UNPACKED_BYTES = 1 << 30
MOST_CELLS = 50_000_000
TOP_ROWS = 60
INSTEAD = "Save the sheet as CSV, which is read in little memory at any size."

_FAR_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"')


def sheet_as_csv(file: IO[bytes], name: str, sheet: str | None) -> bytes:
    """The named sheet, or else the first visible one that holds anything."""
    try:
        if zipfile.is_zipfile(file):
            _check_size(zipfile.ZipFile(file), name)
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        names = _candidates(workbook, name, sheet)
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        chosen = next((sheet for sheet in sheets if sheet.height), None)
        rows = chosen.to_python(skip_empty_area=False) if chosen else []
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{name} is not a workbook that can be read ({error}). "
            "If it is a zip archive, end its name in .zip."
        ) from error
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*map(_as_cell, row)] for row in rows)
    return text.getvalue().encode(errors="replace")


def other_sheet_with(file: IO[bytes], cell: str, sheet: str | None) -> str | None:
    """A sheet that has this cell near its top, unless the one that was read has it."""
    workbook = CalamineWorkbook.from_filelike(file)
    tops = {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=TOP_ROWS)
        for name in workbook.sheet_names
    }
    found = [name for name in tops for row in tops[name] if name_key(cell) in map(name_key, row)]
    read = next((name for name in _candidates(workbook, "", sheet) if tops[name]), None)
    return found[0] if found and read not in found else None


def _candidates(workbook: CalamineWorkbook, name: str, sheet: str | None) -> list[str]:
    names = workbook.sheet_names
    if sheet is None:
        visible = SheetVisibleEnum.Visible
        return [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
    if named := [other for other in names if name_key(other) == name_key(sheet)]:
        return named
    if sheet.isdecimal() and int(sheet) < len(names):
        return [names[int(sheet)]]
    hint = suggestion(sheet, names)
    raise UsageError(f"source.sheet: {name} has no sheet {quoted(sheet)}. {hint}")


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
        raise UsageError(f"{name} unpacks to over {MOST_UNPACKED_BYTES >> 30} GB. {INSTEAD}")
    # calamine holds the whole rectangle that a sheet spans, however empty it is.
    for member in archive.namelist():
        if member.startswith("xl/worksheets/") and member.endswith(".xml"):
            with archive.open(member) as sheet:
                corner = _FAR_CORNER.search(sheet.read(4_096))
            if corner and _column_number(corner[1]) * int(corner[2]) > MOST_CELLS:
                raise UsageError(f"{name} has a sheet of over {MOST_CELLS:,} cells. {INSTEAD}")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _as_cell(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return int(cell)
    return cell.isoformat() if isinstance(cell, datetime) else cell
