"""The rolling backtest: a forecast from every row of the test period."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from stgraph.data.metrics import Errors, corr, rse
from stgraph.data.past import Past

Forecast = Callable[[Past, np.ndarray], np.ndarray]
"""`(past, origins)` to `[origin, lead, sensor]`."""

Bounds = Callable[[Past, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""`(past, origins, forecast)` to its lower and upper bounds."""

_CELLS_PER_CHUNK = 500_000


class Backtest:
    """Scores forecasts from `origins`, a chunk at a time."""

    def __init__(self, past: Past, origins: np.ndarray, leads: np.ndarray) -> None:
        self._past, self._origins, self._leads = past, origins, leads
        self._totals: dict[str, dict[str, float]] = {}
        self._by_lead: dict[str, pd.DataFrame] = {}
        self._inside = np.zeros(len(leads))
        self._known = np.zeros(len(leads))

    def add(self, name: str, forecast: Forecast, bounds: Bounds | None = None) -> None:
        """Score one method. The coverage is that of the method that is given with `bounds`."""
        past, leads = self._past, self._leads
        size = max(1, _CELLS_PER_CHUNK // (max(len(leads), 12) * past.values.shape[1]))
        total, by_lead, single = Errors(), [Errors() for _ in leads], []
        for origins in np.split(self._origins, range(size, len(self._origins), size)):
            truth, estimate = past.at(origins[:, None] + leads), forecast(past, origins)
            total.add(truth, estimate)
            for k, errors in enumerate(by_lead):
                errors.add(truth[:, k], estimate[:, k])
            if len(leads) == 1:
                single.append(estimate[:, 0])
            if bounds is not None:
                lower, upper = bounds(past, origins, estimate)
                self._inside += ((lower <= truth) & (truth <= upper)).sum((0, 2))
                self._known += (~np.isnan(truth)).sum((0, 2))
        self._totals[name] = total.scores()
        if single:
            pair = past.at(self._origins + leads[0]), np.concatenate(single)
            self._totals[name] |= {"RSE": rse(*pair), "CORR": corr(*pair)}
        self._by_lead[name] = pd.DataFrame([errors.scores() for errors in by_lead], index=leads)

    def tables(self, rows: Mapping[str, str]) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """The scores and their details. `rows` maps each row's name to the method that it shows."""
        scores = pd.DataFrame([self._totals[method] for method in rows.values()], index=list(rows))
        by_lead = {row: self._by_lead[method] for row, method in rows.items()}
        details = {"horizons": pd.concat(by_lead, names=["method", "horizon"])}
        if self._known.any():
            share = 100 * pd.Series(self._inside) / self._known
            details["coverage"] = pd.DataFrame({"horizon": self._leads, "coverage": share})
        return scores.rename_axis("method"), details

    @property
    def coverage(self) -> float:
        """The percentage of readings inside their intervals."""
        return float(100 * self._inside.sum() / self._known.sum()) if self._known.any() else np.nan
