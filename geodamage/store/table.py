"""Rows as CSV or XLSX that a spreadsheet opens as it should."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from geodamage.errors import GeodamageError, require_within
from geodamage.limits import MAX_SHEET_ROWS
from geodamage.store.provenance import exists_error

# A spreadsheet keeps 15 digits of a number.
LONGEST_NUMBER = 10**15

Sheet = Mapping[str, Sequence[Any]]


def csv_bytes(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows(map(_as_text, row) for row in rows)
    # Excel needs the mark to read UTF-8, and other readers are better off without it.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _as_text(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def xlsx_bytes(sheets: Mapping[str, Sheet]) -> bytes:
    from xlsxwriter.exceptions import FileCreateError

    try:
        return _workbook(sheets)
    except (OSError, FileCreateError) as error:  # its rows wait in the system's temporary folder
        raise GeodamageError(
            f"Writing a spreadsheet failed: {error}. Check the free disk space in {gettempdir()}."
        ) from error


def _workbook(sheets: Mapping[str, Sheet]) -> bytes:
    from xlsxwriter import Workbook

    stream = io.BytesIO()
    with Workbook(stream, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        book.set_properties({"created": datetime(2000, 1, 1)})  # the same rows, the same bytes
        bold = book.add_format({"bold": True})
        for name, columns in sheets.items():
            sheet, count = book.add_worksheet(name), len(next(iter(columns.values())))
            require_within(MAX_SHEET_ROWS, count, "rows", f"The sheet {name}", "Write a .csv file.")
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, count, len(columns) - 1)
            for column, title in enumerate(columns):
                sheet.set_column(column, column, max(12, len(title) + 4))
                sheet.write_string(0, column, title, bold)
            for row, values in enumerate(zip(*columns.values(), strict=True), 1):
                for column, value in enumerate(values):
                    _write_cell(sheet, row, column, value)
    return stream.getvalue()


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    """The library's own choice of type would make formulas and links of users' text."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, float) or (isinstance(value, int) and abs(value) < LONGEST_NUMBER):
        sheet.write_number(row, column, value)
    elif isinstance(value, str) and value.startswith("<r>"):  # it would be taken for markup
        sheet.write_rich_string(row, column, value[:1], value[1:2], value[2:] or " ")
    elif value is not None:
        sheet.write_string(row, column, str(value))


def require_replaceable(path: Path, content: bytes, overwrite: bool) -> None:
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise exists_error(path, "holds other figures")
