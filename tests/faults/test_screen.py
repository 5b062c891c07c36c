"""`screen` names what is blatant, and passes every real extreme."""

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.data.shop import simulate_shop
from stgraph.faults import screen

WEATHER = sg.simulate_network(30, 500)[0]


def network(values):
    values = np.asarray(values, float)
    values = values if values.ndim == 3 else values[..., None]
    steps, sensors, channels = values.shape
    ids, names = [f"s{n}" for n in range(sensors)], [f"c{n}" for n in range(channels)]
    return sg.SensorData(values, pd.RangeIndex(steps), ids, names)


def readings(kind, shape=(600, 30)):
    rng = np.random.default_rng(1)
    days = rng.normal(size=(shape[0], 1))
    return {
        "weather": lambda: WEATHER.values[..., 0].copy(),
        "dust": lambda: (20 * np.exp(0.45 * days + rng.normal(0, 0.25, shape))).round(1),
        "counts": lambda: rng.poisson(20, shape).astype(float),
        "rare": lambda: rng.poisson(0.3, shape).astype(float),
        "rain": lambda: (rng.gamma(0.7, 9, shape) * (days > 0.5)).round(1),
        "shop": lambda: simulate_shop().values[..., 0],
    }[kind]()


def wild(values):
    found = screen(network(values)).wild
    return set() if found is None else set(map(tuple, np.argwhere(found[..., 0]).tolist()))


def foreign(values):
    return np.flatnonzero(screen(network(values)).other_units).tolist()


KINDS = ["weather", "dust", "counts", "rare", "rain", "shop"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", [np.s_[:], np.s_[:1], np.s_[:5], np.s_[:, :1], np.s_[:1, :1]])
def test_clean_readings_pass(kind, part):
    found = screen(network(readings(kind)[part]))
    assert found.wild is None and not found.other_units.any() and not found.notes


@pytest.mark.parametrize("fill", [np.nan, 0, 7])
def test_readings_that_never_move_pass(fill):
    assert not screen(network(np.full((50, 6), fill))).notes


@pytest.mark.parametrize("kind", ["weather", "dust", "counts"])
@pytest.mark.parametrize("value", [985, 6553.5, -9999, 9.97e36, np.inf])
@pytest.mark.parametrize("sensors", [1, 30])
def test_one_wild_cell_is_found(kind, value, sensors):
    values = readings(kind)[:, :sensors]
    values[200, 0] = value
    assert wild(values) == {(200, 0)}


def test_several_wild_cells_are_found_beside_a_release():
    values, cells = readings("weather"), {(0, 1): 985, (90, 2): 6553.5, (499, 3): 6553.5}
    values[300:303, 5:8] += [[100], [400], [150]]
    for cell, value in cells.items():
        values[cell] = value
    assert wild(values) == set(cells)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize("value", [-888, 9.97e36])
def test_a_sentinel_is_found(kind, share, value):
    values = readings(kind)
    rows = np.random.default_rng(0).permutation(len(values))[: round(share * len(values))]
    values[rows, 3] = value
    assert wild(values) == {(row, 3) for row in rows}


def test_a_run_of_one_wild_value_is_found():
    values = readings("weather")
    values[100:110, 4] = 9999
    assert wild(values) == {(row, 4) for row in range(100, 110)}


def test_the_note_names_sensor_time_value_and_channel():
    values = np.stack([readings("weather")] * 2, -1)
    values[7, 2, 1] = 6553.5
    found = screen(network(values))
    assert np.argwhere(found.wild).tolist() == [[7, 2, 1]]
    assert found.notes == ("sensor 's2' has 6553.5 at 7, which cannot be a reading of 'c1'",)


@pytest.mark.parametrize(
    ("kind", "cells", "added"),
    [
        pytest.param("weather", np.s_[200, 4:7], [2000, 300, 150], id="release"),
        pytest.param("dust", np.s_[200, 4:7], 5000, id="release, seen alike"),
        pytest.param("dust", np.s_[200:205, 4], [150, 900, 4000, 700, 200], id="plume"),
        pytest.param("rain", np.s_[200, 4], 350, id="cloudburst"),
        pytest.param("counts", np.s_[200, 4], 250, id="promotion"),
        pytest.param("shop", np.s_[100:107, 4], 3000, id="promotion week"),
        pytest.param("rare", np.s_[200, 4], 1000, id="bulk order"),
        pytest.param("rare", np.s_[::100, 4], 500, id="standing order"),
        pytest.param("rare", np.s_[200:205, 4], [30, 400, 9000, 2000, 80], id="outbreak"),
        pytest.param("counts", np.s_[-1, 4], 1000, id="shift at the last row"),
        pytest.param("weather", np.s_[-1], 9000, id="all shift at the last row"),
        pytest.param("weather", np.s_[-6:, 4], 9000, id="shift before the end"),
        pytest.param("counts", np.s_[::50, 4], -25, id="returns"),
    ],
)
def test_real_extremes_stay(kind, cells, added):
    values = readings(kind)
    values[cells] += added
    assert not wild(values)


def test_a_heavy_tail_and_large_magnitudes_stay():
    rng = np.random.default_rng(0)
    assert not wild(rng.pareto(1.2, (150, 400)))
    assert not wild(readings("dust") * 1e18)


@pytest.mark.parametrize(
    ("gain", "offset"), [(1.8, 32), (1, 273.15), (1000, 0), (0.001, 0), (100, 0)]
)
@pytest.mark.parametrize("columns", [[7], [0, 7, 8, 20]])
def test_sensors_in_other_units_are_named(gain, offset, columns):
    values = readings("weather")
    values[:, columns] = gain * values[:, columns] + offset
    found = screen(network(values))
    assert np.flatnonzero(found.other_units).tolist() == columns
    assert found.wild is None and f"'s{columns[0]}'" in found.notes[0]


def test_celsius_among_fahrenheit_is_named():
    values = readings("weather")
    values[:, 1:] = 1.8 * values[:, 1:] + 32
    assert foreign(values) == [0]


@pytest.mark.parametrize(
    ("kind", "gain", "offset"),
    [("weather", 0.9, -25), ("dust", 2, 30), ("dust", 10, 0), ("counts", 1.8, 32)],
    ids=["mountain top", "street", "smelter", "larger shop"],
)
def test_a_sensor_that_differs_is_not_in_other_units(kind, gain, offset):
    values = readings(kind)
    values[:, 7] = gain * values[:, 7] + offset
    assert not foreign(values)


@pytest.mark.parametrize("deviation", [0.5, 1, 2, 3])
def test_series_of_all_sizes_are_not_in_other_units(deviation):
    sizes = np.random.default_rng(0).lognormal(0, deviation, 300)
    assert not foreign(readings("counts", (100, 300)) * sizes)
