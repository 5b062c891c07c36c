"""Delimited text: find the separator and the header, then let pyarrow parse."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from stgraph.errors import InputError
from stgraph.io.readers.cells import NO_VALUE
from stgraph.io.readers.names import key
from stgraph.io.readers.options import Options, listing, option, quoted
from stgraph.io.readers.table import Role, Table, make_table

HEAD_ROWS = 100
_HEAD_BYTES = 2**21
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"\s*-?\d*[.,]?\d+([eE][-+]?\d+)?\s*")
_CLEAR_POINT = re.compile(r"\s*-?(0\.\d+|\d+\.(\d\d?|\d{4,}))\s*")
_COMMA = re.compile(r"\s*-?[\d.]*\d,[\d.,]+\s*")
_PLAIN_STAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_ASIDE = re.compile(r"\s*#.*|[\s\-=_*,;|\x1a]*")


def known_names(row: list[str], role: Role) -> int:
    """How many cells are usual column names. `Date:` is a label in a title block."""
    return sum(key(cell) in role.header_keys and not cell.rstrip().endswith(":") for cell in row)


def find_header(rows: list[list[str]], role: Role) -> int:
    """The header among the first rows: as full as the data, and with usual names if any has."""
    filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
    usual = int(np.median([count for count in filled if count] or [0]))
    full = [n for n, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    known = {n: known_names(rows[n][:50], role) for n in range(len(rows)) if 2 * filled[n] > usual}
    named = [n for n, count in known.items() if count]
    if not named:
        return full[0]
    return max(named, key=lambda n: (min(known[n], 2), n in full))


def _split(lines: list[str]) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and those rows."""

    def rows(separator: str) -> list[list[str]]:
        return [next(csv.reader([line], delimiter=separator), []) for line in lines]

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in rows(separator) if len(row) > 1)
        return max(widths.values(), default=0)

    present = [mark for mark in "\t;|," if any(mark in line for line in lines)] or [","]
    separator = max(present, key=agreement) if len(present) > 1 else present[0]
    return separator, rows(separator)


def _decimal_mark(sample: list[list[str]], separator: str, options: Options) -> str | None:
    """The mark with which pyarrow may parse numbers, or None if only the whole table can tell."""
    cells = [cell for row in sample for cell in row[:50]]
    if separator == ";":
        return "." if any(map(_CLEAR_POINT.fullmatch, cells)) else options.decimal or ","
    return None if options.decimal == "," or any(map(_COMMA.fullmatch, cells)) else "."


def _likely_type(name: str, cells: list[str], role: Role, mark: str | None) -> pa.DataType:
    if role.keeps_text(name):
        return _TEXT
    if mark and all(cell in NO_VALUE or _PLAIN_NUMBER.fullmatch(cell) for cell in cells):
        return _TEXT if key(name) in role.header_keys else pa.float64()
    return pa.timestamp("s") if cells and all(map(_PLAIN_STAMP.fullmatch, cells)) else _TEXT


def read_delimited(content: pa.Buffer, file: str, role: Role, options: Options) -> Table:
    try:
        return _read(content, file, role, options)
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{file} is not {options.encoding} text; save it as CSV UTF-8, or name its "
                f"encoding, such as {option('encoding', 'cp1252')} or utf-16"
            ) from None
        raise


def _read(content: pa.Buffer, file: str, role: Role, options: Options) -> Table:
    head = io.TextIOWrapper(io.BytesIO(content[:_HEAD_BYTES]), options.encoding)
    lines: list[str] = []
    size = 0
    for line in islice(head, HEAD_ROWS):
        lines.append(line.lstrip("\ufeff"))
        size += len(line)
        if size > _HEAD_BYTES // 8 and len(lines) > 4:
            break
    if not any(line.strip() for line in lines):
        raise InputError(f"{file} is empty")
    if "\0" in lines[0]:
        raise UnicodeError
    separator, rows = _split(lines)
    header = find_header(rows, role)
    names = [name.strip().strip('"') if name[:2] == ' "' else name for name in rows[header]]
    body = [row for row in rows[header + 1 :] if len(row) > 1 or len(names) == 1]
    if all(map(_PLAIN_NUMBER.fullmatch, names)) and not all(map(str.isdigit, names)):
        raise InputError(f"{file} has no header: its first row is {listing(names)}")
    if header == len(rows) - 1 and not head.read(1):
        return make_table(pd.DataFrame(columns=names), file)
    # A separator may end each row but not the header, or the header alone.
    width = Counter(map(len, body)).most_common(1)[0][0] if body else len(names)
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in body):
        names = (names + [""] * width)[:width]
    sample = [row for row in body if len(row) == len(names) and any(row)][:10]
    mark = _decimal_mark(sample, separator, options)
    likely = [
        _likely_type(name, [row[n] for row in sample], role, mark) for n, name in enumerate(names)
    ]
    labels = [str(n) for n in range(len(names))]
    skipped: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if _ASIDE.fullmatch(row.text):
            skipped.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    def parse(types: list[pa.DataType], careful: bool) -> pd.DataFrame:
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                column_names=labels,
                skip_rows=header + 1,
                encoding=options.encoding,
                use_threads=not careful,  # rows are numbered only on one thread
                block_size=max(2**20, min(2**14 * len(names), 2**26)),
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=careful,
                invalid_row_handler=on_ragged if careful else None,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(labels, types, strict=True)),
                null_values=sorted(NO_VALUE),
                decimal_point=mark or ".",
            ),
        ).to_pandas()

    try:
        frame = parse(likely, careful=False)
    except pa.ArrowInvalid:
        # Some row is not plain. As text, every cell can be explained or named.
        try:
            frame = parse([_TEXT] * len(names), careful=True)
        except pa.ArrowInvalid:
            if not ragged:
                raise
            row = ragged[0]
            raise InputError(
                f"{file}, row {row.number}: {row.actual_columns} cells where the header in row "
                f"{header + 1} has {len(names)}: {quoted(row.text)}"
            ) from None
    last = str(frame.iloc[-1, -1]) if len(frame) else ""
    swallowed = separator in last.partition("\n")[2]
    if swallowed and b'"' not in content[max(content.size - 8, 0) :].to_pybytes():
        raise InputError(f"{file}, row {header + 1 + len(frame)}: a quote is never closed")
    numbers = pd.RangeIndex(header + 2, header + 2 + len(frame) + len(skipped))
    frame.index = numbers.difference(skipped) if skipped else numbers
    return make_table(frame.set_axis(names, axis=1), file, separator)
