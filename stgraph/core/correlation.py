"""How errors go together, along time and between sensors, and what that makes of their sums."""

from dataclasses import dataclass

import numpy as np

from stgraph.core.records import record

# Correlation along time is a mixture of exponential decays, from none at all to none that ends.
_TIMESCALES = np.array([0, 1.5, 6, 24, 96, 384, np.inf])
_WILD = 6.0  # standard deviations


def _decays() -> np.ndarray:
    return np.append(0.0, np.exp(-1 / _TIMESCALES[1:]))


@record("correlation")
@dataclass(frozen=True)
class Correlation:
    """The share of each timescale in the correlation of errors, at one sensor and at two."""

    own: np.ndarray
    between: np.ndarray

    @classmethod
    def complete(cls) -> "Correlation":
        """The cautious choice where nothing is known: errors never cancel."""
        lasting = np.eye(len(_TIMESCALES))[-1]
        return cls(lasting, lasting)

    @classmethod
    def fit(
        cls,
        error: np.ndarray,
        deviation: np.ndarray,
        case: np.ndarray,
        step: np.ndarray,
        sensor: np.ndarray,
    ) -> "Correlation":
        """From errors and their expected `deviation`, not centred: a bias does not cancel."""
        error = (error / deviation).clip(-_WILD, _WILD)
        if not error.any():
            return cls.complete()
        error /= np.sqrt(np.square(error).mean())
        case = np.unique(case, return_inverse=True)[1]
        step = step - step.min()
        series = case * (int(sensor.max()) + 1) + sensor
        lags, products, pairs, _ = _lagged(series, step, error, *np.ones((2, len(error))))
        own = _mixture(lags, products / pairs, pairs)
        own /= own.sum()

        span = int(step.max()) + 1
        moments, member = np.unique(case * span + step, return_inverse=True)
        # Large series make most of a total, and having less noise they go together the most.
        counts = np.bincount(member).astype(float)
        weight = deviation / np.sqrt(np.bincount(member, np.square(deviation)) / counts)[member]
        totals, sizes = np.bincount(member, weight * error), np.bincount(member, weight)
        lags, products, pairs, same = _lagged(
            moments // span, moments % span, totals, sizes, counts
        )
        products -= same * np.square(weight * error).mean() * (_decays() ** lags[:, None] @ own)
        pairs -= same
        if pairs[0] < 1:
            return cls(own, own)
        seen = pairs >= 1
        between = _mixture(lags[seen], products[seen] / pairs[seen], pairs[seen])
        return cls(own, between / max(between.sum(), 1.0))

    def variance(
        self, deviation: np.ndarray, starts: np.ndarray, members: np.ndarray, together: float | None
    ) -> np.ndarray:
        """`[period]`: of the sum of errors with `deviation [T, N]` over the columns `members`.

        Periods begin at the rows `starts`. `together` is the correlation between these members,
        where a job knows it better than the few pairs that were held out together.
        """
        between, seen = self.between, self.between.sum()
        if together is not None and together < seen:
            between = between * together / seen
        elif together is not None:
            between = between + (together - seen) * self.own
        each = deviation[:, members]
        own = over_time(each, starts, self.own - between).sum(1)
        return own + over_time(each.sum(1, keepdims=True), starts, between)[:, 0]


def over_time(deviation: np.ndarray, starts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`[period, N]`: the variance of each column's sum, with these shares of the timescales."""
    decays, shares = _decays()[shares != 0, None], shares[shares != 0]
    lengths = np.diff(starts, append=len(deviation))
    variance = np.zeros((len(starts), deviation.shape[1]))
    earlier = np.zeros((len(starts), len(shares), deviation.shape[1]))
    for step in range(int(lengths.max())):
        now = deviation[np.minimum(starts + step, len(deviation) - 1)] * (step < lengths)[:, None]
        variance += now * (shares.sum() * now + 2 * shares @ earlier)
        earlier = (earlier + now[:, None]) * decays
    return variance


def _lagged(
    series: np.ndarray, step: np.ndarray, value: np.ndarray, size: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Rows over bins of lag within a series: the lag, and sums of the products of `value`, of the
    products of `size` and of the lesser `count`."""
    order = np.lexsort((step, series))
    series, step, value, size, count = (x[order] for x in (series, step, value, size, count))
    sums = np.zeros((5, 128))
    for offset in np.unique(np.append(0, 1.6 ** np.arange(24)).astype(int)):
        first = np.flatnonzero(series[offset:] == series[: max(len(series) - offset, 0)])
        if not len(first):
            break
        second = first + offset
        lag = step[second] - step[first]
        slot = (2 * np.log2(1 + lag)).round().astype(np.intp)
        products = (x[first] * x[second] for x in (value, size))
        terms = (None, lag, *products, np.minimum(count[first], count[second]))
        sums += [np.bincount(slot, term, sums.shape[1]) for term in terms]
    sums = sums[:, sums[0] > 0]
    sums[1] /= sums[0]
    return sums[1:]


def _mixture(lags: np.ndarray, correlation: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The shares of the timescales. What lasts beyond the longest lag seen is taken to stay."""
    from scipy import optimize  # slow to import, and a saved model does not need it

    usable = (lags.max() / 2 >= _TIMESCALES) | np.isinf(_TIMESCALES)
    usable[0] = lags.max() > 0
    weight = (pairs / pairs.max()) ** 0.25
    shares = np.zeros(len(_TIMESCALES))
    basis = _decays()[usable] ** lags[:, None]
    shares[usable] = optimize.nnls(basis * weight[:, None], correlation * weight)[0]
    return shares
