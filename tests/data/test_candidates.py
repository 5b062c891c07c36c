import itertools
from unittest import mock

import numpy as np
import pytest
from scipy.signal import lfilter

from stgraph.data import candidates
from stgraph.data.candidates import find_candidates


@pytest.fixture(params=["all pairs", "hashed"])
def method(request, monkeypatch):
    if request.param == "hashed":
        monkeypatch.setattr(candidates, "EXACT_SENSORS", 0)


def network(pairs=300, steps=300, lead=3, common=0.0):
    """The second half follows the first, some upside down. Returns readings and each leader."""
    rng = np.random.default_rng(0)
    series = lfilter([0.8], [1, -0.6], rng.standard_normal((steps + lead, pairs + 1)), axis=0)
    leader = rng.permutation(pairs)
    followers = series[:steps, leader] * rng.choice([-1, 1], pairs)
    followers += 0.6 * rng.standard_normal(followers.shape)
    return np.hstack([series[lead:, :pairs], followers]) + common * series[lead:, -1:], leader


def assert_distinct_others(index):
    with_own = np.sort(np.column_stack([index, np.arange(len(index))]), axis=1)
    assert (np.diff(with_own) > 0).all() and index.min() >= 0 and index.max() < len(index)


@pytest.mark.parametrize(("lead", "common"), [(0, 0), (3, 0), (6, 0), (3, 2)])
def test_a_follower_ranks_its_leader_first(method, lead, common):
    readings, leader = network(lead=lead, common=common)
    readings[np.random.default_rng(1).random(readings.shape) < 0.05 * (not common)] = np.nan
    index, logits = find_candidates(readings * 1e4 + 1e9, 8)
    assert (index[300:, 0] == leader).mean() > 0.98
    assert_distinct_others(index)
    assert logits.shape == index.shape and (np.diff(logits) < 0).all() and not logits[:, 3].any()


def test_hashing_finds_most_of_the_best_in_a_smooth_field(monkeypatch):
    rng = np.random.default_rng(0)
    waves = np.cos(rng.random((1000, 2)) @ rng.normal(0, 15, (2, 200)) + rng.uniform(0, 7, 200))
    readings = rng.standard_normal((300, 200)) @ waves.T + 3 * rng.standard_normal((300, 1000))
    exact = find_candidates(readings, 8)[0]
    monkeypatch.setattr(candidates, "EXACT_SENSORS", 0)
    hashed = find_candidates(readings, 8)[0]
    assert (exact[:, :, None] == hashed[:, None]).any(2).mean() > 0.95
    assert np.array_equal(hashed, find_candidates(readings, 8)[0])


@pytest.mark.parametrize(("ticks", "least_found"), [(0, 0), (8, 0.3), (60, 0.9)])
def test_a_deadline_keeps_what_was_found(monkeypatch, ticks, least_found):
    monkeypatch.setattr(candidates, "EXACT_SENSORS", 0)
    clock = itertools.count()
    monkeypatch.setattr(candidates, "time", mock.Mock(monotonic=lambda: next(clock)))
    readings, leader = network()
    index = find_candidates(readings, 8, edges=[[5], [9]], deadline=ticks)[0]
    assert (index[300:, 0] == leader).mean() >= least_found
    assert ticks or index[9, 0] == 5
    assert_distinct_others(index)


def test_a_sensor_without_readings_takes_its_known_neighbours(method):
    readings = network(50)[0]
    readings[:, [7, 20]] = np.nan
    index = find_candidates(readings, 4, edges=[[90, 7, 90, 7], [7, 55, 7, 7]])[0]
    assert set(index[7, :2]) == {55, 90}
    line = np.column_stack([np.arange(100), np.zeros(100)])
    index = find_candidates(readings, 4, coordinates=line, geographic=False)[0]
    assert set(index[20, :2]) == {19, 21}
    assert_distinct_others(index)


@pytest.mark.parametrize(
    "readings",
    [np.full((50, 70), np.nan), np.ones((1, 70)), np.arange(40.0)[:, None] * np.ones(700)],
    ids=["missing", "one row", "all alike"],
)
def test_degenerate_readings_still_give_distinct_candidates(method, readings):
    assert_distinct_others(find_candidates(readings, 5)[0])


@pytest.mark.parametrize("sensors", [1, 2, 5])
def test_a_small_network_lists_all_others(sensors):
    index, logits = find_candidates(network(3)[0][:, :sensors], coordinates=np.ones((sensors, 2)))
    assert index.shape == logits.shape == (sensors, sensors - 1)


@pytest.mark.parametrize(
    "wrong",
    [{"residual": np.ones(4)}, {"count": 0}, {"edges": [[0], [4]]}, {"coordinates": [[0, 0]]}],
    ids=lambda wrong: next(iter(wrong)),
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must"):
        find_candidates(**{"residual": np.ones((9, 4))} | wrong)
