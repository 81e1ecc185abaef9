"""Rows as CSV that a spreadsheet opens as it should."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any


def csv_bytes(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row[name]) for name in columns] for row in rows)
    # Excel needs the mark to read UTF-8, and other readers are better off without it.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _as_text(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
