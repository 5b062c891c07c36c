"""Running sums of errors, so that a backtest of any length is scored in bounded memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stgraph.core import evidence
from stgraph.data.sensor_data import SensorData
from stgraph.data.timeline import seasonal_periods

_CONFIDENCE = 0.975
_BLOCKS = (4, 16)


def naive_errors(data: SensorData, rows: int) -> np.ndarray:
    """`[N]`: MASE's divisor, each series' mean change over a season within the first `rows`."""
    lag = next((period for period in seasonal_periods(data.freq)[:1] if 2 * period <= rows), 1)
    change = np.abs(data.values[lag:rows, :, 0] - data.values[: max(rows - lag, 0), :, 0])
    total, count = np.nansum(change, 0), np.count_nonzero(change == change, 0)
    return np.where(total > 0, total / np.maximum(count, 1), np.inf)


def _add(
    sums: dict[str, np.ndarray], name: str, member: np.ndarray, values: np.ndarray | None
) -> None:
    before = sums.get(name, np.zeros(0))
    found = np.bincount(member, values, len(before)).astype(np.float64)
    found[: len(before)] += before
    sums[name] = found


class Tally:
    """Sums for each method, by "time", by "sensor" and by the keys in `by`."""

    def __init__(self, by: Sequence[str] = ()) -> None:
        self.by = ("sensor", *by)
        self._shared: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        self._own: dict[tuple[str, str], dict[str, np.ndarray]] = defaultdict(dict)

    def add(
        self,
        truth: np.ndarray,
        keys: Mapping[str, np.ndarray],
        naive: np.ndarray,
        points: Mapping[str, tuple[np.ndarray, np.ndarray]],
        inside: np.ndarray | None,
    ) -> None:
        """Flat cells, with each method's mean and median, and whether the interval held them."""
        size = np.abs(truth)
        relative, scaled = 1 / np.where(size > 0, size, np.inf), 1 / naive[keys["sensor"]]
        shared = {"cells": None, "size": size, "nonzero": size > 0, "scalable": scaled > 0}
        if inside is not None:
            shared |= {"bounded": None, "inside": inside}
        _add(self._shared["time"], "cells", keys["time"], None)
        for key in self.by:
            for name, values in shared.items():
                _add(self._shared[key], name, keys[key], values)
        for method, (mean, median) in points.items():
            error, absolute = mean - truth, np.abs(median - truth)
            own = {"error": error, "squared": np.square(error), "absolute": absolute}
            own |= {"relative": absolute * relative, "scaled": absolute * scaled}
            _add(self._own[method, "time"], "absolute", keys["time"], absolute)
            for key in self.by:
                for name, values in own.items():
                    _add(self._own[method, key], name, keys[key], values)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _ in self._own))

    def _sums(self, method: str, key: str) -> pd.DataFrame:
        """A method that missed a fit has no score on all the cells."""
        sums = self._shared[key] | self._own[method, key]
        table = pd.DataFrame({name: pd.Series(values) for name, values in sums.items()})
        return table[table["cells"] > 0]

    def scores(self, method: str, key: str | None = None) -> pd.DataFrame:
        """One row for each value of `key`, or one in all."""
        sums = self._sums(method, key or "sensor")
        if key is None:
            sums = sums.sum(skipna=False).to_frame().T
        columns = {
            "MAE": sums["absolute"] / sums["cells"],
            "RMSE": np.sqrt(sums["squared"] / sums["cells"]),
            "MAPE": 100 * sums["relative"] / sums["nonzero"],
            "WAPE": 100 * sums["absolute"] / sums["size"].where(sums["size"] > 0),
            "MASE": sums["scaled"] / sums["scalable"],
            "bias": sums["error"] / sums["cells"],
            "cells": sums["cells"].astype(np.int64),
        }
        return pd.DataFrame(columns)

    def coverage(self, key: str | None = None) -> pd.Series:
        """The percentage of cells inside their intervals."""
        sums = self._shared[key or "sensor"]
        inside, count = (pd.Series(sums.get(name, np.zeros(1))) for name in ("inside", "bounded"))
        if key is None:
            inside, count = pd.Series([inside.sum()]), pd.Series([count.sum()])
        return (100 * inside / count)[(count > 0) | (key is None)]

    def margin(self, method: str, other: str, *, new_sensors: bool) -> float:
        """Half the width of a 95% interval for the difference between two methods' MAE.

        Errors are correlated in time, so the test rows count as a few long blocks.
        """
        margins = []
        for key in ("time", "sensor")[: 1 + new_sensors]:
            own, theirs = (self._sums(name, key) for name in (method, other))
            totals, counts = (
                (own["absolute"] - theirs["absolute"]).to_numpy(),
                own["cells"].to_numpy(),
            )
            if key == "time":
                block = (
                    np.arange(len(own)) * int(np.clip(len(own) ** (1 / 3), *_BLOCKS)) // len(own)
                )
                totals, counts = np.bincount(block, totals), np.bincount(block, counts)
            margins.append(evidence.margin(totals, counts, _CONFIDENCE))
        return max(margins) if np.isfinite(margins).all() else np.nan
