"""Time columns to integer steps or wall-clock stamps with their UTC offsets.

Only the distinct cells are parsed, so a long table costs what a wide one does.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers import limits, names
from stgraph.io.readers.axis import is_regular, parse_freq
from stgraph.io.readers.options import Options
from stgraph.io.readers.table import Table, as_text, blocks

_STAMP = (
    r"(?is)^(?P<date>.*?)(?:(?:^|[\sT,_]+)(?P<hour>\d{1,2})"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?\s*(?P<half>[ap]m)?"
    r"|\s*(?P<bare_half>[ap]m))"
    r"\s*(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<ahead>\d\d?):?(?P<ahead_minutes>\d\d)?)?)?$"
)
_RESPELLINGS = {
    r"^(\d{8})[ :_](\d{4})$": r"\1T\2",
    r"^(\d{4}-\d\d-[^/]*)/[\dP].*|^(.*\d:\d\d) - .*\d": r"\1\2",  # an interval is at its start
    r"^(\d{8}T\d\d)(\d\d)(\d\d)": r"\1:\2:\3",
    r"^(\d{8}T\d\d)(\d\d)": r"\1:\2",
    r"^([-\d]{10}[ T]\d\d)$": r"\1:00",
}
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[\s,.]+"
_MONTH = r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Formats of a date whose separators have been made `-`, by the shape of its first cell.
_FORMATS = {
    r"\d{4}-\d+-\d+": ("%Y-%m-%d",),
    r"\d{4}-\d+": ("%Y-%m",),
    r"\d+-\d+-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d+-\d+-\d\d": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    r"\d+-\d{4}": ("%m-%Y",),
    r"\d{4}-W\d\d?-\d": ("%G-W%V-%u",),
    r"\d{4}-D\d+": ("%Y-D%j",),
    r"\d{8}": ("%Y%m%d",),
    r".*[A-Za-z].*": (
        *("%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y"),
        *("%b-%Y", "%Y-%b", "%d%b%Y"),
    ),
}
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PARTS = {"d": "day", "m": "month", "b": "month", "y": "year", "Y": "year"}
_EPOCH_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

Refuse = Callable[[np.ndarray, str], InputError]


@dataclass(frozen=True)
class Stamps:
    """Row `r` is at `index[codes[r]]`. `offsets` gives each entry's UTC offset, if it had one."""

    codes: np.ndarray
    index: pd.Index
    offsets: pd.TimedeltaIndex | None = None


def _parse(text: pd.Index, form: str) -> pd.DatetimeIndex:
    """NaT where `form` does not fit. Years of two digits run from 1950 to 2049."""
    dates = pd.to_datetime(text, format=form, errors="coerce", utc="%z" in form)
    if "%y" in form:
        return dates.where(~(dates.year >= 2050), dates - pd.DateOffset(years=100))
    return dates


def _from_numbers(numbers: np.ndarray, column: str, refuse: Refuse, options: Options) -> pd.Index:
    """Steps, unless the numbers are packed dates, Unix times or a spreadsheet's day counts."""
    if options.date_format == "excel":
        if (outside := (numbers < 1) | (numbers > 100_000)).any():
            raise refuse(outside, "is not a spreadsheet's date number")
        return pd.to_datetime(numbers, unit="D", origin="1899-12-30").round("s")
    low, high = numbers.min(), numbers.max()
    is_step = options.date_format == "steps" or names.key(column) in ("step", "timestep")
    broken = (numbers != np.round(numbers)) | (np.abs(numbers) >= 2**63)
    serial = low > 20_000 and high < 80_000 and (broken.any() or "date" in names.key(column))
    if serial and not is_step:
        advice = f"may be a spreadsheet's date number; if so, give {option('date_format', 'excel')}"
        raise refuse(numbers == low, f"{advice}, or else {option('date_format', 'steps')}")
    if not is_step:
        if not broken.any() and (form := _PACKED.get(len(str(int(low))))):
            text = pd.Index(numbers.astype(np.int64)).astype(str)
            if form == "%Y%m" and "week" in names.key(column):
                text, form = text + "-1", "%G%V-%u"
            packed = _parse(text, form)
            dated = (packed.year >= 1800) & (packed.year <= 2100)
            if dated.all():
                return packed
            if len(form) in (6, 7) and dated.mean() > 0.9:
                raise refuse(~dated, "is not a date")
        for unit, per_second in _EPOCH_UNITS.items():
            if low >= 3e8 * per_second and high < 4e9 * per_second:
                options.notes.append(f"column {column!r} is read as Unix time in {unit}, in UTC")
                return pd.to_datetime(numbers, unit=unit, utc=True)
    if broken.any():
        raise refuse(broken, "is neither a date nor a whole step")
    return pd.Index(numbers.astype(np.int64))


def _clock(parts: pd.DataFrame, refuse: Refuse) -> pd.TimedeltaIndex:
    hour, minute, second = (_field(parts, name) for name in ("hour", "minute", "second"))
    half = (parts["half"] + parts["bare_half"]).str.lower().to_numpy(object)
    if (late := hour > np.where(half == "", 24, 12)).any():
        raise refuse(late, "has no valid hour")
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    micros = np.round((hour * 3600 + minute * 60 + second) * 1e6)
    return pd.TimedeltaIndex(micros.astype("timedelta64[us]"))


def _field(parts: pd.DataFrame, name: str) -> np.ndarray:
    codes, labels = pd.factorize(parts[name])
    return np.array([float(label or 0) for label in labels])[codes]


def _offsets(parts: pd.DataFrame, refuse: Refuse) -> pd.TimedeltaIndex | None:
    marked = (parts["utc"] + parts["sign"] != "").to_numpy(bool)
    if not marked.any():
        return None
    if not marked.all():
        raise refuse(~marked, "has no UTC offset, while other rows have one")
    minutes = _field(parts, "ahead") * 60 + _field(parts, "ahead_minutes")
    if (minutes > 16 * 60).any():
        raise refuse(minutes > 16 * 60, "has no valid UTC offset")
    return pd.to_timedelta(np.where(parts["sign"] == "-", -minutes, minutes), unit="min")


def _readings_of(days: pd.Index, date_format: str | None) -> dict[str, pd.DatetimeIndex]:
    """The dates under each format that might apply, NaT where it does not."""
    if date_format:
        date_format = re.split(r"[\sT,_]*%[HI]", date_format)[0]  # the clock is read apart
        return {date_format: _parse(days, date_format)}
    dotted = days.str.fullmatch(r"\d\d?\.\d\d?\.\d+").all()
    days = days.str.replace(_WEEKDAY, "", regex=True).str.replace(_MONTH, r"\1", regex=True)
    days = days.str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    days = days.str.replace(r"[\s/.,\-]+", "-", regex=True).str.strip("-")
    for quarter in range(4):
        days = days.str.replace(
            rf"^(\d+)-?[Qq]{quarter + 1}$", rf"\1-{3 * quarter + 1}", regex=True
        )
    days = days.str.replace(r"^(\d{4})-?W(\d\d?)$", r"\1-W\2-1", regex=True)
    shape = max(_FORMATS, key=lambda shape: days.str.fullmatch(shape).sum())
    # Nobody writes month.day.year.
    forms = [form for form in _FORMATS[shape] if not (dotted and form.startswith("%m-%d"))]
    return {form: _parse(days, form) for form in forms}


def _from_text(
    labels: pd.Index, refuse: Refuse, options: Options
) -> tuple[pd.DatetimeIndex, pd.TimedeltaIndex | None]:
    text = pa.array(labels, pa.large_string())
    for short, full in _RESPELLINGS.items():
        text = pc.replace_substring_regex(text, short, full)
    parts = pa.Table.from_struct_array(pc.extract_regex(text, _STAMP)).to_pandas()
    clock = _clock(parts, refuse)
    codes, days = pd.factorize(parts["date"])
    if "" in days:
        raise refuse((days == "")[codes], "has no date; add one, or a column of dates")
    readings = _readings_of(days, options.date_format)
    valid = {form: dates[codes] + clock for form, dates in readings.items() if not dates.hasnans}
    mark = re.sub(r"\w", "", days[0])[:1] or "-"
    if not valid:
        closest = min(readings.values(), key=lambda dates: dates.isna().sum())
        problem = "is not a date in the column's format"
        if closest.isna().mean() > 0.5 and not options.date_format:
            fitting = [
                form for form in (f"%b{mark}%y", f"%y{mark}%b") if _parse(days, form).notna().all()
            ]
            problem += f"; give its format with {option('date_format', (*fitting, 'FORMAT')[0])}"
        raise refuse(closest.isna()[codes], problem)
    first, *others = valid.values()
    if not all(first.equals(other) for other in others):
        regular = [form for form, stamps in valid.items() if is_regular(stamps)]
        if len(regular) != 1:
            differs = np.any([first != other for other in others], axis=0)
            one, other = (form.replace("-", mark) for form in list(regular or valid)[:2])
            raise refuse(
                differs,
                f"could be {_PARTS[one[1]]} first or {_PARTS[other[1]]} first; give the format, "
                f"{option('date_format', one)} or {option('date_format', other)}",
            )
        options.notes.append(f"dates are read as {regular[0]}, the only order that is regular")
        first = valid[regular[0]]
    return first, _offsets(parts, refuse)


def _joined(table: Table, columns: list[str]) -> tuple[np.ndarray, pd.Index]:
    """Date and clock columns, or year, month, day and so on, as the text of one stamp."""
    texts = [as_text(table.frame[name]) for name in columns]
    codes = np.zeros(len(table.frame), np.int64)
    for text in texts:
        codes = pd.factorize(codes * len(text.categories) + text.codes)[0]
    rows = np.empty(codes.max() + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    parts = [text.categories[text.codes[rows]] for text in texts]
    joint = names.WITHIN_YEAR.get(names.key(columns[1]))
    if not parts[0].str.fullmatch(r"\d{4}|\d\d?").all():
        day, clock = parts[0].str.replace(r"[ T]00:00:00$", "", regex=True), parts[1:]
    elif joint:
        day, clock = parts[0] + joint + parts[1].str.replace(r"^\D*0*", "", regex=True), parts[2:]
    else:
        year = parts[0].map(lambda y: y if len(y) == 4 else f"{19 + (int(y) < 50)}{int(y):02}")
        day, clock = year + "-" + parts[1] + "-" + (parts[2] if parts[2:] else "1"), parts[3:]
    if not clock:
        return codes, day
    hour = clock[0]
    if hour.str.fullmatch(r"\d{1,4}").all() and (
        hour.str.len().max() > 2 or names.key(columns[-1]) == "hhmm"
    ):
        hour = hour.str.zfill(4).str.replace(r"(\d\d)$", r":\1", regex=True)
    for part in clock[1:]:
        hour = hour + ":" + part.str.zfill(2)
    return codes, day + " " + hour.str.replace(r"^(\d\d?)$", r"\1:00", regex=True)


def _number_by_step(column: pd.Series) -> tuple[np.ndarray, pd.Index] | None:
    """Like `pd.factorize`, for stamps that share a step: dividing is far quicker than hashing."""
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "M"):
        return None
    ticks = column.to_numpy().view(np.int64)
    low, high = int(ticks.min()), int(ticks.max())
    step = int(np.gcd.reduce(ticks[:: len(ticks) // 997 + 1] - low))
    step = math.gcd(step, int(np.gcd.reduce(ticks[:4096] - low))) or 1
    if (high - low) // step >= len(ticks):
        return None
    codes, seen = np.empty(len(ticks), np.int32), np.zeros((high - low) // step + 1, bool)
    for rows in blocks(len(ticks)):
        elapsed = ticks[rows] - low
        codes[rows] = steps = elapsed // step
        if (steps * step != elapsed).any():
            return None
        seen[steps] = True
    if not seen.all():
        codes = (np.cumsum(seen, dtype=np.int32) - 1)[codes]
    return codes, pd.DatetimeIndex((low + step * np.flatnonzero(seen)).view(column.dtype))


def parse_stamps(table: Table, columns: list[str], options: Options) -> Stamps:
    table.check_named(columns)
    for name in columns:
        if table.frame[name].hasnans:
            raise table.fault(name, table.frame[name].isna().to_numpy(), "where a time is needed")
    column = table.frame[columns[0]]
    if len(columns) > 1:
        codes, labels = _joined(table, columns)
    elif isinstance(column.dtype, pd.CategoricalDtype):
        codes, labels = column.array.codes, column.array.categories
    else:
        codes, labels = _number_by_step(column) or pd.factorize(column)

    def refuse(bad: np.ndarray, problem: str) -> InputError:
        rows = np.asarray(bad)[codes]
        if len(columns) > 1:
            problem = f"gives {labels[codes[rows.argmax()]]!r}, which {problem}"
        return table.fault(columns[0], rows, problem, "date_format")

    if isinstance(labels, pd.DatetimeIndex):
        return Stamps(codes, labels)
    form = options.date_format or ""
    if "%" in form:
        labels = labels.astype(str)
        try:
            whole = _parse(labels, form)
        except ValueError as error:
            raise bad_option("date_format", f"{form!r} cannot be used: {error}") from None
        if not whole.hasnans and "%z" not in form:
            return Stamps(codes, whole)
    elif labels.dtype.kind in "fiu":
        return Stamps(codes, _from_numbers(labels.to_numpy(), columns[0], refuse, options))
    elif (
        numeric := (labels := labels.astype(str)).str.fullmatch(r"-?[0-9]{1,19}([.,][0-9]+)?")
    ).mean() > 0.5:
        if not numeric.all():
            raise refuse(~numeric, "is not a number, as the other times are")
        numbers = pd.to_numeric(labels.str.replace(",", "."), errors="coerce").to_numpy()
        return Stamps(codes, _from_numbers(numbers, columns[0], refuse, options))
    return Stamps(codes, *_from_text(labels, refuse, options))


def date_steps(stamps: Stamps, options: Options) -> Stamps:
    """Integer steps as dates. The readings' first step is at `start`."""
    steps = stamps.index
    if isinstance(steps, pd.DatetimeIndex):
        raise bad_option("start", "is for readings without dates, and these have dates")
    freq = parse_freq(options.freq or "", "freq", dated=True)
    origin = options.first_step.setdefault("readings", int(steps.min()))
    low = min(origin, int(steps.min()))
    count = max(int(steps.max()), origin) - low + 1
    limits.check_size(count, limits.MAX_STEPS, "the readings", "steps")
    try:
        first = pd.date_range(options.start, periods=1, freq=freq)[0]
        first = pd.date_range(end=first, periods=origin - low + 1, freq=freq)[0]
    except (ValueError, TypeError):
        problem = f"must be a date such as 2018-01-31, got {options.start!r}"
        raise bad_option("start", problem) from None
    return Stamps(stamps.codes, pd.date_range(first, periods=count, freq=freq)[steps - low])
