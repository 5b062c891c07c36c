import numpy as np
import pandas as pd
import pytest

from stgraph import InputError, SensorData
from stgraph.data.geometry import coordinates
from stgraph.data.timeline import calendar, future_times, seasonal_periods


def test_select_slice_and_mask():
    data = SensorData(np.array([[1, np.nan], [3, 4]])[..., None], pd.Index([5, 7]), ["a", "b"])
    assert data.select(["b", "a"]).mask[..., 0].tolist() == [[False, True], [True, True]]
    assert (data.slice(1).times.tolist(), data.slice(1).values.ravel().tolist()) == ([7], [3, 4])
    with pytest.raises(InputError, match="'c'"):
        data.select(["c"])
    with pytest.raises(InputError, match="shape"):
        data.with_values(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("freq", "slots", "days", "periods", "second"),
    [
        ("5min", 288, 7, (288, 2016), (1, 4)),
        ("h", 24, 7, (24, 168), (1, 4)),
        ("D", 1, 7, (7, 365), (0, 5)),
        ("B", 1, 5, (5, 261), (0, 0)),
        ("W-FRI", 1, 1, (52,), (0, 0)),
        ("MS", 1, 1, (12,), (0, 0)),
        ("YS", 1, 1, (), (0, 0)),
    ],
)
def test_calendar(freq, slots, days, periods, second):
    found = calendar(pd.date_range("2024-03-01", periods=2, freq=freq), freq)  # a Friday
    assert (found.slots_per_day, found.days_per_week) == (slots, days)
    assert (found.time_of_day[1], found.day_of_week[1]) == second
    assert seasonal_periods(freq) == periods


def test_integer_steps_have_no_calendar():
    assert calendar(pd.Index([3, 4]), 1).time_of_day.tolist() == [0, 0]
    assert seasonal_periods(1) == ()


def test_future_days_pass_a_midnight_that_does_not_exist():
    times = pd.DatetimeIndex(["2022-09-10"], tz="America/Santiago")
    data = SensorData(np.zeros((1, 1, 1)), times, ["a"], freq="D")
    assert future_times(data, 2).day.tolist() == [11, 12]


def test_coordinates():
    table = pd.DataFrame({"lon": [2.0, np.nan], "lat": [1.0, 3.0]}, index=["a", "b"])
    points, geographic = coordinates(table[:1])
    assert (points.tolist(), geographic) == ([[1, 2]], True)
    with pytest.raises(InputError, match="'b'"):
        coordinates(table)
    with pytest.raises(InputError, match="lat,lon or x,y"):
        coordinates(table[["lat"]])
