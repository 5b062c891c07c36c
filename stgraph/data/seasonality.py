"""Find the period with which series repeat."""

import numpy as np

from stgraph.data.scaling import Scaler
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import seasonal_periods

_MOST_SERIES = 256
_LEAST_RISE = 0.2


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
    peak = _autocorrelation_peak(z)
    if peak > 1 and peak not in errors:
        errors[peak] = 1.25 * _repeat_error(z, peak)
    return min(errors, key=errors.__getitem__, default=1)


def _repeat_error(z: np.ndarray, period: int) -> float:
    change = np.abs(z[period:] - z[:-period])
    return np.inf if np.isnan(change).all() else float(np.nanmean(change))


def _autocorrelation_peak(z: np.ndarray) -> int:
    """The lag at which the pooled autocorrelation has risen most from its low, or 1."""
    power = np.square(np.abs(np.fft.rfft(np.nan_to_num(z), 2 * len(z), axis=0))).sum(1)
    covariance = np.fft.irfft(power)[: len(z) // 2 + 1]
    rise = covariance - np.minimum.accumulate(covariance)
    return int(rise.argmax()) if rise.max() > _LEAST_RISE * covariance[0] else 1
