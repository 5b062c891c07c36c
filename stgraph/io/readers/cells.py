"""Cells to numbers and ids."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stgraph.errors import InputError, option
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.table import Table, as_text

_NO_VALUE = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "-", "--", "–", "—", ".")
NO_VALUE = frozenset(
    ("NaN", *_NO_VALUE, *map(str.upper, _NO_VALUE), *map(str.capitalize, _NO_VALUE))
)
# Fill values such as 1e20 and 9.97e36. Column densities reach the first, but come in many values.
_HUGE, _IMPOSSIBLE = 1e19, 1e30
_SIGNS = "$€£¥₹%"
_SPACES = " '’\u00a0\u202f\u2009"


def _number_pattern(mark: str, group: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+"
    return rf"^[-+−]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def _strings(labels: pd.Index) -> pa.Array:
    array = pa.array(labels, pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _matches(labels: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(labels, pattern).to_numpy(zero_copy_only=False)


def _says_nothing(labels: pa.Array, missing: Sequence[str] = ()) -> np.ndarray:
    words = pa.array([*_NO_VALUE, *(word.strip().lower() for word in missing)], labels.type)
    return pc.is_in(pc.utf8_lower(labels), words).to_numpy(zero_copy_only=False)


def _figures(labels: pd.Index, missing: Sequence[str] = ()) -> pa.Array:
    """The labels, in plain digits, and less a currency or percent sign that they all have."""
    text = _strings(labels)
    if _matches(text, r"[０-９]|\d-$").any():  # full-width digits, or an accountant's minus
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), r"^([\d., ]+)-$", r"-\1")
    if _matches(text[:20], f"[{_SIGNS}]").any():
        blank = _says_nothing(text, missing)
        for sign in _SIGNS:
            if (_matches(text, f"[{sign}]") | blank).all():
                return pc.replace_substring_regex(text, rf"^(-?)[{sign}]\pZ*|\pZ*[{sign}]$", r"\1")
    return text


def number_share(column: pd.Series, loosely: bool = False) -> float:
    """The share of distinct cells that are numbers, or, `loosely`, start like one (`12 mph`)."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return float(column.dtype.kind in "fiub")
    labels = _figures(column.cat.categories)
    pattern = r"^[^\pL\d]{0,3}\d" if loosely else "|".join(_NUMBER.values())
    fits = _matches(labels, pattern)[~_says_nothing(labels)]
    return float(fits.mean()) if len(fits) else 1.0


def _advice(cell: str, missing: Sequence[str] | None) -> str:
    """`missing` is None for the tables to which that option does not apply."""
    if missing is None:
        return ""
    if re.search(r"\d:\d\d", cell):
        return f"; list all the columns of the time with {option('time_column', 'NAMES')}"
    if re.fullmatch(r"\(.*\d\)", cell):
        return "; if the brackets make it negative, save it with a minus sign"
    if re.search(r"\d", cell):  # a reading in some form, such as `<0.5` or `12 mph`
        return f"; correct it, or lose each such cell with {option('missing', cell[:40])}"
    return f"; correct it or, if it means no reading, give {option('missing', cell[:40])}"


def _parse_text(
    table: Table, columns: list[str], missing: Sequence[str] | None, decimal: str | None
) -> list[np.ndarray]:
    """Text columns as numbers. All of them together decide between decimal point and comma."""
    texts = [table.frame[name].array for name in columns]
    labels = pa.concat_arrays([_figures(text.categories, missing or ()) for text in texts])
    ends = np.cumsum([len(text.categories) for text in texts])

    def spread(per_label: np.ndarray, blank: float) -> list[np.ndarray]:
        parts = zip(np.split(per_label, ends[:-1]), texts, strict=True)
        return [np.append(part, blank)[text.codes] for part, text in parts]

    def refuse(bad: np.ndarray, problem: str, mends: str | None = None) -> None:
        if bad.any():
            column = int(np.searchsorted(ends, bad.argmax(), side="right"))
            raise table.fault(columns[column], spread(bad, False)[column], problem, mends)

    absent = _says_nothing(labels, missing or ())
    fits = {mark: _matches(labels, pattern) | absent for mark, pattern in _NUMBER.items()}
    stray = ~fits["."] & ~fits[","]
    if stray.any():
        word = labels[int(stray.argmax())].as_py()
        kind = "infinite" if word.lstrip("+-").lower() in ("inf", "infinity") else "not a number"
        refuse(stray, f"is {kind}{_advice(word, missing)}", None if missing is None else "missing")
    votes = {mark: int(fit.sum()) for mark, fit in fits.items()}
    mark = "," if votes[","] > votes["."] else "."
    refuse(~fits[mark], f"does not fit the other numbers, whose decimal mark is {mark!r}")
    if votes["."] == votes[","]:
        commas, points = (_matches(labels, f"[{sign}]") & ~absent for sign in ",.")
        if decimal == "any":
            mark = "," if commas.any() else "."
        elif decimal:
            mark = decimal
        else:
            # Semicolons come with decimal commas, so there it is the point that is in doubt.
            mark = "," if table.separator == ";" else "."
            refuse(
                points if mark == "," else commas,
                "could be in thousands or have decimals; give the decimal mark, "
                f"{option('decimal', '.')} or {option('decimal', ',')}",
                "decimal",
            )
    plain = pc.if_else(absent, "nan", labels)
    plain = pc.replace_substring_regex(plain, f"[{_SPACES}{',' if mark == '.' else '.'}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    return spread(plain.cast(pa.float64()).to_numpy(), np.nan)


def _sentinels(missing: Sequence[str]) -> np.ndarray:
    parsed = pd.to_numeric(pd.Series([text.replace(",", ".") for text in missing]), "coerce")
    exact = parsed.dropna().to_numpy(np.float64)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)  # -999.9 is another number in a float32 file
    return np.concatenate([exact, rounded[np.isfinite(rounded)]])


def numbers(
    table: Table, columns: list[str], decimal: str | None, missing: Sequence[str] | None = None
) -> np.ndarray:
    """Float64 `[row, column]`, NaN where missing. Stray text and infinities are errors.

    `decimal` settles `1.234` where no other cell does; "any" is for numbers below 1000.
    """
    table.check_named(columns)
    frame = table.frame[columns]
    plain = np.array([dtype.kind in "fiub" for dtype in frame.dtypes])
    if plain.all():
        values = frame.to_numpy(np.float64, na_value=np.nan)
    else:
        for name, dtype in frame.dtypes.items():
            if dtype.kind == "M":
                raise table.fault(name, frame[name].notna().to_numpy(), "is a date, not a number")
        values = np.empty(frame.shape, order="F")
        values[:, plain] = frame.loc[:, plain].to_numpy(np.float64, na_value=np.nan)
        text = np.flatnonzero(~plain).tolist()
        parsed = _parse_text(table, [columns[n] for n in text], missing, decimal)
        for number, column in zip(text, parsed, strict=True):
            values[:, number] = column
    if missing:
        values = np.where(np.isin(values, _sentinels(missing)), np.nan, values)
    infinite = np.isinf(values)
    if infinite.any():
        number = int(infinite.any(axis=0).argmax())
        advice = "is infinite" + _advice(str(values[infinite[:, number], number][0]), missing)
        raise table.fault(columns[number], infinite[:, number], advice)
    return values


def possible(values: np.ndarray, what: str, options: Options) -> np.ndarray:
    """`values` without the magnitudes that programs write in place of no reading."""
    if not max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) >= _HUGE:
        return values
    size = np.abs(values)
    bad = size >= _HUGE
    if len(np.unique(size[bad])) > 3 or (size[~bad] > _HUGE / 1e6).any():
        bad = size >= _IMPOSSIBLE
    if bad.any():
        options.notes.append(
            f"{what}: {bad.sum():,} cells such as {values[bad][0]:.3g} are too large to be "
            "readings, and are missing"
        )
    return np.where(bad, np.nan, values)


def categories(
    column: pd.Series, missing: Sequence[str] | None = None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's position among the categories, or NaN. `Urban` and `urban` are one."""
    text = as_text(column)
    plain = text.categories.str.normalize("NFKC").str.casefold().str.rstrip(".")
    blank = _says_nothing(_strings(text.categories), missing or ()) & (plain != "none")
    blank &= missing is not None  # in a table of sensors, `NA` may be a region
    codes, _ = pd.factorize(plain.where(~blank))
    labels = text.categories[~blank & ~plain.duplicated()]
    return np.append(np.where(blank, np.nan, codes), np.nan)[text.codes], tuple(labels)


def identifiers(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the ids, and the ids. Several columns are joined by `-`."""
    table.check_named(columns)
    texts = [as_text(table.frame[name]) for name in columns]
    for name, text in zip(columns, texts, strict=True):
        if text.codes.min() < 0:
            raise table.fault(name, text.codes < 0, "where an id is needed")
    codes, ids = texts[0].codes, texts[0].categories.tolist()
    for name, text in zip(columns[1:], texts[1:], strict=True):
        labels = text.categories.tolist()
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(labels) + text.codes)
        ids = [f"{ids[pair // len(labels)]}-{labels[pair % len(labels)]}" for pair in pairs]
        clash = pd.Index(ids).duplicated()
        if clash.any():
            raise table.fault(name, clash[codes], "joins into the same id as another sensor")
    return codes, ids


def filter_rows(table: Table, options: Options) -> Table:
    """The rows that `where` asks for. Text matches in any case, and `1` matches `1.0`."""
    for name, wanted in options.where.items():
        column = table.column(name)
        text = as_text(table.frame[column])
        labels = text.categories
        fits = np.zeros(len(labels), bool)
        for value in wanted:
            found = labels == value
            if not found.any():
                found = labels.str.casefold() == value.strip().casefold()
            if not found.any():
                found = pd.to_numeric(labels, "coerce") == pd.to_numeric(value, "coerce")
            if not found.any():
                raise InputError(
                    f"{table.name}: no row has {quoted(value)} in column {quoted(column)}, "
                    f"which holds {listing(labels)}",
                    "where",
                )
            fits |= found
        if wanted:
            table = table.keep(np.append(fits, False)[text.codes])
    return table
