import math

import numpy as np
import pytest

from stgraph.data import metrics
from stgraph.data.scaling import Scaler


def test_zero_is_a_value_unless_declared_missing():
    truth, estimate = [0, 10, np.nan], [4, 8, 5]
    plain, declared = metrics.score(truth, estimate), metrics.score(truth, estimate, missing=[0])
    assert (plain["MAE"], plain["cells"]) == (3, 2)
    assert (declared["MAE"], declared["cells"]) == (2, 1)
    assert metrics.mae(truth, estimate) == 3


@pytest.mark.parametrize("size", [1, 2, 4, 7])
def test_scores_are_pooled_over_batches(size):
    truth, errors = np.array([1, 1, 1, 1, 6, np.nan, np.nan]), metrics.Errors()
    for start in range(0, 7, size):
        errors.add(truth[start : start + size], 0.0)
    assert errors.scores()["MAE"] == 2
    assert errors.scores()["RMSE"] == pytest.approx(2.828, abs=1e-3)


def test_no_cells_give_nan():
    scores = metrics.score([np.nan], [1.0])
    assert scores.pop("cells") == 0
    assert all(map(math.isnan, scores.values()))


def test_a_missing_estimate_is_not_excused():
    assert math.isnan(metrics.score([1.0, 2.0], [1.0, np.nan])["MAE"])


def test_percentages_through_a_float32_scaler():
    truth = np.array([0.0, 100.0])
    scaler = Scaler.fit(np.array([3.0, 17.0, 71.0]))
    scores = metrics.score(truth, scaler.inverse(scaler.transform(np.array([1.0, 110.0]))))
    assert scores["MAPE"] == pytest.approx(10, abs=1e-4)
    assert scores["WAPE"] == pytest.approx(11, abs=1e-4)


def test_rse_and_corr_match_numpy():
    truth, estimate = np.random.default_rng(0).normal(size=(2, 50, 3))
    expected = np.mean([np.corrcoef(truth[:, i], estimate[:, i])[0, 1] for i in range(3)])
    assert metrics.corr(truth, estimate) == pytest.approx(expected)
    rse = np.linalg.norm(truth - estimate) / np.linalg.norm(truth - truth.mean())
    assert metrics.rse(truth, estimate) == pytest.approx(rse)


def test_scaler_ignores_gaps_and_survives_a_constant():
    values = np.array([[1.0, 0.1], [np.nan, 0.1], [3.0, 0.1]])
    scores = Scaler.fit(values, axis=0).transform(values)
    np.testing.assert_allclose(scores, [[-1, 0], [np.nan, 0], [1, 0]], atol=1e-6)
