"""Exponential averages, and effects of seasons and inputs that series share as far as they agree.

Arrays are float32 `[T, N]`. A missing reading has the weight 0 and any finite value.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from stgraph.data.profile import Cycle, slot_sums

_ENDS_PER_PRODUCT = 64
_TINY = 1e-12
_LEAST_RIDGE = 0.05  # a feature that hardly varied must not get a huge slope
_OWN_EVIDENCE = 60.0  # readings' worth of belief that an input acts on a series as on the others


def decayed_sums(
    values: np.ndarray,
    ends: np.ndarray,
    timescales: Sequence[float],
    reach: int,
    *,
    aged: bool = False,
) -> np.ndarray:
    """`[timescale, end, N]`: sums over the `reach` rows up to each of the ascending `ends`.

    Each row back counts for `1 - 1 / timescale` of the one after it and, if `aged`, is multiplied
    by how far back it lies.
    """
    decay, back = 1 - 1 / np.array(timescales)[:, None], np.arange(reach)
    kernels = np.pad(decay**back * back**aged, ((0, 0), (1, 1))).astype(np.float32)
    kernels[kernels < _TINY] = 0  # denormal numbers are slow
    sums = np.empty((len(timescales), len(ends), values.shape[1]), np.float32)
    start = 0
    while start < len(ends):
        stop = min(start + _ENDS_PER_PRODUCT, np.searchsorted(ends, ends[start] + reach, "right"))
        rows = slice(max(ends[start] + 1 - reach, 0), ends[stop - 1] + 1)
        age = ends[start:stop, None] - np.arange(rows.start, rows.stop)
        sums[:, start:stop] = kernels.take(age + 1, axis=1, mode="clip") @ values[rows]
        start = stop
    return sums


def centred_mean(values: np.ndarray, weight: np.ndarray, width: int) -> np.ndarray:
    """The weighted mean over `width` rows about each row; at the ends, over the nearest such."""
    width = min(width, len(values))
    total, count = (ndimage.uniform_filter1d(x, width, 0) for x in (values * weight, weight))
    rows = np.arange(len(values)).clip(width // 2, len(values) - (width + 1) // 2)
    return (total / np.maximum(count, 1e-6))[rows]


def _own_effect(cycle: Cycle, residual: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`[slot, N]` means, each shrunk by the share of their variance that is noise."""
    total, count = slot_sums(cycle, residual * weight, weight)
    mean, seen = total / np.maximum(count, _TINY), count > 1e-6
    # A blurred slot draws on several, so it is less noisy than its count says.
    pooling = max(1.0, 2 * np.sqrt(np.pi) * cycle.blur)
    left = residual - mean[cycle.slot[: len(residual)]]
    freedom = np.count_nonzero(weight, 0) - seen.sum(0) / pooling
    variance = (weight * np.square(left)).sum(0) / np.maximum(freedom, 1)
    noise = variance / np.maximum(count * pooling, _TINY)
    signal = (count * (np.square(mean) - noise)).sum(0) / np.maximum(count.sum(0), _TINY)
    # Few slots show some pattern by chance, so a standard error of it is taken off.
    slots = np.maximum(seen.sum(0) / pooling, 1)
    doubt = variance * np.sqrt(2 * slots) / np.maximum(count.sum(0), _TINY)
    usual = np.median(signal) - np.median(doubt) / np.sqrt(len(signal))
    signal = ((signal - doubt).clip(0) + max(usual, 0)) / 2
    return mean * signal / (signal + noise + _TINY) * (freedom >= 1)


def seasonal_effect(cycle: Cycle, residual: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`[slot, N]`: what all series do at each slot, and what each clearly does besides."""
    variance = (weight * np.square(residual)).sum(0) / np.maximum(np.count_nonzero(weight, 0), 1)
    share = weight / (variance + np.median(variance) + _TINY)
    share /= max(share.mean(), _TINY)
    together = share.sum(1, keepdims=True)
    mean = (share * residual).sum(1, keepdims=True) / np.maximum(together, _TINY)
    shared = _own_effect(cycle, mean, together)
    left = residual - shared[cycle.slot[: len(residual)]]
    return (shared + _own_effect(cycle, left, weight)).astype(np.float32)


def input_effects(inputs: np.ndarray, residual: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`[N, K]`: each series' slopes on `inputs [T, N, K]`, drawn towards those of all series."""
    weight = weight / np.maximum(weight.sum(0) / np.maximum(np.count_nonzero(weight, 0), 1), _TINY)
    weighted = (inputs * weight[..., None]).transpose(1, 2, 0)
    gram = (weighted @ inputs.swapaxes(0, 1)).astype(np.float64)
    moment = weighted @ residual.T[..., None]
    unit = np.diag(gram.sum(0).diagonal() / max(weight.sum(), 1) + 1e-9)
    shared = np.linalg.solve(gram.sum(0) + unit * len(unit), moment.sum(0))
    own = np.linalg.solve(gram + _OWN_EVIDENCE * unit, moment - gram @ shared)
    return (shared + own)[..., 0].astype(np.float32)


def _reweighted(
    solve: Callable[[np.ndarray], np.ndarray],
    features: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    rounds: int,
) -> np.ndarray:
    """The first round is least squares, and each further one comes nearer to absolute errors."""
    slopes = solve(weight)
    for _ in range(rounds - 1):
        error = np.abs(target - features @ slopes)
        slopes = solve(weight / (error + 0.3 * error.mean() + _TINY))
    return slopes


def robust_slopes(
    features: np.ndarray, target: np.ndarray, weight: np.ndarray, penalty: float, rounds: int = 4
) -> np.ndarray:
    """Slopes for `features [row, K]` of like size, each shrunk by `penalty` rows' worth."""
    if not len(target):
        return np.zeros(features.shape[1])
    features = features.astype(np.float64)

    def solve(share: np.ndarray) -> np.ndarray:
        weighted = features.T * share
        gram = weighted @ features
        size = gram.diagonal() + _LEAST_RIDGE * max(gram.diagonal().mean(), share @ target**2)
        return np.linalg.solve(
            gram + np.diag(penalty * size / len(target) + _TINY), weighted @ target
        )

    return _reweighted(solve, features, target, weight, rounds)


def robust_mixture(
    guesses: np.ndarray, target: np.ndarray, weight: np.ndarray, rounds: int = 4
) -> np.ndarray:
    """Shares of `guesses [row, K]`, none negative, that sum to 1."""
    from scipy import optimize  # slow to import, and a saved model does not need it

    errors, count = (guesses - target[:, None]).astype(np.float64), guesses.shape[1]

    def solve(share: np.ndarray) -> np.ndarray:
        gram = (errors.T * share) @ errors
        root = np.linalg.cholesky(gram / (gram.trace() + _TINY) + 1e-9 * np.eye(count)).T
        shares = optimize.nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
        return shares / shares.sum()

    return _reweighted(solve, guesses, target, weight, rounds)
