"""Regression of each line on its usual day and on the lines that predict it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stgraph.baselines.history.bridge import Runs, autocorrelation, kriging_weights, sample_steps
from stgraph.baselines.history.sources import LONGEST_LAG, find_sources
from stgraph.baselines.history.usual import SEASONS, Season, usual
from stgraph.baselines.regression import LEAST_ROWS
from stgraph.data.scaling import Scaler
from stgraph.data.spans import spans

MARGIN = LONGEST_LAG + 2
_SOURCES = 28
_LAGGED = 8  # the best sources are also read a step earlier and later
_WITH_USUAL = 4  # and these with their own usual day, which their anomaly is measured from
_FIRST_PASS = 16  # columns
_MOST_STEPS = 16384
_BLOCK_CELLS = 1 << 20
_STANDARDISED_COPIES = 2
_LEAST_RIDGE = 1e-4
_SAMPLE_RIDGE = 2.0  # over the number of readings
_DIFFERENCING = 0.9
_ROOT_OFFSET = 0.1  # of the mean, added before the root is taken
_ROUNDING = 1e-4
_SKEWED = 0.8
_CALM = 1 + SEASONS  # the part of `filled` at which the compressed lines begin
_CENTRE_STEPS = 2048
_LEAST_WIDTH = 0.02  # of the range that compression leaves alone, in standard deviations
_FARTHEST_CALM = 8.0


class History:
    """Lines with their gaps roughly filled, so that each can serve to predict the others.

    Args:
        read: Gives a copy `[line, step]` of ascending lines, in any units and NaN where missing.
        lends: `[line]`, those that may be sources.
        related: `[line, any]`, lines to try as sources beside those that correlate; -1 for none.
        own: `[line, any]`, lines that are always read, such as the series' other channels.
        rooted: `[line]`, those whose square roots are taken, as their errors grow with their level.

    Attributes:
        filled: `[line, MARGIN + step + MARGIN]`. The profiles of each season follow the lines, then
            the compressed lines and their first profile, and last a line of zeros.
        known: `[line]`, those with enough readings for a regression.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], np.ndarray],
        steps: int,
        seasons: Sequence[Season],
        lends: np.ndarray,
        related: np.ndarray,
        own: np.ndarray,
        rooted: np.ndarray,
    ) -> None:
        self.count, self.steps = len(lends), steps
        self.seen, self.known = np.empty((self.count, steps), bool), np.empty(self.count, bool)
        self._season = seasons[0] if seasons else None
        self.rooted, self._offset = rooted, np.zeros(self.count)
        self.mean, self.scale = np.zeros(self.count), np.ones(self.count)
        shape = ((_CALM + 2) * self.count + 1, self.steps + 2 * MARGIN)
        self.filled = np.zeros(shape, np.float32)
        self.inner = self.filled[:, MARGIN:-MARGIN]
        self._lagged = sliding_window_view(self.filled, self.steps, 1)
        for lines in self.blocks(np.arange(self.count), _STANDARDISED_COPIES):
            values = read(lines)
            self.seen[lines] = seen = ~np.isnan(values)
            self.known[lines] = known = seen.sum(1) >= LEAST_ROWS
            if known.any():
                self._standardise(lines[known], values[known], seasons)
        self._fill_margins(_CALM)

        z, profile = self.inner[: self.count], self.inner[self.count : 2 * self.count]
        self._lenders = lends & self.known
        self.sources = find_sources(z, profile, self.seen, self._lenders, related, _SOURCES)
        self.own = np.where(self.known[own], own, -1)
        self._columns, self._lags, self._rank = self._design(self.own)
        self._refill()
        self._centre, self._width = np.zeros((2, self.count), np.float32)
        for lines in self.blocks(np.flatnonzero(self.known)):
            self._compress(lines)
        self._fill_margins(_CALM + 2)

    @cached_property
    def overall(self) -> np.ndarray:
        """`[2, step]`: the share of the lenders that have a reading, and their mean."""
        parts = self.seen, self.inner[: self.count]
        sums = [x.sum(0, np.float32, where=self._lenders[:, None]) for x in parts]
        return np.stack(sums) / max(int(self._lenders.sum()), 1)

    def blocks(self, lines: np.ndarray, cells_each: int = 1) -> Iterator[np.ndarray]:
        return (lines[x] for x in spans(len(lines), _BLOCK_CELLS // (self.steps * cells_each)))

    def profile(self, lines: np.ndarray, season: int = 0) -> np.ndarray:
        """The lines of `filled` that hold these lines' usual values."""
        return np.where(lines < 0, -1, lines + (1 + season) * self.count)

    def usual(self, values: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """The first profile of other `values [line, step]`, where these lines have readings."""
        seen = self.seen[lines]
        return usual(values * seen, seen, self._season) if self._season else 0 * values

    def calm(self, lines: np.ndarray) -> np.ndarray:
        """The lines of `filled` that hold these lines, or their first profiles, compressed."""
        return np.where(lines < 0, -1, lines + _CALM * self.count)

    def expanded(self, calm: np.ndarray, line: np.ndarray) -> np.ndarray:
        """Compressed values as z-scores."""
        sizes = np.sinh(calm.clip(-_FARTHEST_CALM, _FARTHEST_CALM))
        return sizes * self._width[line] + self._centre[line]

    def z_scores(self, values: np.ndarray, line: np.ndarray) -> np.ndarray:
        roots = np.sqrt(np.maximum(values + self._offset[line], 0))
        return (np.where(self.rooted[line], roots, values) - self.mean[line]) / self.scale[line]

    def in_units(self, z: np.ndarray, line: np.ndarray) -> np.ndarray:
        x = z * self.scale[line] + self.mean[line]
        if not self.rooted.any():
            return x
        squares = x * np.abs(x) - self._offset[line]
        squares *= np.abs(squares) > _ROUNDING * self._offset[line]  # a dry day is exactly 0
        return np.where(self.rooted[line], squares, x)

    def size(self, z: np.ndarray, spread: np.ndarray, line: np.ndarray) -> np.ndarray:
        """In the user's units, of a step `spread` up from `z`."""
        step, x = spread * self.scale[line], z * self.scale[line] + self.mean[line]
        return step * np.where(self.rooted[line], 2 * np.abs(x) + step, 1)

    def swing(self, line: np.ndarray) -> np.ndarray:
        """About the standard deviation, in the user's units."""
        return self.size(np.zeros(1), np.ones(1), line)

    def _standardise(self, lines: np.ndarray, x: np.ndarray, seasons: Sequence[Season]) -> None:
        """Also bridge each gap from the line's own anomalies."""
        seen = self.seen[lines]
        count = seen.sum(1)
        np.copyto(x, 0.0, where=~seen)
        if (rooted := self.rooted[lines, None]).any():
            self._offset[lines] = offset = _ROOT_OFFSET * x.sum(1) / count
            np.sqrt(x + offset[:, None], out=x, where=rooted & seen)
        self.mean[lines] = mean = x.sum(1) / count
        x -= mean[:, None]
        x *= seen
        scale = np.sqrt(np.einsum("lt,lt->l", x, x) / count)
        # A constant is filled with itself, whatever is made of its z-scores.
        self.scale[lines] = scale = np.maximum(scale, np.maximum(1e-7 * np.abs(mean), 1e-12))
        z = (x / scale[:, None]).astype(np.float32)
        for number, season in enumerate(seasons):
            self.inner[self.profile(lines, number)] = usual(z, seen, season)
        self.inner[lines] = _bridged(z, seen, self.inner[self.profile(lines)])

    def _compress(self, lines: np.ndarray) -> None:
        """Shrink large departures from the median. Jams and storms decide any other regression."""
        z = self.inner[lines]
        sample = z[:, :: 1 + self.steps // _CENTRE_STEPS]
        centre = np.median(sample, 1, keepdims=True)
        width = np.median(np.abs(sample - centre), 1, keepdims=True) + np.float32(_LEAST_WIDTH)
        self._centre[lines], self._width[lines] = centre[:, 0], width[:, 0]
        self.inner[self.calm(lines)] = z = np.arcsinh((z - centre) / width)
        self.inner[self.calm(self.profile(lines))] = self.usual(z, lines)

    def _fill_margins(self, parts: int) -> None:
        """Of the first `parts` of `filled`. The rest takes no memory until it is written."""
        used = self.filled[: parts * self.count]
        used[:, :MARGIN], used[:, -MARGIN:] = used[:, [MARGIN]], used[:, [-MARGIN - 1]]

    def _design(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line and the lag `[line, column]` of each column, and how far down its source is."""
        lines, (source, lag, *_) = np.arange(self.count)[:, None], self.sources
        rank, top = np.arange(_SOURCES), slice(_LAGGED)
        parts: list[tuple[Any, Any, Any]] = [
            *((self.profile(lines, season), 0, 0) for season in range(SEASONS)),
            (own, 0, 0),
            (source, lag, rank),
            (source[:, top], lag[:, top] - 1, rank[top] + _LAGGED),
            (source[:, top], lag[:, top] + 1, rank[top] + _LAGGED),
            (self.profile(source[:, :_WITH_USUAL]), lag[:, :_WITH_USUAL], _LAGGED),
        ]
        columns, lags, ranks = (
            np.hstack([np.broadcast_to(part[i], part[0].shape) for part in parts]) for i in range(3)
        )
        used = (columns >= 0).any(0)
        return columns[:, used], lags[:, used], ranks[0, used]

    def _refill(self) -> None:
        """Fill the gaps again, now from a regression on the best few sources."""
        lines = np.flatnonzero(self.known & ~self.seen.all(1))
        fills = []
        for block in self.blocks(lines):
            seen, estimate = self.seen[block], self._regress(block, _FIRST_PASS)
            fills.append(_bridged(self.inner[block], seen, estimate[:, 0])[~seen])
        for block, fill in zip(self.blocks(lines), fills, strict=True):
            line, row = np.nonzero(~self.seen[block])
            self.inner[block[line], row] = fill

    def fit(self, lines: np.ndarray) -> np.ndarray:
        """`[2, line, step]`: a regression on levels, for long gaps, and one on changes."""
        return self._regress(lines, len(self._rank), changes=True).swapaxes(0, 1)

    def fit_calm(self, lines: np.ndarray) -> np.ndarray:
        """`[line, step]`: a regression among the compressed lines, for ordinary steps."""
        return self._regress(lines, len(self._rank), calm=True)[:, 0]

    def _regress(
        self, lines: np.ndarray, width: int, *, changes: bool = False, calm: bool = False
    ) -> np.ndarray:
        """Estimates `[line, 1 + changes, step]` from the first `width` columns."""
        parts, most = [], _MOST_STEPS if changes else _MOST_STEPS // 2
        for block in self.blocks(lines, width):
            columns = np.column_stack(
                [self._columns[block, :width], np.full(len(block), -1), block]
            )
            if calm:
                columns = np.where(columns < 2 * self.count, self.calm(columns), columns)
            lags = np.pad(self._lags[block, :width], ((0, 0), (0, 2)))
            x = self._lagged[columns, lags + MARGIN]
            x[:, -2] = 1.0
            sample, seen = sample_steps(x, most), sample_steps(self.seen[block], most)
            if seen.sum(1).min() < min(self.seen[block].sum(1).min(), most / 8):
                sample, seen = x, self.seen[block]  # the sample missed a short history
            weights = [self._solve(sample, seen)]
            if changes:
                difference = np.float32(-_DIFFERENCING) * sample[..., :-1]
                difference += sample[..., 1:]
                weights.append(self._solve(difference, seen[:, 1:] & seen[:, :-1], weights[0]))
            parts.append(np.stack(weights, 1) @ x[:, :-1])
        return np.concatenate(parts)

    def _solve(
        self, x: np.ndarray, seen: np.ndarray, prior: np.ndarray | None = None
    ) -> np.ndarray:
        """Ridge regression of the last column of `x [line, column, step]` on the others."""
        weight = seen.astype(np.float32)
        if prior is not None:
            # Steps that the prior missed by far count less, or a few storms would decide all.
            size = np.abs(x[:, -1] - (prior[:, None] @ x[:, :-1])[:, 0]) * weight
            typical = size.sum(1, keepdims=True) / (weight.sum(1, keepdims=True) + 1) + 1e-9
            weight /= np.sqrt(np.maximum(size / typical, 1))
        x = x * weight[:, None]
        gram = (x @ x.swapaxes(1, 2)).astype(np.float64)
        system, target = gram[:, :-1, :-1], gram[:, :-1, -1]
        rank = np.append(self._rank[: x.shape[1] - 2], -_LAGGED)
        count = np.maximum(seen.sum(1, keepdims=True), 1)
        diagonal = np.einsum("lcc->lc", system)
        share = _LEAST_RIDGE + _SAMPLE_RIDGE * (1 + rank / _LAGGED) / count
        ridge = share * np.maximum(diagonal, gram[:, -1:, -1]) + 1e-6
        diagonal += ridge
        target = target if prior is None else target + ridge * prior
        return np.linalg.solve(system, target[..., None])[..., 0].astype(np.float32)


def skewed(values: np.ndarray) -> bool:
    """Whether the lines of `values [line, step]` mostly have a long upper tail."""
    sample = sample_steps(values, _MOST_STEPS // 4)
    sample = sample[(sample == sample).sum(1) >= LEAST_ROWS]
    if not len(sample):
        return False
    z = Scaler.fit(sample, axis=1).transform(sample)
    return bool(np.median(np.nanmean(z * z * z, 1)) > _SKEWED)


def _bridged(z: np.ndarray, seen: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """`z` with `estimate` in its gaps, moved by the residuals on either side."""
    residual = (z - estimate) * seen
    line, row = np.nonzero(~seen)
    runs = Runs.of(seen, line, row, reach=1)
    weights = kriging_weights(runs, autocorrelation(residual, seen))[0]
    carried = (weights * runs.around(residual)[runs.gap]).sum(1)
    z[runs.line, runs.row] = estimate[runs.line, runs.row] + carried
    return z
