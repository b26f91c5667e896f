"""An xlsx workbook's sheets, as text that is then read like any CSV file."""

import csv
import io
import warnings
import zipfile
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.formats.files import File
from seqviz.formats.tables.streams import open_bytes

ZIP = b"PK\x03\x04"
_WORKBOOK_BYTES = 2**28
_SHEET_ROWS = 2**20


def is_workbook(file: File) -> bool:
    if not file.head.startswith(ZIP):
        return False
    try:
        with open_bytes(file) as stream:
            return "xl/workbook.xml" in zipfile.ZipFile(stream).namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


def sheets_of(file: File) -> dict[str, File]:
    """The sheets that are not empty, by title, each with a line for a row. There is at least one."""
    import openpyxl

    try:
        with open_bytes(file) as stream, warnings.catch_warnings(action="ignore"):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
            limits.require_within(unpacked, _WORKBOOK_BYTES, "bytes unpacked", "Save the table as CSV or Parquet.")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            texts = {sheet.title: text for sheet in book.worksheets if (text := _sheet_text(sheet)).strip()}
    except SeqvizError:
        raise
    except Exception:  # openpyxl passes on the errors of its zip and XML readers
        raise SeqvizError("this workbook is damaged. Save it again, or as CSV.") from None
    return {
        title: File.of_text(f"{file.name}, sheet {title}" if len(texts) > 1 else file.name, text)
        for title, text in (texts or {"": ""}).items()
    }


def default_sheet(sheets: dict[str, File]) -> str:
    """The title of the sheet that is read when the user names none."""
    return "train" if "train" in sheets else next(iter(sheets))


def _sheet_text(sheet: Any) -> str:
    sheet.reset_dimensions()  # the size that a sheet declares may be wrong
    rows: list[list[str]] = []
    for row in sheet.iter_rows(values_only=True):
        limits.require_within(len(rows), _SHEET_ROWS, "rows in a sheet", "Save the table as CSV or Parquet.")
        rows.append(list(map(_cell_text, row)))
    text, width = io.StringIO(), max(map(len, rows), default=0)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        row + [""] * (width - len(row)) if any(row) else [] for row in rows
    )
    return text.getvalue()


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.6f}"  # three decimals would pass for thousands
    return "" if value is None else " ".join(str(value).split())
