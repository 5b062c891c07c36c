"""What is new at each step of each sensor, which its references show at the same moment."""

from dataclasses import dataclass

import numpy as np

from stgraph.faults.estimate import centred
from stgraph.faults.ranges import blocks, logs, median, quantiles, sample_rows

_CLIP = 2.5  # times the surprise that is exceeded once in five
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Surprises:
    """`[N, T]` arrays. Unlike levels, surprises are nearly independent, so their evidence adds up.

    Attributes:
        own: The z-score of the part of a log reading that the one before does not foretell; 0
            where either is missing.
        theirs: That of the sum of `own` over the sensor's references.
        seen: Where `own` is known.
        active: Where it is known, and the reading is not zero.
        references: `[N, K]` columns, as in `Estimates`.
        correlation: `[N]`, of `own` and `theirs`.
    """

    own: np.ndarray
    theirs: np.ndarray
    seen: np.ndarray
    active: np.ndarray
    references: np.ndarray
    correlation: np.ndarray

    @classmethod
    def of(cls, series: np.ndarray, references: np.ndarray) -> "Surprises":
        """From `[N, T]` readings."""
        sensors, length = series.shape
        rows = 1 + sample_rows(length - 1, _SAMPLE_ROWS)
        own, seen = np.empty(series.shape, np.float32), np.empty(series.shape, bool)
        memory = np.empty(sensors, np.float32)
        for block in blocks(sensors, length):
            own[block] = logs(series[block])
            now, last = own[block, rows], own[block, rows - 1]
            memory[block] = cosine(*(centred(x, ~np.isnan(now + last))[0] for x in (now, last)))
        for block in blocks(sensors, length):
            new = np.full_like(own[block], np.nan)
            new[:, 1:] = own[block, 1:] - median(memory) * own[block, :-1]
            new -= median(new[:, rows])[:, None]
            sizes = np.abs(new[:, rows])
            most = _CLIP * quantiles(np.where(sizes > 0, sizes, np.nan), [0.8]).T
            new = new.clip(-most, most)
            seen[block] = ~np.isnan(new)
            new, _, deviation = centred(new, seen[block])
            own[block] = new / np.maximum(deviation, 1e-9)
        theirs = np.array([own[others].sum(0) for others in references])
        theirs /= np.sqrt(_dot(theirs, theirs)[:, None] / length + 1e-9)
        return cls(own, theirs, seen, seen & (series != 0), references, cosine(own, theirs * seen))


def cosine(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Along the last axis: the correlation of series whose mean is 0."""
    return _dot(x, y) / np.sqrt(_dot(x, x) * _dot(y, y) + 1e-9)


def _dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.einsum("...t,...t->...", x, y)
