"""One table, whatever file it came from, that can say where each of its cells was."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from stgraph.data.spans import spans
from stgraph.errors import InputError
from stgraph.io.readers.names import key
from stgraph.io.readers.options import listing, quoted

_ROWS_PER_FILE = 2**40
_FORMULA_GUARD = r"^'('*[=+\-@\t\r])"


@dataclass(frozen=True)
class Role:
    """What a table is read for: its name in messages, and what to expect of its columns."""

    name: str
    header_keys: frozenset[str]  # names that tell the header from a title above it
    keeps_text: Callable[[str], bool] = lambda column: True  # `007` must not become 7
    separator: str | None = None
    skip_rows: int | None = None
    column_names: tuple[str, ...] = ()  # of a file that has no header
    square: bool = False  # whether it may be a matrix of numbers, with no header


@dataclass(frozen=True)
class Table:
    """Text columns are categorical, trimmed, and null where blank. The index is the row number."""

    frame: pd.DataFrame
    files: tuple[str, ...]
    separator: str = ""
    channels: tuple[str, ...] = ()  # the columns of readings, where the format tells them
    units: Mapping[str, str] = field(default_factory=dict)  # by column, likewise
    unnamed: Mapping[str, str] = field(default_factory=dict)  # what is wrong with a column's name

    @property
    def name(self) -> str:
        others = len(self.files) - 1
        return self.files[0] + (f" and {others} more" if others else "")

    @cached_property
    def columns(self) -> list[str]:
        return self.frame.columns.tolist()

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {key(column): column for column in reversed(self.columns)}

    @property
    def file_of_row(self) -> np.ndarray:
        return self.frame.index.to_numpy() // _ROWS_PER_FILE

    def find(self, keys: Iterable[str]) -> str | None:
        """The column with the first of these usual names."""
        return next((self._by_key[name] for name in keys if name in self._by_key), None)

    def lookup(self, name: str) -> str | None:
        """The column that a user means by `name`."""
        return name if name in self.frame else self._by_key.get(key(name))

    def column(self, name: str) -> str:
        found = self.lookup(name)
        if found is None:
            raise self.lacks(f"column {quoted(name)}")
        return found

    def check_named(self, columns: Iterable[str]) -> None:
        """A blank or repeated name matters only if its column is read."""
        for name in columns if self.unnamed else ():
            if name in self.unnamed:
                raise InputError(self.unnamed[name])

    def lacks(self, what: str, advice: str = "", option: str | None = None) -> InputError:
        present = listing(filter(None, self.columns), most=8)
        message = f"{self.name}: no {what} among {present}{advice and '; '}{advice}"
        return InputError(message, option)

    def place(self, position: int) -> str:
        file, row = divmod(int(self.frame.index[position]), _ROWS_PER_FILE)
        return f"{self.files[file]}, row {row}"

    def fault(
        self, column: str, bad: np.ndarray, problem: str, option: str | None = None
    ) -> InputError:
        """The error for the first cell of `column` at which `bad` is true."""
        position = int(np.argmax(bad))
        cell = self.frame[column].iloc[position]
        shown = "an empty cell" if pd.isna(cell) else quoted(cell)
        return InputError(
            f"{self.place(position)}, column {quoted(column)}: {shown} {problem}", option
        )

    def keep(self, rows: np.ndarray | slice) -> "Table":
        frame = self.frame[rows]
        used = {name: _in_use(frame[name].array) for name in text_columns(frame)}
        return replace(self, frame=_with_columns(frame, used))


def blocks(rows: int, width: int = 1) -> Iterator[slice]:
    """Runs of rows small enough that what is computed from one stays in the cache."""
    return spans(rows, max(2**15 // width, 64))


def text_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]


def _in_use(text: pd.Categorical) -> pd.Categorical:
    """Only the labels that occur, in order of first appearance."""
    used = pd.unique(text.codes)
    return text.set_categories(text.categories[used[used >= 0]])


def _with_columns(frame: pd.DataFrame, columns: dict[Any, Any]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, column in columns.items():
        frame[name] = column
    return frame


def _trim(labels: pd.Index, guarded: bool) -> pd.Index:
    labels = labels.str.strip()
    return labels.str.replace(_FORMULA_GUARD, r"\1", regex=True) if guarded else labels


def spell(value: object) -> str:
    """A cell as a person would type it: the id 7 stays `7` in a column of floats."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def as_text(column: pd.Series, guarded: bool = False) -> pd.Categorical:
    """Any column as trimmed text. The work is done once for each distinct cell."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, found = column.array.codes, column.array.categories
    else:
        codes, found = pd.factorize(column)
    is_text = len(found) and found.inferred_type == "string"
    labels = _trim(found if is_text else pd.Index(map(spell, found), dtype=str), guarded)
    if not labels.is_unique or "" in labels:
        merged, labels = pd.factorize(labels.where(labels != ""))
        codes = np.append(merged, -1)[codes]
    elif is_text and isinstance(column.dtype, pd.CategoricalDtype) and labels.equals(found):
        return column.array
    return pd.Categorical.from_codes(codes, labels, validate=False)


def make_table(frame: pd.DataFrame, file: str, separator: str = "") -> Table:
    """Trim names and text, and drop empty rows and the empty columns that have no name."""
    guarded = bool(separator)  # only CSV needs an apostrophe to keep text from being a formula
    names = _trim(pd.Index([spell(name) for name in frame.columns], dtype=str), guarded).tolist()
    frame = frame.set_axis(range(len(names)), axis=1)
    loose = [number for number, dtype in enumerate(frame.dtypes) if dtype.kind not in "fiubM"]
    texts = {number: as_text(frame[number], guarded) for number in loose}
    frame = _with_columns(frame, {n: t for n, t in texts.items() if t is not frame[n].array})
    blank = [n for n, name in enumerate(names) if not name and frame[n].isna().all()]
    if blank:
        frame = frame.drop(columns=blank)
    names = [names[number] for number in frame.columns]
    counts, seen, unnamed = Counter(names), Counter[str](), {}
    for position, (number, name) in enumerate(zip(frame.columns, names, strict=True)):
        seen[name] += 1
        if position and not name:
            names[position] = f"column {number + 1}"
            problem = f"column {number + 1} has cells but no name in the header"
        elif name and counts[name] > 1:
            names[position] = name if seen[name] == 1 else f"{name} #{seen[name]}"
            problem = f"the header names {quoted(name)} more than once"
        else:
            continue
        unnamed[names[position]] = f"{file}: {problem}"
    table = Table(frame.set_axis(names, axis=1), (file,), separator, unnamed=unnamed)
    if names and frame.iloc[:, 0].hasnans:
        table = table.keep(frame.notna().any(axis=1).to_numpy())
    return table


def stack(tables: Sequence[Table], usual: frozenset[str]) -> Table:
    """Several files as one table. Columns are matched by name, the `usual` ones in any case."""
    if len(tables) == 1:
        return tables[0]
    spelling: dict[str, str] = {}
    frames = []
    for number, table in enumerate(tables):
        renamed = {
            name: spelling.setdefault(key(name), name)
            for name in table.columns
            if key(name) in usual and table.find([key(name)]) == name
        }
        frame = table.frame.rename(columns=renamed)
        frames.append(frame.set_axis(frame.index + number * _ROWS_PER_FILE))
    files = tuple(table.name for table in tables)
    channels = tuple(dict.fromkeys(name for table in tables for name in table.channels))
    frame = make_table(pd.concat(frames), files[0]).frame
    unnamed = {name: problem for table in tables for name, problem in table.unnamed.items()}
    units: dict[str, str] = {}
    for table in tables:
        for name, unit in table.units.items():
            if unit and units.setdefault(name, unit) != unit:
                raise InputError(
                    f"{table.name} has {quoted(name)} in {quoted(unit)}, an earlier file in "
                    f"{quoted(units[name])}; convert one"
                )
    return Table(frame, files, tables[0].separator, channels, units, unnamed)
