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

from stgraph.errors import InputError, option
from stgraph.io.readers.cells import NO_VALUE
from stgraph.io.readers.names import DATE, key
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.table import Role, Table, make_table

HEAD_ROWS = 100
_MOST_COMMENTS = 5000  # above the header
_HEAD_BYTES = 2**18
_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN_NUMBER = re.compile(r"\s*-?\d*[.,]?\d+([eE][-+]?\d+)?\s*")
_CLEAR_POINT = re.compile(r"\s*-?(0\.\d+|\d+\.(\d\d?|\d{4,}))\s*")
_COMMA = re.compile(r"\s*-?[\d.]*\d,[\d.,]+\s*")
_PLAIN_STAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_ASIDE = re.compile(r"\s*#.*|[\s\-=_*,;|\x1a]*")


def known_names(row: list[str], role: Role) -> int:
    """How many cells are usual column names. `Date:` is a label in a title block."""
    return sum(key(cell) in role.header_keys and not cell.rstrip().endswith(":") for cell in row)


def _is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].startswith("#") and (len(row) == 1 or row[0].strip() != "#")


def _is_data(row: list[str], below: list[str], role: Role) -> bool:
    """Whether a row has a date or a fraction, and cells of the same kinds as the next row."""

    def kind(cell: str) -> str:
        if DATE.match(cell.strip()):
            return "date"
        return "number" if _PLAIN_NUMBER.fullmatch(cell) else "text" * (cell not in NO_VALUE)

    kinds = [(kind(cell), kind(other)) for cell, other in zip(row[:50], below or row, strict=False)]
    alike = all(
        one == other or (n and not (one and other)) or (one, other) == ("number", "text")
        for n, (one, other) in enumerate(kinds)
    )
    telling = any(
        one == "date" or (one == "number" and not cell.strip().isdigit())
        for cell, (one, _) in zip(row, kinds, strict=False)
    )
    return alike and telling and not known_names(row[:50], role)


def find_header(rows: list[list[str]], role: Role) -> int:
    """The header among the first rows: as full as the data, and with usual names if any has."""
    filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
    if role.skip_rows is not None:
        return next((n for n, count in enumerate(filled) if count), 0)
    plain = [n for n, row in enumerate(rows) if filled[n] and not _is_comment(row)]
    if not plain:
        return 0
    counts = [filled[n] for n in plain]
    usual = int(max(np.median(counts), np.median(counts[len(counts) // 2 :])))
    full = [n for n in plain if filled[n] >= max(usual - 1, min(usual, 2))]
    if role.column_names:
        return full[0]
    known = {n: known_names(rows[n][:50], role) for n in plain if 2 * filled[n] > usual}
    if named := [n for n, count in known.items() if count]:
        return max(named, key=lambda n: (min(known[n], 2), n in full))
    # The header may be the last comment, or the last but for a line of units.
    header, width = full[0], len(rows[full[0]])
    below = rows[full[1]] if full[1:] else []
    if _is_data(rows[header], below, role) or _PLAIN_NUMBER.fullmatch(rows[header][0]):
        above = [n for n in range(max(header - 3, 0), header) if _is_comment(rows[n])]
        return next((n for n in above if len(rows[n]) == width), header)
    return header


def column_names(rows: list[list[str]], file: str, role: Role) -> tuple[list[str], int]:
    """The columns' names, and the position of the first row below the header."""
    header = find_header(rows, role)
    row = [name.strip().strip('"') if name[:2] == ' "' else name for name in rows[header]]
    if role.column_names:
        return list(role.column_names), header
    # A matrix has a header if the numbers in its first row could be ids.
    numeric = role.square and all(map(_PLAIN_NUMBER.fullmatch, row))
    if numeric and (
        len(set(row)) < len(row)
        or not all(map(str.isdigit, row))
        or sum(map(any, rows)) == len(row)
    ):
        return [str(number) for number in range(len(row))], header
    below = next((other for other in rows[header + 1 :] if any(other)), [])
    if _is_data(row, below, role):
        advice = f"; name its {len(row)} columns with {option('column_names', 'NAMES')}"
        raise InputError(
            f"{file} has no header: its first row is {listing(row)}"
            + (advice if role.name == "readings" else "; add one"),
            "column_names",
        )
    return [row[0].lstrip("# ") if _is_comment(row) else row[0], *row[1:]], header + 1


def _split(lines: list[str], role: Role) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and those rows."""

    def rows(separator: str, lines: list[str]) -> list[list[str]]:
        if separator == " ":
            lines = [re.sub("^# ", "#", _single_spaced(line)) for line in lines]
        return [next(csv.reader([line], delimiter=separator), []) for line in lines]

    plain = [line for line in lines if line.strip() and not _is_comment([line])] or lines
    plain = plain[len(plain) // 2 :] if len(plain) > 20 else plain

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in rows(separator, plain) if len(row) > 1)
        return max(widths.values(), default=0)

    present = [mark for mark in "\t;|," if any(mark in line for line in plain)] or [","]
    separator = max(present, key=agreement) if len(present) > 1 else present[0]
    if not any(separator in line for line in plain[-3:]) and agreement(" ") > len(plain) / 2:
        separator = " " if len(plain[0].split()) > 1 else separator
    separator = role.separator or separator
    return separator, rows(separator, lines)


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))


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
                f"encoding, such as {option('encoding', 'cp1252')} or "
                + option("encoding", "utf-16"),
                "encoding",
            ) from None
        raise


def _head(content: pa.Buffer, role: Role, options: Options) -> list[str]:
    """The first lines, after those to skip. Comments do not count."""
    text = io.TextIOWrapper(pa.BufferReader(content), options.encoding)
    lines: list[str] = []
    size = plain = 0
    for line in islice(text, role.skip_rows, (role.skip_rows or 0) + _MOST_COMMENTS):
        lines.append(line.lstrip("\ufeff"))
        size, plain = size + len(line), plain + (not _is_comment([lines[-1]]))
        if plain == HEAD_ROWS or (size > _HEAD_BYTES and plain > 4):
            break
    return lines


def _read(content: pa.Buffer, file: str, role: Role, options: Options) -> Table:
    lines, encoding = _head(content, role, options), options.encoding
    if not any(line.strip() for line in lines):
        raise InputError(f"{file} is empty" + " below the skipped rows" * bool(role.skip_rows))
    if "\0" in lines[0]:
        raise UnicodeError
    separator, rows = _split(lines, role)
    if separator == " ":
        text = _single_spaced(str(content, encoding).lstrip("\ufeff"))
        content, encoding = pa.py_buffer(text.encode()), "utf-8"
    names, first = column_names(rows, file, role)
    body = [row for row in rows[first:] if len(row) > 1 or len(names) == 1]
    if first == len(rows) < HEAD_ROWS and content.size < _HEAD_BYTES:
        return make_table(pd.DataFrame(columns=names), file)
    first += role.skip_rows or 0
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
    short: dict[int, list[str]] = {}

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if _ASIDE.fullmatch(row.text):
            skipped.append(row.number)
            return "skip"
        # Some programs leave out the empty cells at a row's end. Between spaces, any may be absent.
        cells = next(csv.reader([row.text], delimiter=separator))
        cut_off = (
            content[max(content.size - len(row.text.encode()), 0) :].to_pybytes()
            == row.text.encode()
        )
        if separator != " " and len(cells) > 1 and not any(cells[len(names) :]) and not cut_off:
            short[row.number] = (cells + [""] * len(names))[: len(names)]
            return "skip"
        ragged.append(row)
        return "error"

    def parse(types: list[pa.DataType], careful: bool) -> pd.DataFrame:
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                column_names=labels,
                skip_rows=first,
                encoding=encoding,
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
            advice = f"; if the header is further down, give {option('skip_rows', row.number - 1)}"
            raise InputError(
                f"{file}, row {row.number}: {row.actual_columns} cells where the header in row "
                f"{first} has {len(names)}: {quoted(row.text)}"
                + advice
                * (
                    role.name == "readings"
                    and row.actual_columns == len(rows[-1])
                    and not re.search(r"\d", row.text[:4])
                )
            ) from None
    last = str(frame.iloc[-1, -1]) if len(frame) else ""
    swallowed = separator in last.partition("\n")[2]
    if swallowed and b'"' not in content[max(content.size - 8, 0) :].to_pybytes():
        raise InputError(f"{file}, row {first + len(frame)}: a quote is never closed")
    numbers = pd.RangeIndex(first + 1, first + 1 + len(frame) + len(skipped) + len(short))
    frame.index = numbers.difference([*skipped, *short]) if skipped or short else numbers
    if short:
        padded = pd.DataFrame(list(short.values()), list(short), labels, dtype=object)
        frame = pd.concat([frame.astype(object), padded]).sort_index()
        options.notes.append(
            f"{file}: rows that are shorter or longer than the header are taken to end in empty "
            f"cells: {len(short):,}, such as row {min(short)}"
        )
    return make_table(frame.set_axis(names, axis=1), file, separator)
