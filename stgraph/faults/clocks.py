"""Sensors whose readings follow the others' at another time."""

from collections.abc import Container, Iterator

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from stgraph.faults.estimate import PREDICTABLE
from stgraph.faults.ranges import FEWEST, MOST_SUSPECTS, SHORTEST, best_span
from stgraph.faults.surprises import Surprises, cosine
from stgraph.faults.table import Fault

_TRAVEL = 2  # steps; a lag up to this may be travel time, or another hour of reading
_BETTER = 0.8  # a correlation below this share of another is clearly worse

_LOST = 0.7  # of its usual slope on the references, below which a sensor has lost them
_LEAST_LOST = 2.5  # evidence
_LEAST_VARIANCE = 0.05
_TRIED_LAGS = 3
_THROUGHOUT = 0.9  # of the record
_EXACT = 0.85  # correlation

_SUSPECTS = 0.15  # of the sensors are tried for a shift throughout
_SMALL_RECORD = 200_000  # cells
_LEAST_EVIDENCE = 20
_LEAST_SHARE = 0.35  # of the median sensor's correlation
_WITNESSES = 4


def shifted(x: np.ndarray, lag: int) -> np.ndarray:
    """`x` as a clock that is `lag` steps ahead would record it."""
    gap = np.full(abs(lag), np.nan, x.dtype)
    return np.concatenate([gap, x[: len(x) - lag]] if lag >= 0 else [x[-lag:], gap])


def best_lags(x: np.ndarray, expected: np.ndarray, start: int, stop: int, most: int) -> list[int]:
    """The shifts of `expected`, up to a quarter of the record, that are nearest `x[start:stop]`."""
    reach, own = len(x) // 4, x[start:stop]
    size = next_fast_len(len(own) + 2 * reach, real=True)
    pair = np.full((2, size), np.nan, np.float32)
    other = expected[max(start - reach, 0) : stop + reach]
    pair[0, : len(own)], pair[1, max(reach - start, 0) :][: len(other)] = own, other
    seen = ~np.isnan(pair)
    known = np.where(seen, pair.clip(-4, 4), 0)
    a, b = rfft(np.stack([seen, known, known**2], 1))
    a = a.conj()
    sums = irfft([a[0] * b[0], a[2] * b[0] - 2 * a[1] * b[1] + a[0] * b[2]], size)
    count, squares = sums[:, : 2 * reach + 1]
    error = np.where(count > 0.6 * count.max(), squares / np.maximum(count, 1), np.inf)
    return (reach - np.argpartition(error, most)[:most]).tolist()


def shifted_spans(found: Surprises, but: Container[int]) -> Iterator[Fault]:
    """The spans in which a sensor's surprises come before or after its references'."""
    lost = []
    for column in np.flatnonzero(found.correlation > 0).tolist():
        usual, theirs = found.correlation[column], found.theirs[column] * found.seen[column]
        total, span = best_span((_LOST * usual * theirs - found.own[column]) * theirs)
        evidence = total * 2 * (1 - _LOST) * usual / max(1 - usual**2, _LEAST_VARIANCE)
        if evidence > _LEAST_LOST and column not in but:
            lost.append((evidence, column, span))
    most = min(len(found.own) // 4 + 8, MOST_SUSPECTS)
    for _, column, span in sorted(lost, reverse=True)[:most]:
        if fault := _shifted_span(found, column, span):
            yield fault


def _shifted_span(found: Surprises, column: int, window: slice) -> Fault | None:
    """The shift, if any, that accounts for the loss of the references in `window`."""
    own, theirs = np.where(found.seen[column], found.own[column], np.nan), found.theirs[column]
    sound = found.seen[column].copy()
    sound[window] = False
    if np.count_nonzero(sound) < FEWEST:
        return None
    x, y = own[sound], theirs[sound]
    expected = theirs * max(x @ y / max(y @ y, 1e-9), found.correlation[column])
    # Errors are larger while something happens, and those are the steps that tell.
    variance = np.average((x - expected[sound]) ** 2, weights=np.abs(y) + 1e-9)

    def loss(expected: np.ndarray) -> np.ndarray:
        """Minus the log density of Student's t with five degrees of freedom."""
        return 3 * np.log1p((own - expected) ** 2 / (4 * max(variance, _LEAST_VARIANCE)))

    now, options = loss(expected), []
    for lag in best_lags(own, expected, window.start, window.stop, _TRIED_LAGS):
        evidence, span = best_span(now - loss(shifted(expected, lag)))
        # There are many more long lags to match by chance.
        options.append((evidence - 2 * np.log(max(abs(lag), 1)), lag, span))
    evidence, lag, span = max(options)
    moved = shifted(expected, lag)
    known = span.start + np.flatnonzero(~np.isnan(own[span] + moved[span]))
    if len(known) < abs(lag) or np.count_nonzero(found.active[column, known]) < SHORTEST:
        return None
    if len(known) > _THROUGHOUT * np.count_nonzero(found.seen[column]):
        return None  # it may be the phase of a cycle, which `always_shifted` tells apart

    # The shift must also beat a sensor that has merely lost its references for a while.
    gained = min(loss(share * expected)[known].sum() for share in (0, 0.5))
    gained -= loss(moved)[known].sum()
    before, after = cosine(own[known], expected[known]), cosine(own[known], moved[known])
    # Surprises that follow each other, as those of a smooth cycle do, count for less.
    memory = min(cosine(found.own[column, 1:], found.own[column, :-1]) ** 2, 0.9)
    # A long record has many places for a short span to match by chance.
    chance = 2 * np.log(max(len(known), len(own) / 10)) * (1 + memory) / (1 - memory)
    if abs(lag) <= _TRAVEL:
        enough = after > _EXACT and before < 0.3 * after and gained > 5 * chance
    else:
        # Skewed surprises can fool the loss, so the correlations must differ clearly too.
        differ = np.diff(np.arctanh(0.99 * np.array([before, after])))[0] ** 2 * len(known) / 2
        enough = before < _BETTER * after and min(differ, evidence / 1.7, gained / 1.2) > chance
    return Fault(column, span.start, span.stop, "clock") if enough else None


def always_shifted(found: Surprises, nearest: np.ndarray) -> Iterator[int]:
    """The columns that are shifted throughout, so that no span of theirs stands out.

    Such a sensor's references may be accidents, so the `nearest` `[N, K]` are tried as well, or
    all sensors if the record is small.
    """
    sensors, length = found.own.shape
    usual, reach = np.median(found.correlation), length // 4
    size, lags = next_fast_len(length + reach, real=True), np.arange(-reach, reach + 1)
    spectra = rfft(found.own, size) if found.own.size <= _SMALL_RECORD else None
    most = min(int(_SUSPECTS * sensors) + 2, MOST_SUSPECTS)
    for column in np.argsort(found.correlation)[:most].tolist():
        if found.active[column].sum() < 2 * FEWEST or 1 - found.correlation[column] < 1.1 * (
            1 - usual
        ):
            continue
        if spectra is None:
            others = np.union1d(found.references[column], nearest[column])
            theirs = rfft(found.own[others], size)
        else:
            others = np.delete(np.arange(sensors), column)
            theirs = spectra[others]
        products = irfft(rfft(found.own[column], size) * theirs.conj(), size)[:, lags]
        if _is_shifted(found, column, others, products, _LEAST_SHARE * usual):
            yield column


def _is_shifted(
    found: Surprises, column: int, others: np.ndarray, products: np.ndarray, least: float
) -> bool:
    """Whether a sensor matches `others` at one lag alone, by their `products` `[K, lags]`."""
    lags = np.arange(products.shape[1]) - products.shape[1] // 2
    # The second best, so that a sensor is not blamed for the clock of one other.
    fit = np.where(products == products.max(0), -1e9, products).max(0)
    fit /= np.sqrt(found.own.shape[1] - np.abs(lags))
    if not (lag := lags[best := fit.argmax()]):
        return False

    def agreement(at: np.intp) -> float:
        witnesses = others[np.argsort(-products[:, at])[:_WITNESSES]]
        theirs = shifted(found.own[witnesses].sum(0), lags[at])
        both = found.seen[column] & ~np.isnan(theirs)
        return float(cosine(found.own[column, both], theirs[both]))

    before, after = found.correlation[column], agreement(best)
    if after < least or (abs(lag) <= _TRAVEL and after < max(2 * before, PREDICTABLE)):
        return False
    # A cycle that merely has its own phase matches as well one period later.
    hill = np.cumsum(fit < 0.7 * fit[best])
    rival = max(before, agreement(np.where(hill == hill[best], -np.inf, fit).argmax()), 0)
    shrinks = (1.01 - rival**2) / (1.01 - after**2)
    evidence = np.log(shrinks) * found.active[column].sum() / 2
    return bool(evidence > _LEAST_EVIDENCE and (rival < _BETTER * after or shrinks > 2))
