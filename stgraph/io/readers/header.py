"""Which of the first rows of a text file or a sheet names the columns."""

import re

import numpy as np

from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers.cells import NO_VALUE
from stgraph.io.readers.names import DATE, key
from stgraph.io.readers.options import listing
from stgraph.io.readers.table import Role

HEAD_ROWS = 100
PLAIN_NUMBER = re.compile(r"\s*-?\d*[.,]?\d+([eE][-+]?\d+)?\s*")


def known_names(row: list[str], role: Role) -> int:
    """How many cells are usual column names. `Date:` is a label in a title block."""
    return sum(key(cell) in role.header_keys and not cell.rstrip().endswith(":") for cell in row)


def is_comment(row: list[str]) -> bool:
    return bool(row) and row[0].startswith("#") and (len(row) == 1 or row[0].strip() != "#")


def _is_data(row: list[str], below: list[str], role: Role) -> bool:
    """Whether a row has a date or a fraction, and cells of the same kinds as the next row."""

    def kind(cell: str) -> str:
        if DATE.match(cell.strip()):
            return "date"
        return "number" if PLAIN_NUMBER.fullmatch(cell) else "text" * (cell not in NO_VALUE)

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
    # The column of times may have no name.
    filled = [
        2 if len(row) == 2 and row[1].strip() else n for row, n in zip(rows, filled, strict=True)
    ]
    if role.skip_rows is not None:
        return next((n for n, count in enumerate(filled) if count), 0)
    plain = [n for n, row in enumerate(rows) if filled[n] and not is_comment(row)]
    if not plain:
        return 0
    counts = [filled[n] for n in plain]
    usual = int(max(np.median(counts), np.median(counts[len(counts) // 2 :])))
    full = [n for n in plain if filled[n] >= max(usual - 1, min(usual, 2))]
    # Lines about the file may be longer than the data's.
    widest = max(len(rows[n]) for n in plain[len(plain) // 2 :])
    full = [n for n in full if filled[n] <= widest + 1] or full
    if role.column_names:
        return full[0]
    known = {n: known_names(rows[n][:50], role) for n in plain if 2 * filled[n] > usual}
    named = [n for n, count in known.items() if count]
    if named and named[0] - 1 in full and 2 * len(set(rows[named[0]])) < filled[named[0]]:
        return named[0] - 1  # the ids, above a row that repeats the quantity
    if named:
        return max(named, key=lambda n: (min(known[n], 2), n in full))
    # The header may be the last comment, or the last but for a line of units.
    header, width = full[0], len(rows[full[0]])
    below = rows[full[1]] if full[1:] else []
    if _is_data(rows[header], below, role) or PLAIN_NUMBER.fullmatch(rows[header][0]):
        above = [n for n in range(max(header - 3, 0), header) if is_comment(rows[n])]
        return next((n for n in above if len(rows[n]) == width), header)
    return header


def column_names(rows: list[list[str]], file: str, role: Role) -> tuple[list[str], int]:
    """The columns' names, and the position of the first row below the header."""
    header = find_header(rows, role)
    row = [name.strip().strip('"') if name[:2] == ' "' else name for name in rows[header]]
    if role.column_names:
        if len(role.column_names) > len(row):
            raise bad_option("column_names", f"has more names than {file} has columns, {len(row)}")
        return [*role.column_names, *map(str, range(len(role.column_names), len(row)))], header
    # A matrix has a header if the numbers in its first row could be ids.
    numeric = role.square and all(map(PLAIN_NUMBER.fullmatch, row))
    if numeric and (
        len(set(row)) < len(row)
        or not all(map(str.isdigit, row))
        or sum(map(any, rows)) == len(row)
    ):
        return [str(number) for number in range(len(row))], header
    below = next((other for other in rows[header + 1 :] if any(other)), [])
    if _is_data(row, below, role):
        advice = f"; name its {len(row)} columns, or the first few, with " + option(
            "column_names", "NAMES"
        )
        raise InputError(
            f"{file} has no header: its first row is {listing(row)}"
            + (advice if role.name == "readings" else "; add one"),
            "column_names",
        )
    return [row[0].lstrip("# ") if is_comment(row) else row[0], *row[1:]], header + 1
