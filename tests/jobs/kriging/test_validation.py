"""Validation is as hard as the places are."""

from unittest import mock

import numpy as np
import pytest

import stgraph as sg
from stgraph.jobs.kriging import query
from tests.jobs.kriging.fields import covered, error, gaussian, kriger, network, scattered


@pytest.fixture(scope="module")
def doubled():
    """A network, and the same with a second sensor right beside each one."""
    points = scattered(60)
    values = 20 + gaussian(points, 120, nugget=0.1)
    plain, places, _ = network(points, values, 30)
    beside = values[:, :30] + np.random.default_rng(1).uniform(-0.05, 0.05, (120, 30))
    both = np.vstack([points[:30], points[:30] + 0.005])
    return plain, network(both, np.hstack([values[:, :30], beside]), 60)[0], places


def test_a_twin_beside_each_sensor_changes_neither_scores_nor_map(doubled):
    plain, twinned, places = doubled
    models = [kriger().fit(data) for data in (plain, twinned)]
    assert models[1].validation_["kriging"] == pytest.approx(models[0].validation_["kriging"], 0.02)
    one, two = (m.estimate(x, places, level=90) for m, x in zip(models, doubled, strict=False))
    np.testing.assert_allclose(two.estimate, one.estimate, atol=0.05)
    np.testing.assert_allclose(two.upper, one.upper, atol=0.15)
    assert not two.unsupported.any()


def test_evaluate_hides_twins_together_by_its_own_seed(doubled):
    def hidden(seed, split_seed):
        result = sg.evaluate(kriger(method="idw", seed=seed), doubled[1], split_seed=split_seed)
        return {int(name[1:]) for name in result.details["sensors"].index}

    first = hidden(0, 0)
    assert len(first) == 12 and first == {(i + 30) % 60 for i in first}
    assert hidden(1, 0) == first != hidden(0, 1)


@pytest.mark.parametrize("towns", [1, 8])
def test_clustered_sensors_validate_as_far_away_as_places_are(towns):
    crowds = scattered(40, side=4, seed=1) + (towns > 1) * scattered(towns, seed=2).repeat(
        40 // towns, 0
    )
    points = np.vstack([crowds, scattered(10, seed=3), scattered(150, side=80, seed=4)])
    data, places, truth = network(points, gaussian(points, 200), 50)
    model = kriger().fit(data)
    field = model.estimate(data, places, level=90)
    assert 0.85 < model.validation_[model.chosen_] / error(field, truth) < 1.4
    assert 0.85 < covered(field, truth).mean() < 0.96
    assert field.unsupported.mean() < 0.02


def test_a_folds_variogram_has_not_seen_its_sensors(monkeypatch):
    sizes, real = [], query.fit_variogram

    def counted(values, sensors, **options):
        sizes.append(len(sensors))
        return real(values, sensors, **options)

    monkeypatch.setattr(query, "fit_variogram", counted)
    points = np.mgrid[:5, :4].reshape(2, -1).T * 10.0
    kriger(method="kriging").fit(network(points, gaussian(points, 30), 20)[0])
    assert sorted(sizes) == [16] * 10 + [20] * 2


def test_the_folds_of_a_large_network_share_its_variograms():
    points = scattered(300)
    with mock.patch.object(query, "fit_variogram", wraps=query.fit_variogram) as fit:
        kriger(method="kriging").fit(network(points, gaussian(points, 8), 300)[0])
    assert fit.call_count == 2


def test_few_sensors_give_about_ordinary_kriging():
    ratios = []
    for seed in range(4):
        points = scattered(46, seed=seed)
        data, places, truth = network(points, gaussian(points, 150, nugget=0.2, seed=seed), 6)
        errors = [
            error(kriger(method=name).fit(data).estimate(data, places), truth)
            for name in ("default", "kriging")
        ]
        ratios.append(errors[0] / errors[1])
    assert max(ratios) < 1.03


def test_a_survey_with_one_row():
    points = scattered(260)
    data, places, truth = network(points, gaussian(points, 1), 160)
    field = kriger(steps=8).fit(data).estimate(data, places, level=90)
    assert error(field, truth) < 0.6 * np.abs(truth - data.values.mean()).mean()
    assert covered(field, truth).mean() > 0.8
    scores = sg.evaluate(kriger(), data).scores
    assert scores.loc["default", "cells"] == 32
    assert scores.loc["default", "MAE"] < 0.7 * scores.loc["mean", "MAE"]


def test_a_large_network_is_validated_on_patches_and_kriged_from_all(monkeypatch):
    monkeypatch.setattr(query, "_MOST_SENSORS", 160)
    points = scattered(460)
    data, places, truth = network(points, gaussian(points, 20), 400)
    model = kriger(method="network", steps=2).fit(data)
    found = model.estimate(data, places)
    assert 0.9 < model.validation_["network"] / error(found, truth) < 1.5
    alone = model.estimate(data, places[7:8]).estimate
    np.testing.assert_allclose(alone, found.estimate[:, 7:8], atol=1e-4)
