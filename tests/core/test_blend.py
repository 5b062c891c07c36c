from types import SimpleNamespace

import numpy as np
import pytest

from stgraph.core.blend import fit_blend
from stgraph.core.held_out import HeldOut
from stgraph.core.method import Estimate, Fold
from tests.core.toy import ToyTask, network


def weights(errors):
    """Of methods with these errors `[step, sensor]`, where a sensor is one piece of evidence."""
    truth = np.zeros_like(errors["plain"])
    steps, sensors = np.indices(truth.shape)
    fold = Fold(None, network(truth, truth), truth, sensors, steps, sensors)
    held = HeldOut.gather(ToyTask(), [fold], {name: [Estimate(x)] for name, x in errors.items()})
    methods = {n: SimpleNamespace(prior=float(n == "plain"), least_weight=0.04) for n in errors}
    return fit_blend(held.of_channel(0), methods, ToyTask()).weights


def test_methods_that_err_apart_share_the_weight_and_a_useless_one_is_dropped():
    plain, other, useless = np.random.default_rng(0).normal(size=(3, 200, 50))
    found = weights({"plain": plain, "other": other, "useless": plain + 5 * np.abs(useless)})
    assert found == pytest.approx({"plain": 0.5, "other": 0.5}, abs=0.05)


def test_with_few_sensors_a_lucky_winner_gets_little_and_a_clear_one_nearly_all():
    lucky, clear = [], []
    for seed in range(12):
        shared, own = np.random.default_rng(seed).normal(size=(2, 6))
        plain = np.tile(shared, (100, 1))
        lucky.append(weights({"plain": plain, "other": plain + 0.5 * own}).get("other", 0))
        clear.append(weights({"plain": plain, "other": 0.1 * plain}).get("other", 0))
    assert np.mean(lucky) < 0.15 and np.mean(clear) > 0.8


def test_a_tie_goes_to_the_plainer_method():
    errors = np.random.default_rng(0).normal(size=(100, 20))
    assert weights({"other": errors * (1 - 1e-7), "plain": errors}) == {"plain": 1.0}
