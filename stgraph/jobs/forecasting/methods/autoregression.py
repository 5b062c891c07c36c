"""One linear model per lead, shared by all sensors."""

from dataclasses import dataclass, replace

import numpy as np

from stgraph.baselines.forecasting import last_value, seasonal_value
from stgraph.core.method import Estimate
from stgraph.core.records import record
from stgraph.data.past import evenly_spread
from stgraph.data.profile import Profile
from stgraph.jobs.forecasting.inputs import KnownInputs
from stgraph.jobs.forecasting.methods.base import Timed
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.training.run import Run

_MOST_LAGS = 48
_MOST_LAGGED = 96  # over all channels
_MOST_CELLS, _LEAST_SENSORS = 1_000_000, 32  # that a fit reads
_CELLS_PER_PASS = 2_000_000


def _ridge(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least squares on the known targets, with each weight shrunk by one example's worth."""
    known = ~np.isnan(target)
    features, target = features[known], target[known]
    gram = features.T @ features
    penalty = gram.diagonal() / max(len(target), 1) + 1e-9
    return np.linalg.solve(gram + np.diag(penalty), features.T @ target)


def _now_and_later(query: Query) -> np.ndarray:
    return query.origins[:, None] + np.append(0, query.leads)


@record("forecasting.autoregression")
@dataclass(frozen=True)
class Regression:
    """Predicts the change from the last value, in z-scores.

    It reads the latest `lags` rows of every channel, the historical average, the seasonal value
    and the known inputs.
    """

    profile: Profile
    period: int
    lags: int
    weights: np.ndarray  # [lead, feature]
    known: KnownInputs

    def lagged(self, query: Query) -> np.ndarray:
        """`[origin, sensor, feature]`: the latest z-scores, their gaps to earlier ones, and 1."""
        rows = (query.origins[:, None] - np.arange(self.lags)).clip(0)
        scores = self.profile.scaler.transform(query.past.latest[rows])
        last = np.nan_to_num(scores[:, :1])
        steps = np.concatenate([last, np.nan_to_num(scores[:, 1:] - last)], 1).swapaxes(1, 2)
        steps = steps.reshape(*steps.shape[:2], -1)
        return np.concatenate([steps, np.ones_like(steps[..., :1])], -1)

    def terms(self, query: Query, lagged: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """`[origin, lead, sensor, term]`, from `usual` at the origin and then at each lead."""
        target, now, later = self.profile.target, usual[:, :1], usual[:, 1:]
        seasonal = target.transform(seasonal_value(*query, self.period, target.mean))
        terms = [later - now, now, seasonal - lagged[:, None, :, 0]]
        for name in self.known.scalers:
            scores = self.known.of(query.past, name, _now_and_later(query))
            terms += [scores[:, 1:], scores[:, :1]]
        return np.stack(np.broadcast_arrays(*terms), -1)

    def predict(self, query: Query) -> Estimate:
        size = max(1, _CELLS_PER_PASS // (self.lags * query.past.values[0].size))
        pieces = np.split(query.origins, range(size, len(query.origins), size))
        return Estimate(np.concatenate([self._forecast(query._replace(origins=x)) for x in pieces]))

    def _forecast(self, query: Query) -> np.ndarray:
        target, lagged = self.profile.target, self.lagged(query)
        terms = self.terms(query, lagged, self.profile.means(query.past, _now_and_later(query)))
        shared, own = np.split(self.weights, [lagged.shape[-1]], axis=1)
        change = (lagged @ shared.T).swapaxes(1, 2) + (terms @ own[:, :, None])[..., 0]
        return last_value(query.past, query.origins, target.mean)[:, None] + change * target.scale


class Autoregression(Timed):
    summary = "a linear model of the latest readings, the season and the inputs"
    prior = 0.05

    def learn(self, data: TrainingData, run: Run) -> Regression:
        rows, sensors, channels = data.past.values.shape
        lags = max(1, min(data.window, _MOST_LAGS, _MOST_LAGGED // channels))
        # The weights are shared, so a few sensors of a large network are enough to learn them.
        columns = evenly_spread(np.arange(sensors), max(_LEAST_SENSORS, _MOST_CELLS // rows))
        some = replace(data, past=data.past.only(columns))
        query, profile = some.sample, data.profile.of(columns)
        model = Regression(profile, data.period, lags, np.zeros(0), data.known.only(columns))
        lagged = model.lagged(query)
        usual = profile.held_out(some.past)[_now_and_later(query), :, 0].astype(np.float32)
        terms = model.terms(query, lagged, usual)
        change = profile.target.transform(some.past.at(query.rows)) - lagged[:, None, :, 0]
        weights = [
            _ridge(np.concatenate([lagged, terms[:, k]], -1, dtype=np.float64), change[:, k])
            for k in range(len(data.leads))
        ]
        return Regression(data.profile, data.period, lags, np.stack(weights), data.known)
