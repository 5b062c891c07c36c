"""Means, bounds and totals on readings that are skewed, bounded, dirty or themselves estimates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.baselines.variogram import Variogram
from stgraph.errors import DataWarning
from stgraph.jobs.kriging import answers
from stgraph.jobs.kriging.methods.kriging import Kriged, Kriging
from stgraph.jobs.kriging.query import Query, Steps
from stgraph.jobs.kriging.series import Series
from stgraph.jobs.kriging.sites import Covariates, Sensors
from tests.jobs.kriging.fields import covered, error, gaussian, kriger, network, scattered

POINTS = scattered(140)
NORMAL = gaussian(POINTS, 400, nugget=0.1)


@pytest.fixture(scope="module")
def plain():
    data, places, truth = network(POINTS, 20 + NORMAL, 40)
    return kriger().fit(data), data, places, truth


@pytest.mark.parametrize("options", [{}, {"method": "network", "steps": 30, "batch_size": 32}])
def test_rain_has_an_unbiased_mean_and_bounds_that_hold_when_it_pours(options):
    data, places, truth = network(POINTS, 8 * np.maximum(NORMAL - 0.4, 0) ** 2, 40)
    model = kriger(**options).fit(data)
    assert options.get("method", "root-kriging") in model.weights_
    field = model.estimate(data, places, level=90)
    assert field.estimate.mean() == pytest.approx(truth.mean(), rel=0.08)
    assert field.lower.min() == 0
    assert (
        0.85
        < covered(field, truth)[field.estimate > np.quantile(field.estimate, 0.9)].mean()
        < 0.95
    )
    ordinary = kriger(method="kriging").fit(data).estimate(data, places)
    assert error(model.estimate(data, places, point="median"), truth) < 0.95 * error(
        ordinary, truth
    )


def test_nothing_passes_a_limit_at_which_readings_pile_up():
    data, places, truth = network(POINTS, np.minimum(95 + 12 * NORMAL, 100), 40)
    field = kriger().fit(data).estimate(data, places, level=90)
    assert field.estimate.max() <= field.upper.max() == 100
    assert covered(field, truth).mean() > 0.86


def test_directions_are_refused_as_angles():
    data, *_ = network(POINTS, (10 * NORMAL) % 360, 40)
    with pytest.raises(sg.InputError, match="does not take angles"):
        kriger().fit(data)


def test_a_sensor_in_other_units_is_named_and_spoils_nothing(plain):
    _, data, places, truth = plain
    values = data.values.copy()
    values[:, 3] += 273.15
    dirty, others = data.with_values(values), data.select(np.delete(data.ids, 3).tolist())
    at = pd.concat([places, data.sensors[3:4]])
    with pytest.warns(DataWarning, match="n003"):
        found = kriger().fit(dirty).layers(dirty, at, level=90)
    expected = kriger().fit(others).layers(others, at, level=90)
    for name, numbers in expected.numbers.items():
        np.testing.assert_allclose(found.numbers[name], numbers, atol=1e-6)
    assert found.flags["suspect"][:, -1].all() and found.flags["suspect"].mean() < 0.2


def test_a_wild_cell_is_left_out_and_flags_its_surroundings(plain):
    model, data, places, _ = plain
    values, at = data.values.copy(), pd.concat([places, data.sensors[3:4]])
    values[7, 3] = 9.97e36
    with pytest.warns(DataWarning, match="n003"):
        table = model.predict(data.with_values(values), at)
    assert table["estimate"].between(10, 30).all()
    assert set(table["time"][table["flag"] == "suspect"]) == {7}


@pytest.mark.parametrize("side", [8, 100])
def test_a_districts_mean_has_honest_bounds(side):
    points = np.vstack([POINTS[:40], scattered(100, side=side, seed=5)])
    data, places, truth = network(points, gaussian(points, 400, nugget=0.1), 40)
    field = kriger().fit(data).estimate(data, places, level=90, by="all")
    assert 0.8 < covered(field, truth.mean(1, keepdims=True)).mean() < 0.97


def test_a_years_mean_has_honest_bounds():
    lasting = 0.5 * gaussian(POINTS, 1, nugget=0.1, seed=1)
    data, places, truth = network(POINTS, NORMAL + lasting, 60)
    model = kriger().fit(data)
    each, year = (model.estimate(data, places, level=90, per=per) for per in (None, "all"))
    assert 0.8 < covered(year, truth.mean(0)).mean() < 0.98
    assert (year.upper - year.lower).mean() < 0.6 * (each.upper - each.lower).mean()


@pytest.mark.parametrize("refit", [False, True])
def test_forecasts_carry_their_bounds_and_lose_their_unsupported_rows(plain, refit):
    model, data, places, truth = plain
    missed = 0.8 * gaussian(POINTS, 400, reach=300, seed=2)
    table = pd.DataFrame(data.values[..., 0], data.times.rename("time"), data.ids)
    table = table.rename_axis(columns="sensor").stack().rename("estimate").reset_index()
    table = table.assign(lower=table["estimate"] - 1.33, upper=table["estimate"] + 1.33, flag="")
    table.loc[table["sensor"] == "n003", ["estimate", "flag"]] = 23.0, "unsupported"
    sensors = data.sensors.rename_axis("sensor").reset_index()
    forecasts = sg.read(table, sensors=sensors)
    model = kriger().fit(forecasts) if refit else model
    with pytest.warns(DataWarning, match="taken to be 90% intervals"):
        field, whole = (model.estimate(forecasts, places, level=90, by=x) for x in (None, "all"))
    assert 0.86 < covered(field, truth + missed[:, 40:]).mean() < 0.95
    others = data.select(np.delete(data.ids, 3).tolist())
    np.testing.assert_allclose(field.estimate, model.estimate(others, places).estimate, atol=1e-6)
    assert 0.85 < covered(whole, (truth + missed[:, 40:]).mean(1, keepdims=True)).mean() < 0.97


@pytest.mark.parametrize("outputs", [{"above": 20.0}, {"per": 7}, {"by": "all"}])
def test_blocks_change_nothing(plain, monkeypatch, outputs):
    model, data, places, _ = plain
    values = data.values[:30].copy()
    values[11] = np.nan
    data = replace(data.slice(0, 30), values=values)
    expected = model.predict(data, places, level=80, **outputs)
    for name, size in (("_BLOCK_CELLS", 1), ("_FEWEST_PLACES", 40), ("_MOST_BLOCK_CELLS", 800)):
        monkeypatch.setattr(answers, name, size)
    pd.testing.assert_frame_equal(model.predict(data, places, level=80, **outputs), expected)


def test_the_median_is_zero_where_most_gauges_around_are_dry():
    points = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]], float)
    values = np.array([[9.0, 0, 0, 0, 0], [9, 9, 9, 0, 0]])
    data, places, _ = network(points, values, 4)
    sensors = Sensors.of(data, np.array(data.ids, object), Covariates())
    steps = Steps(sensors.ids, Series(values, np.arange(4)), np.arange(2))
    method = Kriging(Variogram(np.eye(2), 1.0, 0.1, np.zeros(0), np.zeros(0)), roots=True)
    found = method.predict(Query(steps, sensors.layout(places), places.index.to_numpy()))
    np.testing.assert_allclose(found.mean[:, 0], [9 / 4, 27 / 4])
    np.testing.assert_allclose(found.median[:, 0], [0, (9 / 4) ** 2])
    below = np.array([[-0.1]])
    assert not np.signbit(method.median(below, Kriged(values, None, below, below, wet=below)))


def test_too_much_to_add_up_at_once_is_refused_before_a_fit(monkeypatch):
    points = scattered(20)
    data, places, _ = network(points, gaussian(points, 30), 10)
    monkeypatch.setattr(answers, "MAX_JOINT_CELLS", 299)
    kriger().check_places(data, places, by="all")
    with pytest.raises(sg.InputError, match="300 estimates, and per with by"):
        kriger().check_places(data, places, by="all", per=7)


def test_the_network_follows_edges_with_skewed_readings():
    """Four streams that are often dry, with gauges that are mixed up on the map."""
    stream = np.arange(24) % 4
    flows = np.maximum(np.random.default_rng(0).normal(size=(100, 4)), 0)[:, stream] ** 2
    data, places, truth = network(scattered(24), flows, 20)
    ids = np.array([*data.ids, *places.index])
    source, target = np.nonzero(stream[:, None] == stream)
    edges = pd.DataFrame({"source": ids[source], "target": ids[target], "weight": 1.0})
    data = replace(data, edges=edges)
    model = kriger(method="network", steps=2).fit(data)
    for point in ("mean", "median"):
        found = model.estimate(data, places, point=point).estimate
        assert np.abs(found - truth).mean() < 0.1 * truth.mean()
