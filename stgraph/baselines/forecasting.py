"""Classical forecasts: last value, seasonal value, historical average and autoregression.

`origins` are the last rows that may be read, and a forecast is `[origin, lead, sensor]`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stgraph.data.metrics import mae
from stgraph.data.past import Past, evenly_spread
from stgraph.data.profile import Profile

METHODS = ("last-value", "seasonal", "historical-average", "autoregression")

_MOST_LAGS = 48
_MOST_EXAMPLES = 40_000
_SEASONS_TRIED = 4


def last_value(past: Past, origins: np.ndarray, profile: Profile) -> np.ndarray:
    """`[origin, sensor]`: the latest reading, or the sensor's mean if there is none."""
    latest = past.latest[origins, :, 0]
    return np.where(np.isnan(latest), profile.target.mean, latest)


def seasonal_value(
    past: Past, origins: np.ndarray, leads: np.ndarray, period: int, profile: Profile
) -> np.ndarray:
    """The latest known reading at the same point of the season, or else the last value."""
    rows = origins[:, None] + leads - period * -(-leads // period)
    found = past.at(rows)
    for seasons in range(1, _SEASONS_TRIED):
        np.copyto(found, past.at(rows - seasons * period), where=np.isnan(found))
    return np.where(np.isnan(found), last_value(past, origins, profile)[:, None], found)


def _lags(past: Past, origins: np.ndarray, lags: int, profile: Profile) -> np.ndarray:
    """`[origin, sensor, feature]`: the latest z-scores, their gaps to the earlier ones, and 1."""
    rows = (origins[:, None] - np.arange(lags)).clip(0)
    scores = profile.scaler.transform(past.latest[rows])
    last = np.nan_to_num(scores[:, :1])
    steps = np.concatenate([last, np.nan_to_num(scores[:, 1:] - last)], 1).swapaxes(1, 2)
    steps = steps.reshape(*steps.shape[:2], -1)
    return np.concatenate([steps, np.ones_like(steps[..., :1])], -1)


def _seasonal_terms(lagged: np.ndarray, usual: np.ndarray, seasonal: np.ndarray) -> np.ndarray:
    """`[origin, lead, sensor, 3]`, from `usual` at the origin and then at each lead."""
    now, later = usual[:, :1], usual[:, 1:]
    last = lagged[:, None, :, 0]
    return np.stack(np.broadcast_arrays(later - now, now, seasonal - last), -1)


def _ridge(features: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least squares on the known targets, with each weight shrunk by one example's worth."""
    known = ~np.isnan(target)
    features, target = features[known], target[known]
    gram = features.T @ features
    penalty = gram.diagonal() / max(len(target), 1) + 1e-9
    return np.linalg.solve(gram + np.diag(penalty), features.T @ target)


@dataclass(frozen=True)
class ClassicalForecasts:
    """The four methods, fitted on the same rows.

    The autoregression is one linear model per lead, shared by all sensors. It predicts the change
    from the last value, in z-scores, from the latest `lags` rows of every channel, the historical
    average and the seasonal value.
    """

    leads: np.ndarray
    profile: Profile
    period: int
    lags: int
    weights: np.ndarray  # [lead, feature]

    @classmethod
    def fit(
        cls, past: Past, leads: np.ndarray, window: int, profile: Profile, held_out: np.ndarray
    ) -> "ClassicalForecasts":
        """`profile` was fitted on `past`, and `held_out` is its `Profile.held_out`."""
        most = max(8, min(_MOST_EXAMPLES, 100 * _MOST_EXAMPLES // len(leads)) // held_out.shape[1])
        origins = evenly_spread(np.arange(max(len(past) - 1, 1)), most)
        truth = past.at(origins[:, None] + leads)
        seasonal = {
            period: seasonal_value(past, origins, leads, period, profile)
            for period in profile.periods or (1,)
        }
        period = min(seasonal, key=lambda period: mae(truth, seasonal[period]))

        lags = min(window, _MOST_LAGS)
        lagged = _lags(past, origins, lags, profile)
        usual = held_out[origins[:, None] + np.append(0, leads), :, 0]
        terms = _seasonal_terms(lagged, usual, profile.target.transform(seasonal[period]))
        change = profile.target.transform(truth) - lagged[:, None, :, 0]
        weights = [
            _ridge(np.concatenate([lagged, terms[:, k]], -1, dtype=np.float64), change[:, k])
            for k in range(len(leads))
        ]
        return cls(leads, profile, period, lags, np.stack(weights))

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "ClassicalForecasts":
        """Undo `dataclasses.asdict`."""
        return cls(**{**state, "profile": Profile.restore(state["profile"])})

    @property
    def methods(self) -> tuple[str, ...]:
        """Those that apply: with no season, the seasonal value is the last value."""
        return tuple(method for method in METHODS if method != "seasonal" or self.period > 1)

    def forecast(self, method: str, past: Past, origins: np.ndarray) -> np.ndarray:
        leads, profile = self.leads, self.profile
        if method == "last-value":
            return last_value(past, origins, profile)[:, None].repeat(len(leads), 1)
        if method == "seasonal":
            return seasonal_value(past, origins, leads, self.period, profile)
        usual = profile.at(past, origins[:, None] + np.append(0, leads))[..., 0]
        if method == "historical-average":
            return profile.target.inverse(usual[:, 1:])
        lagged = _lags(past, origins, self.lags, profile)
        seasonal = profile.target.transform(self.forecast("seasonal", past, origins))
        terms = _seasonal_terms(lagged, usual, seasonal)
        shared, own = np.split(self.weights, [lagged.shape[-1]], axis=1)
        change = (lagged @ shared.T).swapaxes(1, 2) + (terms @ own[:, :, None])[..., 0]
        return last_value(past, origins, profile)[:, None] + change * profile.target.scale
