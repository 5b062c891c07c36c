"""Forecasting a launch from the earlier ones, aligned by their age."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from stgraph.baselines import growth
from stgraph.core import evidence
from stgraph.core.method import TAIL
from stgraph.core.records import record
from stgraph.data import sizes
from stgraph.data.relations import attribute_table
from stgraph.data.scaling import Scaler
from stgraph.jobs.borrowing.futures import ForecastDatabase, ForecastWindows
from stgraph.jobs.borrowing.search import Search

LEAST_LAUNCHES = 6
_MOST_FITTED, _MOST_READ = 200, 1000  # launches
_EVERY_AGE = 20  # later ones are thinned out
_KNOTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 56, 84, 128, 200, 320, 672])
_MOST_ATTRIBUTES = 128
_OFFSET = 0.25  # of the typical reading, at most, is added before the logarithm is taken
_CONFIDENCE = 0.9995  # that launches differ from established series; every age is tested
_LEAST_APART = 0.15  # standard deviations
_EFFECT_GAIN = 5.0  # makes the joint effect of the inputs about as large as their z-scores
_LARGEST_VARIANCE = 2.0  # of a logarithm, as far as the mean is concerned


@record("borrowing.launches")
@dataclass(frozen=True)
class LaunchModel:
    """How readings become a regression's target, and the variances of its terms.

    Its coefficients are worked out for each origin, from the launches before it.

    Attributes:
        offset: `[C]`, added before the logarithm is taken; NaN where none is.
        mean, scale: `[C]`, of the result.
    """

    search: Search
    columns: list[str]
    categories: list[str | None]
    offset: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    variances: tuple[float, ...] = ()

    @classmethod
    def fit(cls, database: ForecastDatabase, series: Tensor, search: Search) -> "LaunchModel":
        """From the launches `series`."""
        series = series[evidence.sample(len(series), _MOST_FITTED)]
        table = attribute_table(database.data, database.ids[series.numpy()], database.attributes)
        columns, categories = sizes.feature_names(table, least=2)
        del columns[_MOST_ATTRIBUTES:], categories[_MOST_ATTRIBUTES:]
        values = _by_age(database, series).transpose(0, 1).flatten(1)
        positive = values.where(values > 0, torch.nan)
        typical, least = (positive.nanquantile(q, 1).nan_to_num(1.0).numpy() for q in (0.5, 0.0))
        logged = database.units.proportional & database.units.non_negative[:, 0]
        ones = np.ones(database.channels)
        offset = np.where(logged, np.clip(least, _OFFSET * typical / 4, _OFFSET * typical), np.nan)
        model = cls(search, columns, categories, offset, 0 * ones, ones)
        scaler = Scaler.fit(model.transform(values).numpy(), axis=1)
        model = replace(model, mean=scaler.mean[:, 0], scale=scaler.scale[:, 0])
        launches = Launches(model, database)
        rows = launches.rows_by_age(series)[:, 0]
        found = growth.fit_variances(rows, _ages(database), launches.widths)
        return replace(model, variances=tuple(map(float, found)))

    def transform(self, values: Tensor) -> Tensor:
        """Of `[..., C, T]`."""
        offset, mean, scale = (
            torch.tensor(x)[:, None] for x in (self.offset, self.mean, self.scale)
        )
        return (values.where(offset.isnan(), (values.clamp(min=0) + offset).log()) - mean) / scale

    def inverse(self, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """`[4, B, C, T]`: the fields of an `Estimate`."""
        offset, mean, scale = (x[:, None] for x in (self.offset, self.mean, self.scale))
        centre, logged = scores * scale + mean, ~np.isnan(offset)
        lift = np.minimum(variance * scale**2, _LARGEST_VARIANCE) / 2 * logged
        tail = special.ndtri(1 - TAIL) * np.sqrt(variance.clip(1e-6)) * scale
        found = np.stack([centre + lift, centre, centre - tail, centre + tail])
        raised = np.exp(found * logged) - offset
        return np.where(logged, np.maximum(raised, 0), found)


class _Rows(NamedTuple):
    """The regression learns how launches depart from `usual`, so with few it stays near that."""

    usual: np.ndarray  # [B, C, T], what the references read, under the launch's own inputs
    terms: np.ndarray  # [B, C, T, F + 1], and last the departure


class Launches:
    """A `LaunchModel` at work on one database."""

    def __init__(self, model: LaunchModel, database: ForecastDatabase) -> None:
        self._model, self._database = model, database
        table = attribute_table(database.data, database.ids, database.attributes)
        self._table, self._known = table, database.launched()[-_MOST_READ:]
        database.search_for(self._known)
        self._scaler = Scaler.fit(self._attributes(self._known), axis=0)
        self._knots = _KNOTS[: np.searchsorted(_KNOTS, database.length - 1) + 1]
        inputs = len(database.effects.names) + 1 if database.effects else 0
        self.widths = growth.Widths(3, len(self._knots) - 1, inputs, len(model.columns))
        self._white: list[np.ndarray] = []
        self._coefficients: dict[int, np.ndarray] = {}

    def _attributes(self, series: Tensor) -> np.ndarray:
        model = self._model
        return sizes.features(self._table.iloc[series.numpy()], model.columns, model.categories)

    def _rows(self, series: Tensor, steps: Tensor, ages: Tensor, lags: Tensor | int) -> _Rows:
        """At `steps [B, T]` of these `ages`."""
        database, model = self._database, self._model
        related = database.related(series, steps - lags, model.search, model.transform).nan_to_num()
        usual = related.numpy()
        counted = (ages >= 0)[:, None]
        level = (related * counted).cumsum(-1) / counted.cumsum(-1).clamp(min=1)
        ramps = ((ages.numpy()[..., None] - self._knots[:-1]) / np.diff(self._knots)).clip(0, 1)
        terms = [np.ones(1), torch.stack([level, related - level], -1).numpy(), ramps[:, None]]
        if database.effects:
            inputs, effect = database.planned(series, steps)
            unit = np.where(
                np.isnan(model.offset) | database.effects.multiplies, model.scale, np.inf
            )
            lift = effect.numpy() / unit[:, None]
            terms += [inputs.mT[:, None].numpy(), _EFFECT_GAIN * lift[..., None]]
            usual = usual + lift
        x = self._attributes(series) - self._scaler.mean
        numbers = np.array([category is None for category in model.categories], bool)
        x[:, numbers] = (x / self._scaler.scale)[:, numbers].clip(-3, 3)
        terms.append(np.nan_to_num(x)[:, None, None])
        target = model.transform(database.read(series[:, None], steps)[:, :, 0]).numpy()
        parts = [np.broadcast_to(term, (*target.shape, term.shape[-1])) for term in terms]
        return _Rows(usual, np.concatenate([*parts, (target - usual)[..., None]], -1))

    def rows_by_age(self, series: Tensor) -> np.ndarray:
        ages = torch.from_numpy(_ages(self._database)).expand(len(series), -1)
        steps = self._database.first[series, None] + ages
        return self._rows(series, steps, ages, self._database.period).terms

    def differ(self, series: Tensor) -> bool:
        """Whether these launches, at some age, read clearly otherwise than their references."""
        apart = torch.from_numpy(self.rows_by_age(series)[:, 0, :, -1])
        for x in (apart, apart - apart.nanmean(1, keepdim=True)):
            count, mean = (~x.isnan()).sum(0), x.nanmean(0)
            error = ((x - mean).square().nansum(0) / count / (count - 1)).sqrt()
            margin = torch.from_numpy(special.stdtrit(count.numpy() - 1, _CONFIDENCE)) * error
            if ((mean.abs() > margin.clamp(min=_LEAST_APART)) & (count >= LEAST_LAUNCHES)).any():
                return True
        return False

    def _before(self, origin: int) -> np.ndarray:
        """`[C, F]`: the coefficients that the readings before `origin` give."""
        variances, ages = growth.Variances(*self._model.variances), _ages(self._database)
        if not self._white:
            rows = self.rows_by_age(self._known).swapaxes(0, 1)
            self._white = [growth.whiten(each, variances.covariance(ages))[0] for each in rows]
        if origin not in self._coefficients:
            earlier = self._database.first[self._known, None].numpy() + ages < origin
            prior = variances.prior(self.widths)
            found = [growth.coefficients(white[earlier], prior)[0] for white in self._white]
            self._coefficients[origin] = np.stack(found)
        return self._coefficients[origin]

    def forecast(self, windows: ForecastWindows) -> np.ndarray:
        """`[4, B, C, T]`: the fields of an `Estimate`, NaN for a window that is not of a launch."""
        database, found = self._database, np.full((4, *windows.shown.shape), np.nan)
        new = windows.age >= 0
        if not new.any():
            return found
        start, steps = windows.start[new], torch.arange(database.length)
        ages = windows.age[new, None] + steps - database.context
        usual, rows = self._rows(windows.series[new], database.steps(start), ages, database.lags)
        slopes = np.stack([self._before(origin) for origin in (start + database.context).tolist()])
        scores = np.einsum("bctf,bcf->bct", rows[..., :-1], slopes)
        missed = np.where(windows.shown[new].numpy(), rows[..., -1] - scores, np.nan)
        variances, own = growth.Variances(*self._model.variances), np.empty((2, *scores.shape))
        for age in windows.age[new].unique():
            same = (windows.age[new] == age).numpy()
            covariance = variances.covariance(ages[same.argmax()].numpy())
            parts = growth.condition(missed[same].reshape(-1, len(steps)), covariance)
            own[:, same] = np.reshape(parts, (2, -1, *scores.shape[1:]))
        found[:, new.numpy()] = self._model.inverse(usual + scores + own[0], own[1])
        return found


def _ages(database: ForecastDatabase) -> np.ndarray:
    later = np.geomspace(min(_EVERY_AGE, database.length), database.length, 12).astype(int) - 1
    return np.union1d(np.arange(min(_EVERY_AGE, database.length)), later)


def _by_age(database: ForecastDatabase, series: Tensor) -> Tensor:
    steps = database.first[series, None] + torch.from_numpy(_ages(database))
    return database.read(series[:, None], steps)[:, :, 0]
