"""Where the times of the readings are: in which columns, or in the header."""

import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from stgraph.errors import InputError, bad_option, option
from stgraph.io.readers import names
from stgraph.io.readers.cells import number_share
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.places import find_coordinates, without_total
from stgraph.io.readers.table import Table, as_text

_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}(\.0)?")
_FIELD_WIDTH = r"\d{1,3}[a-z]"  # a row of these, such as `5s 20d`, may follow the header
_PERIOD = re.compile(
    rf"(?i)({'|'.join(names.MONTHS)})(r?uary|ch|il|e|y|ust|t|t?ember|ober)?\W(\d\d){{1,2}}"
    r"|\d{4}\W?[QW]\d\d?"
)


def holds_dates(column: pd.Series) -> bool:
    cells = [str(cell) for cell in column.iloc[:5]]
    packed = all(map(_PACKED_DATE.fullmatch, cells[-3:]))
    return column.dtype.kind == "M" or packed or any(map(names.DATE.search, cells))


def holds_clock(column: pd.Series) -> bool:
    return all(
        re.fullmatch(r"(?i)\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", str(c)) for c in column.iloc[-3:]
    )


def _times_in_header(table: Table) -> tuple[list[str], str]:
    """The columns that are named by a date, a year or a month, and what to call those names."""
    months = [name for name in table.columns if name[:3].lower() in names.MONTHS]
    if table.find(["year"]) and tuple(name[:3].lower() for name in months) == names.MONTHS:
        return months, "month"
    if table.find((*names.TIME, "value")):
        return [], ""
    dates = [name for name in table.columns if names.DATE.match(name) or _PERIOD.fullmatch(name)]
    years = [name for name in table.columns if re.fullmatch(r"(1[89]|20)\d\d", name)]
    labelled = names.is_id_like(table.columns[0]) or not number_share(table.frame.iloc[:, 0], True)
    if len(years) > 1 and labelled:
        undated = not any(holds_dates(table.frame[name]) for name in table.columns[:20])
        dates = dates or years * undated
    return dates, "time"


def _unpivot(table: Table, times: list[str], kind: str, options: Options) -> Table:
    """Totals go: as an attribute of a series, one would give its later readings away."""
    totals = [name for name in table.columns if names.key(name) in names.TOTAL]
    others = table.frame.columns.difference([*times, *totals], sort=False).tolist()
    if totals:
        options.notes.append(f"columns of totals are left out: {listing(totals)}")
    table = without_total(table, options)
    frame = table.frame.melt(others, times, kind, "value", ignore_index=False)
    frame[kind] = as_text(frame[kind])
    if frame["value"].dtype.kind not in "fiub":
        frame["value"] = as_text(frame["value"])
    return replace(table, frame=frame)


def prepare(table: Table, options: Options) -> Table:
    """Add the columns `file` and `row` if asked for, and turn dates in the header into rows."""
    frame = table.frame
    if "file" in options.id_column and table.lookup("file") is None:
        stems = [PurePath(file.split("#")[-1]).name for file in table.files]
        stems = [re.sub(r"(?i)(\.[a-z]\w*)(\.gz|\.bz2|\.zst)?$", "", stem) for stem in stems]
        frame = frame.assign(file=as_text(pd.Series(np.array(stems, object)[table.file_of_row])))
    if "row" in options.time_column and table.lookup("row") is None:
        frame = frame.assign(row=np.arange(len(frame)))
    if names.DATE.match(first := table.columns[0]):
        raise InputError(f"{table.name} has no header: its first row starts with {quoted(first)}")
    times, kind = _times_in_header(table)
    if len(times) > 1 and not options.time_column:
        return _unpivot(replace(table, frame=frame), times, kind, options)
    return table if frame is table.frame else replace(table, frame=frame)


def _has_clock(column: pd.Series) -> bool:
    cells = str(as_text(column.iloc[:50]).categories.tolist())
    return bool(re.search(r"(?!00:00)\d\d:\d\d|\d{10}", cells))


def _with_clock(table: Table, day: list[str]) -> list[str]:
    """The columns of a day, and the one that gives its time of day, if any does."""
    if len(day) == 1 and _has_clock(table.frame[day[0]]):
        return day
    clock = table.find(names.CLOCK)
    if clock and clock not in day and not holds_dates(table.frame[clock]):
        minute = table.find(["minute"]) if names.key(clock) == "hour" else None
        return [*day, clock, *filter(None, [minute])]
    for name in table.columns[table.columns.index(day[-1]) + 1 :][:1]:
        if holds_clock(table.frame[name]) and table.frame.duplicated(day).any():
            return [*day, name]
    return day


def _date_parts(table: Table) -> list[str]:
    """Year, month and so on, as far as the table has them."""
    parts = [table.find([part]) for part in names.DATE_PARTS] + [None]
    full = [part for part in parts[: parts.index(None)] if part]
    keys = ",".join(map(names.key, table.columns[:30]))
    short = []
    if run := re.search(rf"(?<![^,]){names.SHORT_PARTS}(?![^,])", keys):
        short = table.columns[keys[: run.start()].count(",") :][: run[0].count(",") + 1]
    return max(full, short, key=len)


def time_columns(table: Table, options: Options) -> list[str]:
    """The columns that give the time; none for a survey, which has a position on each row."""
    if options.time_column:
        if len(options.time_column) > len(names.DATE_PARTS):
            raise bad_option("time_column", "takes at most year, month, day, hour, minute, second")
        return [table.column(name) for name in options.time_column]
    if stamp := table.find(names.STAMP):
        return [stamp]
    for date_key, clock_key in names.DATE_AND_CLOCK:
        date, clock = table.find([date_key]), table.find([clock_key])
        if date and clock:
            if holds_dates(table.frame[clock]):
                return [clock]
            if not _has_clock(table.frame[date]):
                return _with_clock(table, [date]) if clock_key == "hour" else [date, clock]
    single, parts = table.find(names.TIME), _date_parts(table)
    if single and names.key(single) == "t":  # also a temperature, which does not run one way
        order = pd.to_numeric(pd.Series(table.frame[single].unique(), dtype=object), "coerce")
        runs = order.is_monotonic_increasing or order.is_monotonic_decreasing or order.hasnans
        single = single if runs else None
    words = [name for name, dtype in table.frame.dtypes[20:500].items() if dtype.kind in "OM"]
    dated = [name for name in table.columns[:20] if holds_dates(table.frame[name])]
    if not dated and not single:
        dated = [name for name in words if holds_dates(table.frame[name])]
    if len(parts) > 1 and single not in dated and (single in (*parts, None) or len(parts) > 2):
        return _with_clock(table, parts) if len(parts) == 3 else parts
    within, year = table.find(names.WITHIN_YEAR), table.find(["year"])
    if within and single in (within, year, table.find(names.CLOCK)) and not dated:
        counts = as_text(table.frame[within][:20]).categories.str.fullmatch(r"\D*\d{1,3}").all()
        if counts and year:
            daily = names.WITHIN_YEAR[names.key(within)] == "-D"
            return _with_clock(table, [year, within]) if daily else [year, within]
        if counts and table.find(["month"]) and names.key(within) == "day":
            advice = f"add one, or give {option('time_column', 'row')} to count rows"
            raise table.lacks("year", advice, "time_column")
    if single in dated:
        return _with_clock(table, [single])
    if single and (
        not dated or (names.key(single) in names.STEP and not holds_clock(table.frame[single]))
    ):
        return [single]
    if len(dated) == 1:
        return _with_clock(table, dated)
    if dated:
        raise InputError(
            f"{table.name}: {listing(dated)} could each be the time; name one, as in "
            f"{option('time_column', _with_clock(table, dated[:1]))}",
            "time_column",
        )
    position = list(find_coordinates(table).values())
    if position and len(table.columns) > 2 and table.frame.duplicated(position).mean() < 0.5:
        return []
    if table.columns[0] in names.INDEX:
        return table.columns[:1]
    advice = (
        f"name it with {option('time_column', 'NAME')}, or, if each sensor's rows are its steps "
        f"in order, give {option('time_column', 'row')}"
    )
    raise table.lacks("time column", advice, "time_column")


def without_margins(table: Table, time: list[str], options: Options) -> Table:
    """Drop the rows without a time that hold units, a total, or the header once more."""
    when = table.frame[time[0]]
    is_text = isinstance(when.dtype, pd.CategoricalDtype)
    pattern = rf"\D*|#.*|{_FIELD_WIDTH}"
    wordy = np.array(when.cat.categories.str.fullmatch(pattern)) if is_text else np.zeros(0, bool)
    if is_text:
        wordy[-10:] |= [bool(names.REMARK.match(label)) for label in when.cat.categories[-10:]]
    if not when.hasnans and not wordy.any():
        return table
    timed = when.notna().groupby(table.file_of_row).any()
    if timed.any() and not timed.all():
        raise InputError(
            f"{table.files[timed.idxmin()]} has no times in a column {quoted(time[0])}, as "
            f"{table.files[timed.idxmax()]} has; name only files of readings, with like headers"
        )
    timeless = np.append(wordy, True)[when.array.codes] if is_text else when.isna().to_numpy()
    if timeless.sum() > 10 * len(table.files):  # not margins, but a column of something else
        return table
    kept = np.ones(len(when), bool)
    for row in np.flatnonzero(timeless).tolist():
        cells = [str(cell) for cell in table.frame.iloc[row].dropna()]
        cells = [cell for cell in cells if not re.fullmatch(_FIELD_WIDTH, cell)]
        if str(when.iloc[row]) == time[0]:
            kind = "a second header"
        elif sum(names.key(cell) in names.TOTAL for cell in cells) in (1, 2):
            kind = "a total"
        elif len(cells) == 1 and names.REMARK.match(cells[0]):
            kind = "a remark"
        elif str(table.frame.iloc[row, 0]).startswith("#") or not any(
            re.search(r"(?<![\w^-])-?\d", cell) for cell in cells
        ):
            kind = "only units or remarks"
            if row == 0 and cells:
                table = replace(table, units=table.frame.iloc[0].dropna().to_dict())
        else:
            continue
        kept[row] = False
        options.notes.append(f"{table.place(row)} is left out: it holds {kind}")
    return table.keep(kept) if kept.any() else table
