"""From times as a user types them to rows."""

import re
from typing import Any

import pandas as pd

from stgraph.errors import InputError, bad_option, option


def _local(stamp: pd.Timestamp, times: pd.Index) -> pd.Timestamp:
    if stamp.tz is not None:
        return stamp
    return stamp.tz_localize(times.tz, ambiguous=True, nonexistent="shift_forward")


def _span(times: pd.Index, time: Any, name: str, whole_days: bool = False) -> tuple[Any, Any]:
    """The start and end of `time`. They differ only for a date alone, with `whole_days`."""
    dated = isinstance(times, pd.DatetimeIndex)
    try:
        if not dated:
            start = end = int(time)
        elif isinstance(time, str) and not re.match(r"\s*\d{4}", time):
            raise ValueError("01/02/2023 has two readings, so the year comes first")
        else:
            start = end = pd.Timestamp(time)
            if whole_days and isinstance(time, str) and re.fullmatch(r"[\d/.-]{4,10}", time):
                end = pd.Period(time).end_time.floor("us")
            start, end = _local(start, times), _local(end, times)
        if times[0] <= end and start <= times[-1]:
            return start, end
    except (TypeError, ValueError):
        pass
    span = f"from {times[0]} to {times[-1]}{', year first' * dated}"
    raise bad_option(name, f"must be a time {span}, not {time!r}")


def row_at(times: pd.Index, time: Any, name: str) -> int:
    """The last row at or before `time`, which the option `name` gave. Zoneless times are local."""
    return int(times.searchsorted(_span(times, time, name)[0], side="right")) - 1


def rows_between(
    times: pd.Index, first: Any = None, last: Any = None, names: tuple[str, str] = ("first", "last")
) -> slice:
    """The rows from `first` to `last`, both included; a date alone stands for its whole day.

    None stands for that end of `times`.
    """
    start, stop = 0, len(times)
    if first is not None:
        start = int((times < _span(times, first, names[0], whole_days=True)[0]).sum())
    if last is not None:
        stop = int((times <= _span(times, last, names[1], whole_days=True)[1]).sum())
    if start >= stop:
        raise InputError(
            f"there is no step from {option(names[0], first)} to {option(names[1], last)}", names[0]
        )
    return slice(start, stop)
