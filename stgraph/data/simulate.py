"""A made-up network of thermometers, for the demo, the examples and tests."""

import numpy as np
import pandas as pd

from stgraph.data.sensor_data import SensorData

_WIDTH_KM, _HEIGHT_KM = 120.0, 80.0
_SOUTH, _WEST = 46.0, 2.0
_KM_PER_DEGREE_NORTH = 111.2
_KM_PER_DEGREE_EAST = _KM_PER_DEGREE_NORTH * np.cos(np.radians(_SOUTH))
_HILLS = ((30.0, 52.0, 17.0, 1100.0), (88.0, 24.0, 13.0, 800.0), (98.0, 64.0, 10.0, 500.0))
_WIND_KM_PER_HOUR = np.array([11.0, 3.0])
_WAVES = 48


def _elevation(km: np.ndarray) -> np.ndarray:
    hills = [
        height * np.exp(-((km - (x, y)) ** 2).sum(axis=1) / (2 * radius**2))
        for x, y, radius, height in _HILLS
    ]
    return 120 + np.sum(hills, axis=0)


def _km(places: pd.DataFrame) -> np.ndarray:
    east = (places["lon"] - _WEST) * _KM_PER_DEGREE_EAST
    north = (places["lat"] - _SOUTH) * _KM_PER_DEGREE_NORTH
    return np.column_stack([east, north])


def terrain(places: pd.DataFrame) -> np.ndarray:
    """The simulated elevation, in metres, at each row's `lat` and `lon`."""
    return _elevation(_km(places))


def _table(km: np.ndarray, prefix: str) -> pd.DataFrame:
    columns = {
        "lat": (_SOUTH + km[:, 1] / _KM_PER_DEGREE_NORTH).round(4),
        "lon": (_WEST + km[:, 0] / _KM_PER_DEGREE_EAST).round(4),
        "elevation": _elevation(km).round(),
    }
    ids = [f"{prefix}{number:02}" for number in range(1, len(km) + 1)]
    return pd.DataFrame(columns, index=pd.Index(ids, name="sensor"))


def _weather(km: np.ndarray, hour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[hours, points]`: a smooth field of unit deviation, which drifts with the wind."""
    wave_numbers = rng.normal(size=(_WAVES, 2)) / rng.uniform(22, 90, size=(_WAVES, 1))
    rates = wave_numbers @ _WIND_KM_PER_HOUR + rng.normal(0, 0.04, _WAVES)
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    waves = np.exp(1j * (phases - hour * rates)) @ np.exp(1j * wave_numbers @ km.T)
    return np.sqrt(2 / _WAVES) * waves.real


def _temperature(km: np.ndarray, steps: int, rng: np.random.Generator) -> np.ndarray:
    """`[steps, points]`: colder uphill, a daily cycle, and weather that drifts with the wind."""
    hour = np.arange(steps)[:, None]
    elevation = _elevation(km)
    daily = (4.5 - elevation / 500) * np.cos(2 * np.pi * (hour - 15) / 24)
    return 17 - 0.0065 * elevation + daily + 2.2 * _weather(km, hour, rng)


def dust(places: pd.DataFrame, days: int = 365, seed: int = 0) -> np.ndarray:
    """`[days from 1 January, places]`: PM10 in µg/m³, which winter traps in the lowlands."""
    rng, km, day = np.random.default_rng(seed), _km(places), np.arange(days)[:, None]
    winter = (1 + np.cos(2 * np.pi * (day - 15) / 365)) / 2
    episodes = np.convolve(rng.normal(size=days + 4), np.ones(5) / np.sqrt(5), "valid")[:, None]
    lasting, passing = _weather(2 * km, day[:1], rng), _weather(km, 24 * day, rng)
    uphill = _elevation(km) / 1000 * (0.4 + 0.6 * winter)
    return 23 * np.exp(0.6 * winter + 0.3 * episodes + 0.12 * lasting + 0.2 * passing - uphill)


def simulate_network(
    sensors: int = 40, steps: int = 336, places: int = 8, *, gaps: bool = True, seed: int = 0
) -> tuple[SensorData, pd.DataFrame]:
    """Hourly temperatures at sensors `S01`, `S02`, ..., and places `P01`, ... that have none.

    Sensors and places have the columns `lat`, `lon` and `elevation`. With `gaps`, a few single
    readings are lost, and one sensor in four is down for some hours.
    """
    rng = np.random.default_rng(seed)
    extent = np.array([_WIDTH_KM, _HEIGHT_KM])
    km = rng.uniform(size=(sensors, 2)) * extent
    values = _temperature(km, steps, rng) + rng.normal(0, 0.15, (steps, sensors))
    place_table = _table(rng.uniform(0.15, 0.85, (places, 2)) * extent, "P")
    if gaps:
        values[rng.random(values.shape) < 0.02] = np.nan
        for column in range(0, sensors, 4):
            start = rng.integers(steps)
            values[start : start + 1 + rng.integers(1 + steps // 10), column] = np.nan
    sensor_table = _table(km, "S")
    data = SensorData(
        values=values.round(2)[..., None],
        times=pd.date_range("2024-06-01", periods=steps, freq="h", name="time"),
        ids=tuple(sensor_table.index),
        channels=("temperature",),
        freq="h",
        sensors=sensor_table,
    )
    return data, place_table
