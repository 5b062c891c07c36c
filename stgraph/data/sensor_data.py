"""The readings of a sensor network, on a regular time axis."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stgraph.data.inputs import Inputs
from stgraph.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class SensorData:
    """What `stgraph.read` returns and every estimator takes.

    Attributes:
        values: float64 `[time, sensor, channel]`, NaN where missing. Channel 0 is the target.
        times: a regular `DatetimeIndex` in local time, or an index of integer steps.
        ids: the sensors' ids, spelled as in the input.
        channels: the channels' names.
        freq: a pandas frequency alias, or the integer step.
        sensors: a table indexed by id, with `lat`, `lon` or `x`, `y` and any attributes. It may
            hold ids that have no readings.
        edges: a table `source, target, weight`. Its ids may name places or new series.
        notes: what was assumed or changed while reading.
        inputs: what `inputs=` gave, and the readings' columns of text.
        unit: the target's unit, where the file states it.
    """

    values: np.ndarray
    times: pd.Index
    ids: tuple[str, ...]
    channels: tuple[str, ...] = ("value",)
    freq: str | int = 1
    sensors: pd.DataFrame | None = None
    edges: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    inputs: Inputs | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(self.values, dtype=np.float64))
        for name in ("ids", "channels", "notes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        expected = (len(self.times), len(self.ids), len(self.channels))
        if self.values.shape != expected:
            raise InputError(
                f"values must have the shape [times, ids, channels] = {list(expected)}, "
                f"got {list(self.values.shape)}"
            )

    def __repr__(self) -> str:
        span = f", {self.times[0]} to {self.times[-1]}" if len(self.times) else ""
        return (
            f"SensorData({len(self.times)} steps of {self.freq}{span}, {len(self.ids)} sensors, "
            f"channels {list(self.channels)})"
        )

    @property
    def mask(self) -> np.ndarray:
        """Boolean `[time, sensor, channel]`, true where observed."""
        return ~np.isnan(self.values)

    def select(self, ids: Iterable[str]) -> "SensorData":
        """The readings of these sensors, in this order. `sensors` and `edges` stay whole."""
        ids = tuple(ids)
        position = {name: column for column, name in enumerate(self.ids)}
        for name in ids:
            if name not in position:
                raise InputError(f"sensor {name!r} has no readings")
        columns = np.array([position[name] for name in ids], dtype=np.intp)
        return replace(self, values=self.values.take(columns, axis=1), ids=ids)

    def slice(self, start: int | None = None, stop: int | None = None) -> "SensorData":
        """The rows `start:stop`, as a view. `inputs` stay whole."""
        return replace(self, values=self.values[start:stop], times=self.times[start:stop])

    def with_values(self, values: np.ndarray) -> "SensorData":
        """The same network with other readings of the same shape."""
        return replace(self, values=values)
