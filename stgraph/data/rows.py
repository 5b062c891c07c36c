"""From times as a user types them to rows."""

import re
from typing import Any

import pandas as pd

from stgraph.errors import InputError


def _parse(times: pd.Index, time: Any, name: str) -> Any:
    try:
        if not isinstance(times, pd.DatetimeIndex):
            stamp = int(time)
        elif isinstance(time, str) and not re.match(r"\s*\d{4}", time):
            raise ValueError("01/02/2023 has two readings, so the year comes first")
        else:
            stamp = pd.Timestamp(time)
            if stamp.tz is None:
                stamp = stamp.tz_localize(times.tz, ambiguous=True, nonexistent="shift_forward")
        if times[0] <= stamp <= times[-1]:
            return stamp
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a time from {times[0]} to {times[-1]}, not {time!r}")


def row_at(times: pd.Index, time: Any, name: str) -> int:
    """The last row at or before `time`, which the option `name` gave. Zoneless times are local."""
    return int(times.searchsorted(_parse(times, time, name), side="right")) - 1


def rows_between(times: pd.Index, first: Any = None, last: Any = None) -> slice:
    """The rows from `first` to `last`, both included. None stands for that end of `times`."""
    start = 0 if first is None else int(times.searchsorted(_parse(times, first, "first")))
    stop = len(times) if last is None else row_at(times, last, "last") + 1
    if start >= stop:
        raise InputError(f"there is no step from first={first!r} to last={last!r}")
    return slice(start, stop)
