import numpy as np
import pytest
from pykrige.ok import OrdinaryKriging
from scipy import sparse

from stgraph.baselines import layout as layouts
from stgraph.baselines import spatial
from stgraph.baselines.kriging import heaviest, krige, krige_forms, leave_one_out
from stgraph.baselines.layout import SiteLayout, Sites
from stgraph.baselines.variogram import Variogram, fit_variogram
from stgraph.data.metrics import mae

NONE = np.zeros(0)
VARIOGRAM = Variogram(np.eye(2) / 3, sill=2.0, nugget=0.1, centre=NONE, drift=NONE)


def sites(points, covariates=None):
    points = np.array(points, float).reshape(-1, 2)
    return Sites(points, np.empty((len(points), 0)) if covariates is None else covariates, False)


def field(sensors, steps, variogram=VARIOGRAM, gaps=0.2):
    rng = np.random.default_rng(0)
    where = sites(rng.uniform(0, 10, (sensors, 2)))
    values = rng.normal(size=(steps, sensors)) @ np.linalg.cholesky(variogram.among(where)).T
    values[rng.random(values.shape) < gaps] = np.nan
    return values + 50, SiteLayout(where, sites(rng.uniform(0, 10, (9, 2))))


@pytest.mark.parametrize(("gaps", "lasting"), [(0.1, 1), (0.4, 1), (0.7, 1), (0.3, 6), (0.7, 6)])
def test_kriging_with_gaps_equals_pykrige_step_by_step(gaps, lasting):
    values, layout = field(30, 12, gaps=0)
    values += 0 * field(30, 12 // lasting, gaps=gaps)[0].repeat(lasting, 0)
    for row, ours in zip(values, krige(values, layout, VARIOGRAM), strict=True):
        known = ~np.isnan(row)
        # PyKrige's range is three of ours.
        parameters = {"psill": 2.0, "range": 9.0, "nugget": 0.1}
        rival = OrdinaryKriging(
            *layout.sensors.points[known].T, row[known], "exponential", parameters
        )
        np.testing.assert_allclose(ours, rival.execute("points", *layout.places.points.T)[0])


@pytest.mark.parametrize("gaps", [0.1, 0.4, 0.7])
def test_forms_of_the_readings_are_kriged_as_each_is_alone(gaps):
    values, layout = field(30, 12, gaps=gaps)
    forms = [np.sqrt, np.square]
    for found, form in zip(krige_forms(values, layout, VARIOGRAM, forms), forms, strict=True):
        np.testing.assert_allclose(found, krige(form(values), layout, VARIOGRAM))


@pytest.mark.parametrize("gaps", [0.2, 0.7])
def test_leave_one_out_equals_hiding_each_sensor(gaps):
    values, layout = field(12, 8, gaps=gaps)
    values[0, 1:], values[1] = np.nan, np.nan
    fast = leave_one_out(values, layout.sensors, VARIOGRAM)
    for hidden in np.eye(12, dtype=bool):
        slow = krige(values[:, ~hidden], layout.hide(hidden), VARIOGRAM)
        np.testing.assert_allclose(fast[:, hidden], slow + 0 * values[:, hidden])


def test_local_kriging_is_close_to_global_and_ignores_other_places(monkeypatch):
    values, layout = field(400, 5)
    local, alone = (krige(values, x, VARIOGRAM) for x in (layout, layout.only(slice(3, 4))))
    others = leave_one_out(values, layout.sensors, VARIOGRAM)
    np.testing.assert_allclose(alone, local[:, 3:4])
    monkeypatch.setattr(layouts, "GLOBAL_SENSORS", 400)
    layout = SiteLayout(layout.sensors[:], layout.places)
    np.testing.assert_allclose(local, krige(values, layout, VARIOGRAM), atol=0.02)
    best = mae(values, leave_one_out(values, layout.sensors, VARIOGRAM))
    assert mae(values, others) == pytest.approx(best, rel=0.003)


def test_the_fit_recovers_a_variogram_and_its_direction():
    truth = Variogram(np.diag([1 / 6, 1 / 2]), sill=2.0, nugget=0.2, centre=NONE, drift=NONE)
    values, layout = field(80, 2000, truth)
    found = fit_variogram(values, layout.sensors, universal=True)
    assert found.range == pytest.approx(truth.range, rel=0.15)
    assert (found.sill, found.nugget) == pytest.approx((2.0, 0.2), rel=0.15)
    east, north = np.linalg.norm(found.metric, axis=1)
    assert north / east == pytest.approx(3, rel=0.2)


def test_two_sensors_at_one_point_are_not_merged():
    layout = SiteLayout(sites([[0, 0], [0, 0], [5, 5]]), sites([0, 0]))
    values = np.array([[10.0, 20, 30], [np.nan, 20, 30], [np.nan, np.nan, 30]])
    np.testing.assert_allclose(spatial.inverse_distance(values, layout), [[15], [20], [30]])
    variogram = fit_variogram(values, layout.sensors, universal=True)
    assert np.isfinite(krige(values, layout, variogram)).all()


def test_inverse_distance_weighs_by_the_square():
    layout = SiteLayout(sites([[1, 0], [0, 2]]), sites([0, 0]))
    assert spatial.inverse_distance(np.array([[0.0, 10]]), layout) == pytest.approx(2)


def test_the_nearest_sensor_is_the_nearest_that_works():
    layout = SiteLayout(sites([[x, 0] for x in range(1, 31)]), sites([0, 0]))
    values = np.where(np.arange(30) >= np.arange(31)[:, None], np.arange(30.0), np.nan)
    reading, distance = spatial.nearest_working(values, layout)
    np.testing.assert_array_equal(reading[:, 0], [*range(30), np.nan])
    np.testing.assert_array_equal(distance[:, 0], [*range(1, 31), np.inf])


def test_the_heaviest_sensors_carry_krigings_own_weights():
    _, layout = field(20, 1)
    index, weight = heaviest(layout, VARIOGRAM, 3)
    expected = krige(np.eye(20), layout, VARIOGRAM)
    np.testing.assert_allclose(weight, np.take_along_axis(expected, index, 0))
    np.testing.assert_allclose(np.sort(weight, 0), np.sort(expected, 0)[-3:])


def test_a_trimmed_mean_drops_weight_from_both_ends():
    values = np.array([[0.0, 40, 0, 0], [4, 3, 2, 1], [np.nan, 8, np.nan, 2], [np.nan] * 4])
    mean, trimmed = spatial.mean_and_trimmed(values, np.arange(4)[:, None], np.ones((4, 1)), 0.25)
    np.testing.assert_allclose(mean[:, 0], [10, 2.5, 5, np.nan])
    np.testing.assert_allclose(trimmed[:, 0], [0, 2.5, 5, np.nan])


def test_the_edge_mean_counts_both_directions():
    edges = sparse.csr_array(([1.0, 3.0], ([2, 1], [0, 2])), shape=(4, 4))
    layout = SiteLayout(sites([[0, 0], [1, 1]]), sites([[2, 2], [3, 3]]), edges)
    result = spatial.edge_mean(np.array([[8.0, 4], [8, np.nan]]), layout, width=1)
    np.testing.assert_array_equal(result, [[5, np.nan], [8, np.nan]])
