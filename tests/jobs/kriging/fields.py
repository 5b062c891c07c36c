"""Made-up fields in the plane, whose readings are known everywhere."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import stgraph as sg


def kriger(**options):
    return sg.Kriger(**{"steps": 0, "verbose": False, **options})


def scattered(count, side=100.0, seed=0):
    return np.random.default_rng(seed).uniform(-side / 2, side / 2, (count, 2))


def gaussian(points, steps, reach=60.0, nugget=0.02, seed=0):
    """`[steps, points]`, with an exponential covariance and a variance of about 1."""
    covariance = np.exp(-cdist(points, points) / reach) + nugget * np.eye(len(points))
    draws = np.random.default_rng(seed).normal(size=(steps, len(points)))
    return draws @ np.linalg.cholesky(covariance).T


def network(points, values, sensors, channels=("value",), **columns):
    """The first `sensors` points as data; the others as places, and their readings."""
    ids = pd.Index([f"n{i:03}" for i in range(len(points))])
    table = pd.DataFrame(points, ids, ["x", "y"]).assign(**columns)
    values = values.reshape(len(values), len(points), -1)
    times = pd.RangeIndex(len(values))
    data = sg.SensorData(values[:, :sensors], times, ids[:sensors], channels, sensors=table)
    return data, table[sensors:], values[:, sensors:, 0]


def error(field, truth):
    return np.abs(field.estimate - truth).mean()


def covered(field, truth):
    return (field.lower <= truth) & (truth <= field.upper)
