"""Exponential smoothing, with seasons and inputs' effects that the series share."""

from dataclasses import dataclass, replace

import numpy as np

from stgraph.baselines.smoothing import (
    centred_mean,
    decayed_sums,
    input_effects,
    robust_mixture,
    seasonal_effect,
)
from stgraph.core.method import Estimate
from stgraph.core.records import record
from stgraph.data.past import Past, column_blocks, evenly_spread
from stgraph.data.profile import cycles_of, periods_of, scaler_of
from stgraph.data.scaling import Scaler
from stgraph.jobs.forecasting.inputs import KnownInputs
from stgraph.jobs.forecasting.methods.base import Timed
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.jobs.forecasting.scales import LogScale
from stgraph.jobs.forecasting.spread import known_mean, typical
from stgraph.training.run import Run

_TIMESCALES = (1, 2, 4, 10, 30, 120, 1000)
_REACH = 1000  # rows that a forecast reads
_MOST_CELLS = 4_000_000  # that a fit reads, unless the seasons need more
_MOST_EXAMPLES = 30_000, 600_000  # for one lead, and for all
_INTERMITTENT = 0.25  # the share of zeros from which a rate is smoothed
_LEAST_FACTOR = 0.01
_RATE_PRIOR = 0.3  # rows' worth of belief that a rate is that of the next longer timescale
_LOG_GAIN = -0.01  # logarithms unless they harm: seasons of unlike series agree in percent
_LOCAL_ROWS = 13  # about which an input's effect is measured
_FAST, _SLOW = [1, 2, 3], [2, 4, 5]  # pairs of timescales, each of which gives a trend
_TREND_LOSS = 0.95  # a trend must cut the loss to this, as it always seems to help a little
_SERIES_PER_KIND, _MOST_KINDS = 40, 4
_RATE_EDGES = (0.2, 0.4, 0.55, 0.7, 0.8, 0.87, 0.92, 0.96, 0.99)


@record("forecasting.adjustment")
@dataclass(frozen=True)
class Adjustment:
    """What the seasons and the known inputs do: a shift of the scores or, for a `rate`, a factor.

    Attributes:
        slopes: `[N, input]`.
        seasons: For each cycle, `[slot, N]`.
    """

    rate: bool
    known: KnownInputs
    slopes: np.ndarray
    periods: tuple[int, ...]
    seasons: list[np.ndarray]

    @classmethod
    def fit(cls, past: Past, rows: np.ndarray, scores: np.ndarray, rate: bool) -> "Adjustment":
        """From the `scores` of these `rows`."""
        known, periods = KnownInputs.fit(past), periods_of(past)
        found = cls(rate, known, np.zeros((scores.shape[1], len(known)), np.float32), periods, [])

        def unexplained(width: int) -> tuple[np.ndarray, np.ndarray]:
            effect = found.at(past, rows)
            adjusted, weight = found.remove(scores, effect)
            level = centred_mean(adjusted, weight, width)
            if not rate:
                return adjusted - level, weight
            return adjusted / np.maximum(level, 1e-6) - 1, weight * level * (level > 1e-6)

        if known:
            inputs = known.at(past, rows)
            inputs = inputs - centred_mean(inputs, np.ones_like(inputs), _LOCAL_ROWS)
            inputs = np.broadcast_to(inputs, (*scores.shape, len(known)))
            found = replace(found, slopes=input_effects(inputs, *unexplained(_LOCAL_ROWS)))
        for cycle in cycles_of(past.times[rows], past.freq, periods):
            width = min(
                (p for p in periods if p >= cycle.groups * cycle.slots), default=periods[-1]
            )
            found.seasons.append(seasonal_effect(cycle, *unexplained(width)))
        return found

    def of(self, columns: slice) -> "Adjustment":
        seasons = [season[:, columns] for season in self.seasons]
        known = self.known.only(columns)
        return replace(self, known=known, slopes=self.slopes[columns], seasons=seasons)

    def at(self, past: Past, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N]`."""
        cycles = cycles_of(past.times[rows.ravel()], past.freq, self.periods)
        total = np.full((rows.size, len(self.slopes)), self.rate, np.float32)
        parts = [season[cycle.slot] for cycle, season in zip(cycles, self.seasons, strict=False)]
        if self.known:
            parts.append(np.einsum("tnk,nk->tn", self.known.at(past, rows.ravel()), self.slopes))
        for part in parts:
            total = total * np.maximum(1 + part, _LEAST_FACTOR) if self.rate else total + part
        return total.reshape(*rows.shape, -1)

    def remove(self, scores: np.ndarray, effect: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The adjusted scores and their weights. A zero out of season says little of a rate."""
        read = (~np.isnan(scores)).astype(np.float32)
        if self.rate:
            return np.nan_to_num(scores / effect), read * effect
        return np.nan_to_num(scores - effect), read


@record("forecasting.smoothing")
@dataclass(frozen=True)
class Smoother:
    """A mixture of exponential averages, and of the trends that pairs of them show.

    Attributes:
        kinds: `[N]`; smooth and noisy series have weights of their own.
        weights: `[kind, lead, term]`, for the terms of `levels`.
        excess: `[N]`, how far the mean lies above the median, over the scale's slope.
        median_share: `[2, any]`: rates, and their medians as a share of them.
    """

    scale: LogScale
    scaler: Scaler
    adjustment: Adjustment
    reach: int
    kinds: np.ndarray
    weights: np.ndarray
    excess: np.ndarray | None = None
    median_share: np.ndarray | None = None

    def scores(self, values: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        scaler = Scaler(self.scaler.mean[columns], self.scaler.scale[columns])
        return scaler.transform(self.scale.of(columns).forward(values))

    def levels(self, past: Past, origins: np.ndarray) -> np.ndarray:
        """`[origin, N, term]`: the averages, then each trend's value at the origin and its slope.

        After a gap, a fast average gives way to a slower one.
        """
        rows = np.arange(max(origins[0] + 1 - self.reach, 0), origins[-1] + 1)
        blocks = column_blocks(past.values[rows[0] : rows[-1] + 1])
        parts = [self._levels(past, rows, origins - rows[0], block) for block in blocks]
        return np.concatenate(parts, 1)

    def _levels(self, past: Past, rows: np.ndarray, ends: np.ndarray, columns: slice) -> np.ndarray:
        past, adjustment = past.only(columns), self.adjustment.of(columns)
        scores = self.scores(past.at(rows), columns)
        scores, weight = adjustment.remove(scores, adjustment.at(past, rows))
        totals, counts = (
            decayed_sums(x, ends, _TIMESCALES, self.reach) for x in (scores * weight, weight)
        )
        ages = decayed_sums(weight, ends, _TIMESCALES, self.reach, aged=True) / (counts + 1e-6)
        prior, level = _RATE_PRIOR if adjustment.rate else 1e-6, float(adjustment.rate)
        for k in reversed(range(len(_TIMESCALES))):
            level = totals[k] = (totals[k] + prior * level) / (counts[k] + prior)
        slopes = (totals[_FAST] - totals[_SLOW]) / np.maximum(ages[_SLOW] - ages[_FAST], 1)
        now = totals[_FAST] + slopes * np.minimum(ages[_FAST], ages[_SLOW] - ages[_FAST])
        return np.concatenate([totals, now, slopes]).transpose(1, 2, 0)

    def centre(self, levels: np.ndarray, effect: np.ndarray) -> np.ndarray:
        level = (levels.swapaxes(0, 1) @ self.weights[self.kinds].swapaxes(-1, -2)).transpose(
            1, 2, 0
        )
        scores = np.maximum(level, 0) * effect if self.adjustment.rate else level + effect
        return self.scale.inverse(self.scaler.inverse(scores))

    def predict(self, query: Query) -> Estimate:
        past, origins, _ = query
        centre = self.centre(self.levels(past, origins), self.adjustment.at(past, query.rows))
        if self.median_share is not None:
            return Estimate(centre, centre * np.interp(centre, *self.median_share))
        if self.excess is not None:
            return Estimate(centre + self.excess * self.scale.slope(centre), centre)
        return Estimate(centre, centre)


def _kinds(scores: np.ndarray) -> np.ndarray:
    """Ranks series by how much of their change over several rows happens in one."""
    count = min(_MOST_KINDS, scores.shape[1] // _SERIES_PER_KIND)
    if count < 2 or len(scores) < 16:
        return np.zeros(scores.shape[1], np.int64)
    near, far = (known_mean(np.abs(scores[gap:] - scores[:-gap]), 0) for gap in (1, 8))
    return np.argsort(np.argsort(near / (far + 1e-9), kind="stable")) * count // len(near)


def _weights(
    levels: np.ndarray, leads: np.ndarray, target: np.ndarray, weight: np.ndarray, rate: bool
) -> np.ndarray:
    """`[lead, term]` for `levels [example, term]`; the others are `[example, lead]`.

    No share is negative, so a forecast never goes beyond a trend that the readings show.
    """
    averages, trends = len(_TIMESCALES), len(_FAST)
    found = np.zeros((2, len(leads), levels.shape[1]), np.float32)  # without trends, and with
    losses = np.zeros(2)
    for k, (lead, wanted, share) in enumerate(zip(leads, target.T, weight.T, strict=True)):
        used = share > 0
        if not used.any():  # a lead that the rows cannot show is like the one before
            found[:, k] = found[:, k - 1] if k else np.eye(levels.shape[1])[1]
            continue
        x, wanted, share = levels[used], wanted[used], share[used]
        guesses = x[:, :-trends].copy()
        guesses[:, averages:] += lead * x[:, -trends:]
        for own, count in zip(found, (averages, averages + trends), strict=True):
            own[k, :count] = robust_mixture(guesses[:, :count], wanted, share, 1 if rate else 4)
            own[k, -trends:] = lead * own[k, averages:-trends]
        losses += share @ np.abs(wanted[:, None] - x @ found[:, k].T) ** (1 + rate)
    return found[int(losses[1] < _TREND_LOSS * losses[0])]


def _median_share(rate: np.ndarray, truth: np.ndarray) -> np.ndarray | None:
    used = (rate > 0) & ~np.isnan(truth)
    if not used.any():
        return None
    rate, truth = rate[used], truth[used]
    member = np.searchsorted(np.quantile(rate, _RATE_EDGES), rate)
    bins = [member == k for k in np.unique(member)]
    return np.array([(np.median(rate[x]), np.median(truth[x] / rate[x])) for x in bins]).T


def fit_smoother(past: Past, leads: np.ndarray) -> Smoother:
    """From the latest rows of `past`."""
    sensors = past.values.shape[1]
    length = max(_MOST_CELLS // sensors, 2 * max(periods_of(past), default=1), 64)
    rows = np.arange(len(past))[-length:]
    values = past.values[-length:, :, 0]
    zeros = np.count_nonzero(values == 0) > _INTERMITTENT * np.count_nonzero(values == values)
    rate = bool(zeros and np.nanmin(values) == 0)
    scale = LogScale() if rate else LogScale.fit(values, _LOG_GAIN)
    values = scale.past(replace(past, values=values[..., None])).values[..., 0]
    if rate:
        mean = known_mean(values, 0)
        scaler = Scaler(np.zeros(sensors), np.where(mean > 0, mean, 0.1 * typical(mean)))
    else:
        own = scaler_of(values[..., None])
        units = own.scale[0, :, 0] if scale.offset is None else np.ones(sensors)
        scaler = Scaler(own.mean[0, :, 0], units)
    scores = scaler.transform(values)
    adjustment = Adjustment.fit(past, rows, scores, rate)
    adjusted, read = adjustment.remove(scores, adjustment.at(past, rows))
    kinds = _kinds(np.where(read > 0, adjusted, np.nan))
    model = Smoother(scale, scaler, adjustment, min(_REACH, length), kinds, np.zeros(0))

    examples = min(_MOST_EXAMPLES[0], _MOST_EXAMPLES[1] // len(leads))
    # The first rows have no past to smooth.
    origins = rows[min(len(rows) // 4, 24) : max(len(rows) - leads[0], 1 + len(rows) // 4)]
    query = Query(past, evenly_spread(origins, max(8, examples // sensors)), leads)
    levels, effect = model.levels(past, query.origins), adjustment.at(past, query.rows)
    truth = past.at(query.rows)
    truth = np.where(np.isinf(past.age(query.origins))[:, None], np.nan, truth)
    target, weight = adjustment.remove(model.scores(truth), effect)
    if rate:
        weight /= levels[:, None, :, 2] + 1  # the variance of a count grows with its mean
    weights = []
    for kind in range(kinds.max() + 1):
        own_levels = levels[:, kinds == kind].reshape(-1, levels.shape[-1])
        pair = (
            x[..., kinds == kind].swapaxes(1, 2).reshape(-1, len(leads)) for x in (target, weight)
        )
        weights.append(_weights(own_levels, leads, next(pair), next(pair), rate))
    model = replace(model, weights=np.stack(weights))

    centre = model.centre(levels, effect)
    if rate:
        return replace(model, median_share=_median_share(centre, truth))
    if scale.offset is None:
        return model
    # For log-normal errors it is half their variance, which is steadier than their own mean.
    variance = known_mean(np.square(scale.forward(truth) - scale.forward(centre)), (0, 1))
    return replace(model, excess=np.minimum(np.nan_to_num(variance) / 2, 1.0))


class Smoothing(Timed):
    summary = "exponential smoothing, with seasons shared between the series"
    prior = 0.25

    def learn(self, data: TrainingData, run: Run) -> Smoother:
        return fit_smoother(data.past, data.leads)
