import numpy as np
import pandas as pd

import stgraph as sg


def table(values, freq=1, start="2024-01-01", tz=None, channels=("value",)):
    values = np.asarray(values, float).reshape(len(values), -1, len(channels))
    times = pd.RangeIndex(0, freq * len(values), freq) if isinstance(freq, int) else None
    if times is None:
        times = pd.date_range(start, periods=len(values), freq=freq, tz=tz)
    return sg.SensorData(
        values, times, [f"n{i:02}" for i in range(values.shape[1])], channels, freq
    )


def forecaster(**options):
    return sg.Forecaster(**{"horizon": 3, "steps": 10, "verbose": False, **options})


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)
