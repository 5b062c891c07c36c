"""Delimited text: find the separator, then let pyarrow parse."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from stgraph.errors import InputError, option
from stgraph.io.readers.cells import NO_VALUE
from stgraph.io.readers.header import HEAD_ROWS, PLAIN_NUMBER, column_names, is_comment
from stgraph.io.readers.names import REMARK, key
from stgraph.io.readers.options import Options, quoted
from stgraph.io.readers.table import Role, Table, make_table

_MOST_COMMENTS = 5000  # above the header
_HEAD_BYTES = 2**18
_TEXT = pa.dictionary(pa.int32(), pa.string())
_CLEAR_POINT = re.compile(r"\s*-?(0\.\d+|\d+\.(\d\d?|\d{4,}))\s*")
_COMMA = re.compile(r"\s*-?[\d.]*\d,[\d.,]+\s*")
_PLAIN_STAMP = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?")
_ASIDE = re.compile(r"\s*#.*|[\s\-=_*,;|\x1a]*")


def _split(lines: list[str], role: Role) -> tuple[str, list[list[str]]]:
    """The separator that gives the most rows of one width, and those rows."""

    def rows(separator: str, lines: list[str]) -> list[list[str]]:
        if separator == " ":
            lines = [re.sub("^# ", "#", _single_spaced(line)) for line in lines]
        return [next(csv.reader([line], delimiter=separator), []) for line in lines]

    plain = [line for line in lines if line.strip() and not is_comment([line])] or lines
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
    if mark and all(cell in NO_VALUE or PLAIN_NUMBER.fullmatch(cell) for cell in cells):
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
        size, plain = size + len(line), plain + (not is_comment([lines[-1]]))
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
    ragged: dict[int, arrow_csv.InvalidRow] = {}

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number] = row
        return "skip"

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
        frame = parse([_TEXT] * len(names), careful=True)
    last = str(frame.iloc[-1, -1]) if len(frame) else ""
    swallowed = separator in last.partition("\n")[2]
    if swallowed and b'"' not in content[max(content.size - 8, 0) :].to_pybytes():
        raise InputError(f"{file}, row {first + len(frame)}: a quote is never closed")
    numbers = pd.RangeIndex(first + 1, first + 1 + len(frame) + len(ragged))
    frame.index = numbers.difference(list(ragged)) if ragged else numbers
    if ragged:
        frame = _with_ragged(frame, list(ragged.values()), content, file, separator, options)
    if role.column_names and len(names) > len(role.column_names):
        frame, names = frame.iloc[:, : len(role.column_names)], list(role.column_names)
    return make_table(frame.set_axis(names, axis=1), file, separator)


def _with_ragged(
    frame: pd.DataFrame,
    ragged: list[arrow_csv.InvalidRow],
    content: pa.Buffer,
    file: str,
    separator: str,
    options: Options,
) -> pd.DataFrame:
    """Settle the rows of another width: remarks go, and short rows end in empty cells."""
    width, short = frame.shape[1], {}
    last = frame.index[(frame.astype(object).fillna("") != "").any(axis=1)].max()
    for row in ragged:
        if _ASIDE.fullmatch(row.text):
            continue
        cells, text = next(csv.reader([row.text], delimiter=separator)), row.text.encode()
        if row.number > last and REMARK.match(cells[0] if separator != " " else row.text):
            options.notes.append(f"{file}: the remarks below row {last} are left out")
            continue
        # A last line may be cut off, and between spaces any cell may be the absent one.
        cut_off = content[max(content.size - len(text), 0) :].to_pybytes() == text
        if (
            separator == " "
            or len(cells) < 2
            or any(cells[width:])
            or (cut_off and len(cells) < width)
        ):
            raise InputError(
                f"{file}, row {row.number}: {len(cells)} cells where the table has {width} "
                f"columns: {quoted(row.text)}"
            )
        short[row.number] = (cells + [""] * width)[:width]
    if not short:
        return frame
    options.notes.append(
        f"{file}: rows of another width are taken to end in empty cells: {len(short):,}, such as "
        f"row {min(short)}"
    )
    padded = pd.DataFrame(list(short.values()), list(short), frame.columns, dtype=object)
    return pd.concat([frame.astype(object), padded]).sort_index()
