"""Public holidays as inputs that are always known."""

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from stgraph.data.timeline import DAY, step_length
from stgraph.errors import bad_option

HOLIDAY_INPUTS = ("holiday", "before holiday", "after holiday")


def holiday_dates(code: str, years: range) -> pd.DatetimeIndex:
    """Of a country such as "DE", or a part of one such as "DE-BY"."""
    import holidays  # slow to import, and few jobs need it

    country, _, part = str(code).upper().partition("-")
    try:
        found = holidays.country_holidays(country, subdiv=part or None, years=years)
    except NotImplementedError:
        problem = f"must be a country such as 'DE', or a part of one such as 'DE-BY'; not {code!r}"
        raise bad_option("holidays", problem) from None
    return pd.DatetimeIndex(sorted(found))


def holiday_inputs(code: str, times: pd.Index, freq: str | int) -> dict[str, np.ndarray]:
    """The holidays in each step, in the next and in the last; for steps within a day, by day."""
    if not isinstance(freq, str):
        raise bad_option("holidays", "needs readings with dates, and these have numbered steps")
    dates = holiday_dates(code, range(times[0].year - 1, times[-1].year + 3))
    days, step = times.tz_localize(None).normalize(), step_length(freq)
    offset = DAY if freq == "B" or (step is not None and step <= DAY) else to_offset(freq)
    # A stamp at a period's end, or on a Sunday, names the days up to it.
    closes = offset is not DAY and (type(offset).__name__.endswith("End") or freq.endswith("SUN"))
    edges = [days + shift * offset for shift in range(-1 - closes, 3 - closes)]
    before = [dates.searchsorted(edge, side="right" if closes else "left") for edge in edges]
    last, now, following = np.diff(before, axis=0).astype(np.float64)
    return dict(zip(HOLIDAY_INPUTS, (now, following, last), strict=True))
