"""From `per=` and `by=` to the rows and columns that are taken together."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset
from scipy import sparse

from stgraph.data.timeline import DAY, on_wall_clock, step_length
from stgraph.errors import bad_option

ALL = "all"
_LEEWAY = 1.5  # a weekday lasts 1.4 days on average, and fits in a day
_FROM_START = {
    offsets.MonthEnd: lambda end: offsets.MonthBegin(end.n),
    offsets.QuarterEnd: lambda end: offsets.QuarterBegin(
        end.n, startingMonth=end.startingMonth % 12 + 1
    ),
    offsets.YearEnd: lambda end: offsets.YearBegin(end.n, month=end.month % 12 + 1),
    offsets.Week: lambda end: offsets.Week(end.n, weekday=(end.weekday + 1) % 7),
}
_WORDS = {"hour": "h", "day": "D", "week": "W", "month": "MS", "quarter": "QS", "year": "YS"}
_WORDS |= {"h": "h", "d": "D", "w": "W", "m": "MS", "q": "QS", "y": "YS", "ys": "YS", "qs": "QS"}


class Periods(NamedTuple):
    """Each period's name, its first row, and whether the rows cover only a part of it."""

    names: pd.Index
    starts: np.ndarray
    partial: np.ndarray


def parse_period(per: str | int) -> offsets.BaseOffset | int | None:
    """A calendar period anchored at its start, a number of steps, or None for all of them."""
    if isinstance(per, Integral) or str(per).isdecimal():
        if int(per) > 0:
            return int(per)
    elif str(per).lower() == ALL:
        return None
    else:
        try:
            offset = to_offset(_WORDS.get(str(per).lower(), per))
        except (TypeError, ValueError):
            offset = None
        if offset is not None and offset.n > 0:
            return _FROM_START.get(type(offset), lambda same: same)(offset)
    problem = f"must be a period such as D, W, MS or YS, a number of steps, or all; not {per!r}"
    raise bad_option("per", problem)


def _usual_length(offset: offsets.BaseOffset) -> pd.Timedelta:
    start = pd.Timestamp("2001-01-01") + offset
    return (start + 5 * offset - start) / 5


def periods(times: pd.Index, freq: str | int, per: str | int | None) -> Periods:
    period = 1 if per is None else parse_period(per) or len(times)
    if isinstance(period, int):
        starts = np.arange(0, len(times), period)
        return Periods(times[starts], starts, starts + period > len(times))
    if not isinstance(freq, str):
        raise bad_option("per", f"must be all or a number, as these steps have no dates: {per!r}")
    step, length = to_offset(freq), step_length(period.freqstr)
    if _usual_length(step) > _LEEWAY * _usual_length(period):
        raise bad_option("per", f"must be no shorter than the steps of {freq}; not {per!r}")
    within_days = length is not None and length < DAY
    clock = times if within_days else times.tz_localize(None)
    # One step more on each side shows whether the first and the last period go on.
    wider = clock.insert(0, clock[0] - step).append(clock[-1:] + step)
    first = period.rollback(clock[0].normalize())
    edges = pd.date_range(first, wider.max(), freq=length or period, unit=times.unit)
    number = edges.searchsorted(wider, side="right") - 1
    own, starts = np.unique(number[1:-1], return_index=True)
    names = edges[own] if within_days else on_wall_clock(edges[own], times.tz)
    return Periods(names.rename(times.name), starts, np.isin(own, number[[0, -1]]))


def groups(ids: pd.Index, table: pd.DataFrame | None, by: str) -> tuple[pd.Index, sparse.csr_array]:
    """The groups' names, and `[group, N]` with 1 at their members. Some ids may be in none."""
    have = [] if table is None else [str(name) for name in table.columns]
    name = by if by in have else next((x for x in have if x.casefold() == by.casefold()), None)
    if table is not None and name is not None:
        codes, names = table[name].reindex(ids).factorize(sort=True)
    elif by.lower() == ALL:
        codes, names, name = np.zeros(len(ids), np.intp), [ALL], "sensor"
    else:
        others = f"one of {', '.join(have)}, or all" if have else "all, as there is no table of ids"
        raise bad_option("by", f"must be {others}; not {by!r}")
    columns = np.flatnonzero(codes >= 0)
    if not len(columns):
        raise bad_option("by", f"names {name!r}, which is empty for all of these ids")
    shape = (len(names), len(ids))
    members = sparse.csr_array((np.ones(len(columns)), (codes[columns], columns)), shape)
    return pd.Index(names, name=name), members
