"""Excel workbooks."""

import warnings
import zipfile
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import IO, Any

import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import limits
from stgraph.io.readers.extras import require
from stgraph.io.readers.header import HEAD_ROWS, column_names, find_header, known_names
from stgraph.io.readers.options import listing
from stgraph.io.readers.table import Role, Table, make_table, spell


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # the id 007 is stored as 7
    if isinstance(value, timedelta):
        return "{}:{:02}".format(*divmod(round(value.total_seconds() / 60), 60))
    if isinstance(value, datetime) and value.microsecond and ".0" not in cell.number_format:
        return str(pd.Timestamp(value).round("s"))  # times that were filled down drift
    return spell(value)


def _rows(sheet: Any, most: int | None = None, blanks: set[str] | None = None) -> list[list[str]]:
    """The cells as text. `blanks` gathers those that are stored, yet have no value."""
    sheet.reset_dimensions()  # some programs record the wrong extent
    rows = []
    for row in islice(sheet.iter_rows(), most):
        rows.append([_shown(cell) for cell in row])
        if blanks is not None and "" in rows[-1]:
            stored = (cell for cell in row if cell.value is None and hasattr(cell, "row"))
            blanks.update(cell.coordinate for cell in stored if cell.data_type == "n")
    return rows


def _choose_sheet(book: Any, file: str, role: Role) -> str:
    heads = {sheet.title: _rows(sheet, HEAD_ROWS) for sheet in book.worksheets}
    heads = {title: rows for title, rows in heads.items() if any(map(any, rows))}
    if not heads:
        raise InputError(f"{file} is empty")
    fitting = [t for t, rows in heads.items() if known_names(rows[find_header(rows, role)], role)]
    titles = fitting or list(heads)
    if len(titles) > 1:
        raise InputError(
            f"{file}: the sheets {listing(titles)} could each hold the {role.name}; "
            f"name one, as in {file}#{titles[0]}"
        )
    return titles[0]


def _refuse_uncomputed(stream: IO[bytes], file: str, sheet: str, blanks: set[str]) -> None:
    """A workbook that a program wrote may hold formulas that nothing has calculated."""
    import openpyxl

    formulas = openpyxl.load_workbook(stream, read_only=True)[sheet]
    formulas.reset_dimensions()
    for cell in chain.from_iterable(formulas.iter_rows()):
        if cell.data_type == "f" and cell.coordinate in blanks:
            raise InputError(
                f"{file}#{sheet}: the formula in {cell.coordinate} has no stored value; open the "
                "workbook in a spreadsheet program, and save it"
            )


def read_workbook(stream: IO[bytes], file: str, sheet: str, role: Role) -> Table:
    openpyxl = require("openpyxl", "excel", f"reading {file}")
    size = sum(member.file_size for member in zipfile.ZipFile(stream).infolist())
    limits.check_size(size, limits.MAX_EXCEL_BYTES, file, "bytes unpacked")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheet = sheet or _choose_sheet(book, file, role)
        if sheet not in book.sheetnames:
            raise InputError(f"{file}: no sheet {sheet!r} among {listing(book.sheetnames)}")
        blanks: set[str] = set()
        rows = _rows(book[sheet], None, blanks)[role.skip_rows :]
        if blanks:
            _refuse_uncomputed(stream, file, sheet, blanks)
    if not any(map(any, rows)):
        raise InputError(f"{file}#{sheet} is empty")
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    names, first = column_names(rows[:HEAD_ROWS], f"{file}#{sheet}", role)
    numbers = pd.RangeIndex(first, len(rows)) + (role.skip_rows or 0) + 1
    frame = pd.DataFrame(rows[first:], numbers, (names + [""] * width)[:width], dtype=object)
    return make_table(frame.iloc[:, : len(role.column_names) or None], f"{file}#{sheet}")
