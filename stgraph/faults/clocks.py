"""Sensors whose readings follow the others' at another time."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from stgraph.faults.estimate import PREDICTABLE, Estimates, centred, correlation
from stgraph.faults.ranges import FEWEST

MOST_SUSPECTS = 1000  # sensors that are examined one by one
_SUSPECT = 1.5  # times the median sensor's shortfall from a correlation of 1
_BETTER = 2.0  # the factor by which a shift must shrink that shortfall
_UNIQUE = 1.4  # the same, against the next best shift
_LONG_LAG = 12  # steps; a shorter lag that leaves much correlation may be travel time
_CHANGES = 1000  # changes are taken over this part of the record, or over one step


def shifted(x: np.ndarray, lag: int) -> np.ndarray:
    """`x` as a clock that is `lag` steps ahead would record it."""
    result = np.roll(x, lag)
    result[slice(lag) if lag >= 0 else slice(lag, None)] = np.nan
    return result


def best_lag(x: np.ndarray, expected: np.ndarray, start: int, stop: int) -> int:
    """The shift of `expected`, up to a quarter of the record, that is nearest `x[start:stop]`."""
    reach = len(x) // 4
    own = np.clip(x[start:stop], -4, 4)
    other = np.pad(np.clip(expected, -4, 4), reach, constant_values=np.nan)[
        start : stop + 2 * reach
    ]
    size = next_fast_len(len(other), real=True)

    def powers(series: np.ndarray) -> np.ndarray:
        known = np.nan_to_num(series).astype(float)
        return rfft([~np.isnan(series), known, known**2], size)

    a, b = powers(own).conj(), powers(other)
    sums = irfft([a[0] * b[0], a[2] * b[0] - 2 * a[1] * b[1] + a[0] * b[2]], size)
    count, squares = sums[:, : 2 * reach + 1]
    error = np.where(count > 0.6 * count.max(), squares / np.maximum(count, 1), np.inf)
    return reach - int(error.argmin())


def _is_shifted(x: np.ndarray) -> bool:
    """Whether the changes of the first row of `x` `[1 + K, T]` match the others' at one lag."""
    length = x.shape[1]
    step, reach = length // _CHANGES + 1, length // 4
    size, lags = next_fast_len(length + reach, real=True), np.arange(-reach, reach + 1)
    changes = np.clip(x[:, step:] - x[:, :-step], -4, 4)
    seen = ~np.isnan(changes)
    if np.count_nonzero(seen[0]) < 2 * FEWEST:
        return False
    changes, _, deviation = centred(changes, seen)
    changes /= np.maximum(deviation, 1e-6)
    spectra = rfft(changes, size)
    products = irfft(spectra[0] * spectra[1:].conj(), size)[:, lags]
    # The second best, so that a sensor is not blamed for the clock of one other.
    fit = np.sort(products, axis=0)[-2] / (length - np.abs(lags))
    hill = np.cumsum(fit < 0.7 * fit.max())
    lag, rival = lags[fit.argmax()], lags[np.where(hill == hill[fit.argmax()], 0, fit).argmax()]
    changes[~seen] = np.nan
    before, after, elsewhere = (
        np.sort(correlation(shifted(changes[0], -by), changes[1:]))[-2] for by in (0, lag, rival)
    )
    return bool(
        after >= PREDICTABLE
        and (before < PREDICTABLE or abs(lag) >= _LONG_LAG)
        and 1 - before > _BETTER * (1 - after)
        # A cycle that merely has its own phase matches as well one period later.
        and 1 - elsewhere > _UNIQUE * (1 - after)
    )


def always_shifted(found: Estimates, nearest: np.ndarray) -> Iterator[int]:
    """The columns that are shifted throughout, so that no span of theirs stands out.

    Such a sensor's references may be accidents, so the `nearest` `[N, K]` are tried as well.
    """
    shortfall = 1 - found.correlation
    usual, worst = np.median(shortfall), np.argsort(-shortfall)[:MOST_SUSPECTS]
    if usual > 1 - PREDICTABLE:
        return
    for column in worst[shortfall[worst] > _SUSPECT * usual]:
        others = np.union1d(found.references[column], nearest[column])
        if _is_shifted(found.readings[np.r_[column, others]]):
            yield column
