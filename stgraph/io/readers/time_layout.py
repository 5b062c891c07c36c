"""Where the times of the readings are: in which columns, or in the header."""

import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import names
from stgraph.io.readers.cells import number_share
from stgraph.io.readers.options import Options, listing, option, quoted
from stgraph.io.readers.table import Table, as_text

_DATE = re.compile(
    r"(1[89]|20)\d\d([-/]\d\d?\b|\.\d\d?\.\d)|\b\d\d?[-/.]\d\d?[-/.]\d\d"
    r"|\b\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_PERIOD = re.compile(
    rf"(?i)({'|'.join(names.MONTHS)})(r?uary|ch|il|e|y|ust|t|t?ember|ober)?\W(\d\d){{1,2}}"
    r"|\d{4}\W?[QW]\d\d?"
)


def holds_dates(column: pd.Series) -> bool:
    return column.dtype.kind == "M" or any(_DATE.search(str(cell)) for cell in column.iloc[:3])


def _times_in_header(table: Table) -> tuple[list[str], str]:
    """The columns that are named by a date, a year or a month, and what to call those names."""
    months = [name for name in table.columns if name[:3].lower() in names.MONTHS]
    if table.find(["year"]) and tuple(name[:3].lower() for name in months) == names.MONTHS:
        return months, "month"
    if table.find((*names.TIME, "value")):
        return [], ""
    dates = [name for name in table.columns if _DATE.match(name) or _PERIOD.fullmatch(name)]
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
    last_is_total = names.key(str(table.frame.iloc[-1, 0])) in names.TOTAL
    if totals:
        options.notes.append(f"columns of totals are left out: {listing(totals)}")
    if last_is_total and len(table.frame) > 1:
        options.notes.append(f"{table.place(-1)} is left out: it holds a total")
        table = table.keep(slice(-1))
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
    if _DATE.match(first := table.columns[0]):
        raise InputError(f"{table.name} has no header: its first row starts with {quoted(first)}")
    times, kind = _times_in_header(table)
    if len(times) > 1 and not options.time_column:
        return _unpivot(replace(table, frame=frame), times, kind, options)
    return table if frame is table.frame else replace(table, frame=frame)


def time_columns(table: Table, options: Options) -> list[str]:
    if options.time_column:
        if len(options.time_column) > len(names.DATE_PARTS):
            raise InputError("time_column takes at most year, month, day, hour, minute and second")
        return [table.column(name) for name in options.time_column]
    if stamp := table.find(names.STAMP):
        return [stamp]
    for date_key, clock_key in names.DATE_AND_CLOCK:
        date, clock = table.find([date_key]), table.find([clock_key])
        if date and clock:
            if holds_dates(table.frame[clock]):
                return [clock]
            if not re.search(r"(?!00:00)\d\d:\d\d", str(table.frame[date].iloc[:3].tolist())):
                return [date, clock]
    single = table.find(names.TIME)
    parts = [table.find([part]) for part in names.DATE_PARTS] + [None]
    if parts.index(None) > 1 and single in parts and not holds_dates(table.frame[single]):
        return [part for part in parts[: parts.index(None)] if part]
    dated = [name for name in table.columns[:20] if holds_dates(table.frame[name])]
    within = table.find(names.WITHIN_YEAR)
    if within and single in (within, parts[0]) and not dated:
        counts = as_text(table.frame[within][:20]).categories.str.fullmatch(r"\D*\d{1,3}").all()
        if counts and parts[0]:
            return [parts[0], within]
        if counts and parts[1] and within == parts[2]:
            raise table.lacks("year", f"add one, or give {option('time_column', within)}")
    if single and (single in dated or len(dated) != 1 or names.key(single) in ("time", "step")):
        return [single]
    if len(dated) == 1:
        return dated
    if not dated and table.columns[0] in names.INDEX:
        return table.columns[:1]
    advice = f"name it with {option('time_column')}, or give 'row' to count rows"
    raise table.lacks("time column", advice)


def without_margins(table: Table, time: list[str], options: Options) -> Table:
    """Drop the rows without a time that hold units, a total, or the header once more."""
    when = table.frame[time[0]]
    is_text = isinstance(when.dtype, pd.CategoricalDtype)
    wordy = ~when.cat.categories.str.contains(r"\d") if is_text else np.zeros(0, bool)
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
        if str(when.iloc[row]) == time[0]:
            kind = "a second header"
        elif any(names.key(cell) in names.TOTAL for cell in cells):
            kind = "a total"
        elif not any(re.search(r"(?<![\w^-])-?\d", cell) for cell in cells):
            kind = "only units or remarks"
            if row == 0:
                table = replace(table, units=table.frame.iloc[0].dropna().to_dict())
        else:
            continue
        kept[row] = False
        options.notes.append(f"{table.place(row)} is left out: it holds {kind}")
    return table.keep(kept) if kept.any() else table
