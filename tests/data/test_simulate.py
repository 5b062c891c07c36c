import numpy as np

from stgraph.data.simulate import simulate_network


def test_the_seed_decides_everything():
    first, again, other = (simulate_network(seed=seed)[0].values for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other, equal_nan=True)


def test_it_has_gaps_a_daily_cycle_and_colder_hills():
    data, places = simulate_network()
    assert data.values.shape == (336, 40, 1)
    assert list(places.columns) == list(data.sensors.columns) == ["lat", "lon", "elevation"]
    assert 0.01 < 1 - data.mask.mean() < 0.08
    assert simulate_network(gaps=False)[0].mask.all()
    by_hour = np.nanmean(data.values.reshape(14, 24, 40), axis=(0, 2))
    assert by_hour[15] > by_hour[3] + 4
    assert np.corrcoef(np.nanmean(data.values[..., 0], 0), data.sensors.elevation)[0, 1] < -0.9
