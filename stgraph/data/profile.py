"""Each sensor's usual reading at each point of the day, the week or the year."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, ndimage, sparse

from stgraph.data.past import Past, column_blocks
from stgraph.data.scaling import Scaler
from stgraph.data.timeline import calendar, seasonal_periods

_FOLDS = 8  # shares no factor with a week, so every fold holds all weekdays
_FEW_FOLDS, _MANY_CELLS = 4, 10**7  # each fold is a pass over the readings
_LEAST_BLUR = 0.15  # slots; less reaches no neighbour
_LEAST_CORRELATION = 0.3
_ALIKE = 3.0  # the greatest ratio between scales that count as alike
_OTHER_UNITS = 30.0  # times the usual scale; such a sensor's z-scores must not dominate


class Cycle(NamedTuple):
    """Where each stamp falls in one cycle."""

    slot: np.ndarray  # [T], below groups * slots
    groups: int  # kinds of day, which are smoothed apart
    slots: int
    blur: float = 0.0  # in slots
    shrink: float = 0.1  # readings' worth of belief in no effect


def find_period(values: np.ndarray) -> int:
    """The strongest period of `values` `[T, N]`, in steps, or 1 if none stands out."""
    # Differences over a few steps lose the trend, and keep more of a slow cycle than one step's.
    for gap in (1, 8):
        changes = np.nan_to_num(values[gap:] - values[:-gap])[-20_000:, :200]
        if len(changes) < 12:
            break
        changes -= changes.mean(0)
        changes /= np.maximum(changes.std(0), 1e-300)
        power = np.square(np.abs(fft.rfft(changes, 2 * len(changes), axis=0))).sum(1)
        covariance = fft.irfft(power)[: len(changes) // 3 + 1]
        beyond = np.logical_or.accumulate(covariance < 0)  # past the peak at lag 0
        peaks = np.where(beyond, covariance, 0)
        if peaks.max() > _LEAST_CORRELATION * covariance[0]:
            return int(peaks.argmax())
    return 1


def periods_of(past: Past) -> tuple[int, ...]:
    """The seasons, in steps, that the readings show at least twice."""
    periods = seasonal_periods(past.freq)
    if not isinstance(past.freq, str):
        periods = (find_period(past.values[..., 0]),)
    return tuple(period for period in periods if 1 < period <= len(past) / 2)


def cycles_of(times: pd.Index, freq: str | int, periods: tuple[int, ...]) -> list[Cycle]:
    """From coarse to fine. Slots come from the stamps, so they hold for any later file."""
    if not periods:
        return []
    if not isinstance(freq, str):
        return [Cycle(times.to_numpy() // freq % periods[0], 1, periods[0], periods[0] / 288)]
    clock = calendar(times, freq)
    slots, slot, day = clock.slots_per_day, clock.time_of_day, clock.day_of_week
    if slots > 1:
        blur = slots / 288  # five minutes
        return [
            Cycle(slot, 1, slots, blur),
            Cycle((day > 4) * slots + slot, 2, slots, blur, 0.5),
            Cycle(day * slots + slot, 7, slots, 1.5 * blur, 2.0),
        ]
    cycles = [Cycle(day, 1, clock.days_per_week, shrink=1.0)] if clock.days_per_week > 1 else []
    if not cycles and periods[-1] <= 12:
        return [Cycle((times.month.to_numpy() - 1) * periods[-1] // 12, 1, periods[-1])]
    if not cycles or periods[-1] > 7:
        slots = min(periods[-1], 73)
        slot = (times.day_of_year.to_numpy() - 1) * slots // 366
        cycles.insert(0, Cycle(slot, 1, slots, slots / 52))
    return cycles


def slot_sums(cycle: Cycle, residual: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`[2, groups * slots, N]`: the smoothed sums of two arrays `[T, N]` at each slot."""
    rows = np.arange(len(known))
    shape = (cycle.groups * cycle.slots, len(rows))
    member = sparse.csr_array((np.ones(len(rows), np.float32), (cycle.slot[rows], rows)), shape)
    sums = np.stack([member @ residual, member @ known]).reshape(2, cycle.groups, cycle.slots, -1)
    if cycle.blur > _LEAST_BLUR:
        sums = ndimage.gaussian_filter1d(sums, cycle.blur, axis=2, mode="wrap")
    return sums.reshape(2, shape[0], -1)


def _effect(cycle: Cycle, residual: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`[groups * slots, N]`: the smoothed mean of `residual` `[T, N]`, which is 0 where unknown."""
    total, count = slot_sums(cycle, residual, known)
    return total / (count + cycle.shrink)


def _effects(cycles: list[Cycle], scores: np.ndarray) -> list[np.ndarray]:
    """Per cycle `[slot, N, 2]`: its effect on the mean, and on the mean absolute deviation."""
    known = (~np.isnan(scores)).astype(np.float32)
    residual = np.where(known > 0, scores, 0)
    tables: list[list[np.ndarray]] = []
    for _ in range(2):
        tables.append([])
        for cycle in cycles:
            tables[-1].append(_effect(cycle, residual, known))
            residual -= tables[-1][-1][cycle.slot[: len(known)]] * known
        residual = np.abs(residual)
    return [np.stack(pair, -1) for pair in zip(*tables, strict=True)]


def _features(cycles: list[Cycle], effects: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    parts = [effect[cycle.slot[rows]] for cycle, effect in zip(cycles, effects, strict=True)]
    return np.concatenate([sum(parts), parts[-1][..., :1]], -1)


def _scores_in_blocks(past: Past, scaler: Scaler) -> Iterator[tuple[slice, np.ndarray]]:
    for block in column_blocks(past.values):
        own = Scaler(scaler.mean[0, block, 0], scaler.scale[0, block, 0])
        yield block, own.transform(past.values[:, block, 0])


def moves(values: np.ndarray) -> np.ndarray:
    """Whether each series along axis 0 holds two different readings."""
    return np.fmax.reduce(values) > np.fmin.reduce(values)


def scaler_of(values: np.ndarray) -> Scaler:
    """Per sensor and channel. A sensor that was never read, or never moved, borrows its peers'.

    Sensors of like size share one scale, so that a z-score means the same at each of them.
    """
    parts = [Scaler.fit(values[:, block], axis=0) for block in column_blocks(values)]
    own = Scaler(np.hstack([x.mean for x in parts]), np.hstack([x.scale for x in parts]))
    read = ~np.isnan(np.fmax.reduce(values, keepdims=True))

    def peers(statistic: np.ndarray, valid: np.ndarray, otherwise: float) -> np.ndarray:
        typical = np.ma.median(np.ma.array(statistic, mask=~valid), axis=1, keepdims=True)
        return np.where(valid, statistic, np.ma.filled(typical, otherwise))

    scale = peers(own.scale, moves(values)[None], 1.0)
    usual = np.median(scale, axis=1, keepdims=True)
    shared = np.where(
        scale > _OTHER_UNITS * usual, scale, usual.clip(scale / _ALIKE, scale * _ALIKE)
    )
    return Scaler(peers(own.mean, read, 0.0), shared)


@dataclass(frozen=True)
class Profile:
    """Each sensor's mean and scale, and the seasonal means of the forecast channel's z-scores.

    Each cycle explains what the coarser ones left. The three features of a stamp are the usual
    z-score, the usual deviation from it, and the part of the first that the finest cycle gave.
    Without a season they are 0.
    """

    scaler: Scaler
    periods: tuple[int, ...]
    effects: list[np.ndarray]

    @classmethod
    def fit(cls, past: Past, scaler: Scaler | None = None) -> "Profile":
        scaler, periods = scaler or scaler_of(past.values), periods_of(past)
        if not periods:
            return cls(scaler, periods, [])
        cycles = cycles_of(past.times, past.freq, periods)
        parts = [_effects(cycles, scores) for _, scores in _scores_in_blocks(past, scaler)]
        return cls(scaler, periods, [np.concatenate(each, 1) for each in zip(*parts, strict=True)])

    def at(self, past: Past, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N, 3]`: the features at these rows of `past.times`."""
        if not self.effects:
            return np.zeros((*rows.shape, past.values.shape[1], 3), np.float32)
        cycles = cycles_of(past.times[rows.ravel()], past.freq, self.periods)
        return _features(cycles, self.effects, np.arange(rows.size).reshape(rows.shape))

    def means(self, past: Past, rows: np.ndarray) -> np.ndarray:
        """`[*rows.shape, N]`: the first of those features."""
        found = np.zeros((rows.size, past.values.shape[1]), np.float32)
        cycles = cycles_of(past.times[rows.ravel()], past.freq, self.periods)
        for cycle, effect in zip(cycles, self.effects, strict=True):
            found += effect[cycle.slot, :, 0]
        return found.reshape(*rows.shape, -1)

    def of(self, columns: np.ndarray) -> "Profile":
        """Of these sensors alone."""
        scaler = Scaler(self.scaler.mean[:, columns], self.scaler.scale[:, columns])
        return Profile(scaler, self.periods, [effect[:, columns] for effect in self.effects])

    def held_out(self, past: Past) -> np.ndarray:
        """`at` every stamp of the data given to `fit`, each from a profile that has not seen it.

        A model that trained on a profile holding its own target would trust the profile too much.
        They are float16, as they would otherwise be the largest array of a fit.
        """
        features = np.zeros((len(past.times), past.values.shape[1], 3), np.float16)
        if not self.effects:
            return features
        cycles = cycles_of(past.times, past.freq, self.periods)
        most = np.finfo(features.dtype).max  # a scaler of earlier rows can give any score
        folds = _FOLDS if features[..., 0].size < _MANY_CELLS else _FEW_FOLDS
        fold = np.cumsum(np.diff(cycles[0].slot, prepend=0) < 0, dtype=np.int64) % folds
        for block, scores in _scores_in_blocks(past, self.scaler):
            for index in np.unique(fold):
                others = np.where((fold[: len(scores)] == index)[:, None], np.nan, scores)
                rows = np.flatnonzero(fold == index)
                found = _features(cycles, _effects(cycles, others), rows)
                features[rows, block] = found.clip(-most, most, out=found)
        return features

    @property
    def target(self) -> Scaler:
        """The scaler of the forecast channel alone, for arrays `[..., N]`."""
        return Scaler(self.scaler.mean[0, :, 0], self.scaler.scale[0, :, 0])
