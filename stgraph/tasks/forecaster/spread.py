"""How wide a forecast's interval is: by lead, by sensor and by how unsettled the window was."""

from dataclasses import dataclass

import numpy as np

from stgraph.data.past import Past
from stgraph.io.model_file import Tree
from stgraph.tasks.intervals import Calibration

_RECENT_STEPS = 24
_STALE_WIDENING = 3.0


def _mean(values: np.ndarray, axis: int | tuple[int, ...], prior: float = 0.0) -> np.ndarray:
    """The mean of the known values and of `prior` ones; NaN where there is nothing to average."""
    count = np.count_nonzero(~np.isnan(values), axis) + prior
    return (np.nansum(values, axis) + prior) / np.where(count > 0, count, np.nan)


def _unrest(past: Past, origins: np.ndarray, usual_step: np.ndarray, horizon: int) -> np.ndarray:
    """`[origin, 1, sensor]`: the mean of the usual and the recent step, raised by a silence."""
    rows = origins[:, None] - np.arange(_RECENT_STEPS + 1)
    recent = _mean(np.abs(np.diff(past.at(rows), axis=1)), 1)
    step = (usual_step + np.where(np.isnan(recent), usual_step, recent)) / 2
    staleness = np.sqrt(1 + past.age(origins) / horizon).clip(max=_STALE_WIDENING)
    return (step * staleness)[:, None]


@dataclass(frozen=True)
class Spread:
    """A model of the error's size, and the conformal calibration that makes it an interval."""

    horizon: int
    usual_step: np.ndarray  # [sensor]
    factor: np.ndarray  # [lead, sensor], never falling with the lead
    calibration: Calibration

    @classmethod
    def fit(
        cls, past: Past, origins: np.ndarray, leads: np.ndarray, estimate: np.ndarray
    ) -> "Spread":
        """Calibrate on held-out forecasts `estimate` from `origins`."""
        horizon = int(leads[-1])
        step = _mean(np.abs(np.diff(past.latest[..., 0], axis=0)), 0)
        typical = float(np.median(step[step > 0])) if (step > 0).any() else 1.0
        truth = past.at(origins[:, None] + leads)
        if (step > 0).any():
            truth[..., step == 0] = np.nan  # perfect forecasts that would narrow all the others
        step = np.where(step > 0, step, np.where(np.isnan(step), typical, 1e-3 * typical))
        unrest = _unrest(past, origins, step, horizon)
        errors = np.abs(estimate - truth) / unrest

        by_lead = _mean(errors, (0, 2))
        # Beyond the furthest lead that could be checked, errors grow as a random walk's do.
        checked = np.maximum.accumulate(np.where(np.isnan(by_lead), 0, np.arange(len(leads))))
        by_lead = np.fmax(by_lead[checked], 1e-9) * np.sqrt(leads / leads[checked])
        by_lead = np.maximum.accumulate(by_lead)[:, None]
        # A sensor's own errors count for half once it has about 20 forecasts that do not overlap.
        by_sensor = _mean(errors / by_lead, (0, 1), prior=20 * horizon * len(leads))
        factor = by_lead * by_sensor
        return cls(horizon, step, factor, Calibration.fit(truth, estimate, unrest * factor))

    def bounds(
        self, past: Past, origins: np.ndarray, estimate: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        spread = _unrest(past, origins, self.usual_step, self.horizon) * self.factor
        return self.calibration.bounds(estimate, spread, level)

    @classmethod
    def restore(cls, state: Tree) -> "Spread":
        """Undo `dataclasses.asdict`."""
        return cls(**{**state, "calibration": Calibration(**state["calibration"])})
