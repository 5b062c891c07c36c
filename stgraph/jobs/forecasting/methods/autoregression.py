"""One linear model per lead, shared by all sensors."""

from dataclasses import dataclass, replace

import numpy as np

from stgraph.baselines.forecasting import last_value, seasonal_value
from stgraph.core.method import Estimate, Method
from stgraph.core.records import record
from stgraph.data.profile import Profile
from stgraph.jobs.forecasting.query import Query, TrainingData
from stgraph.training.run import Run

_MOST_LAGS = 48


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

    It reads the latest `lags` rows of every channel, the historical average and the seasonal value.
    """

    profile: Profile
    period: int
    lags: int
    weights: np.ndarray  # [lead, feature]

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
        return np.stack(np.broadcast_arrays(later - now, now, seasonal - lagged[:, None, :, 0]), -1)

    def predict(self, query: Query) -> Estimate:
        target, lagged = self.profile.target, self.lagged(query)
        terms = self.terms(
            query, lagged, self.profile.at(query.past, _now_and_later(query))[..., 0]
        )
        shared, own = np.split(self.weights, [lagged.shape[-1]], axis=1)
        change = (lagged @ shared.T).swapaxes(1, 2) + (terms @ own[:, :, None])[..., 0]
        last = last_value(query.past, query.origins, target.mean)
        return Estimate(last[:, None] + change * target.scale)


class Autoregression(Method[TrainingData, Query]):
    summary = "a linear model of the latest readings and the season"

    def learn(self, data: TrainingData, run: Run) -> Regression:
        query, profile = data.sample, data.profile
        model = Regression(profile, data.period, min(data.window, _MOST_LAGS), np.zeros(0))
        lagged = model.lagged(query)
        terms = model.terms(query, lagged, data.held_out_profile[_now_and_later(query), :, 0])
        change = profile.target.transform(data.past.at(query.rows)) - lagged[:, None, :, 0]
        weights = [
            _ridge(np.concatenate([lagged, terms[:, k]], -1, dtype=np.float64), change[:, k])
            for k in range(len(data.leads))
        ]
        return replace(model, weights=np.stack(weights))
