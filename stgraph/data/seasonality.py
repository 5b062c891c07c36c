"""Find the period with which series repeat."""

import numpy as np

from stgraph.data.profile import find_period
from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import seasonal_periods

_MOST_SERIES = 256


def infer_period(data: SensorData) -> int:
    """The period in steps, or 1 where there is none.

    The calendar's periods and the autocorrelation's highest peak compete, and the one whose
    repeats differ least wins. The peak needs a clear lead, since it is the best of many lags.
    """
    columns = np.argsort(data.ids)[:: -(-len(data.ids) // _MOST_SERIES)]
    values = data.values[:, columns, 0]
    z = Scaler.fit(values, axis=0).transform(values)
    periods = [period for period in seasonal_periods(data.freq) if 1.5 * period <= len(z)]
    errors = {period: _repeat_error(z, period) for period in periods}
    peak = find_period(values)
    if peak > 1 and peak not in errors:
        errors[peak] = 1.25 * _repeat_error(z, peak)
    return min(errors, key=errors.__getitem__, default=1)


def _repeat_error(z: np.ndarray, period: int) -> float:
    change = np.abs(z[period:] - z[:-period])
    return np.inf if np.isnan(change).all() else float(np.nanmean(change))
