"""Excel workbooks."""

import warnings
import zipfile
from datetime import datetime, timedelta
from itertools import islice
from typing import IO, Any

import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import limits
from stgraph.io.readers.delimited import HEAD_ROWS, find_header, known_names
from stgraph.io.readers.extras import require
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


def _rows(sheet: Any, most: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record the wrong extent
    return [[_shown(cell) for cell in row] for row in islice(sheet.iter_rows(), most)]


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
        rows = _rows(book[sheet])
    if not any(map(any, rows)):
        raise InputError(f"{file}#{sheet} is empty")
    header = find_header(rows[:HEAD_ROWS], role)
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    cells = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1), dtype=object)
    frame = cells.iloc[header + 1 :].set_axis(cells.iloc[header].tolist(), axis=1)
    return make_table(frame, f"{file}#{sheet}")
