"""Categories, other channels and known inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.data.inputs import Inputs
from tests.jobs.kriging.fields import covered, error, gaussian, kriger, network, scattered

POINTS = scattered(110)
SMOOTH = gaussian(POINTS, 100, reach=300, nugget=0.01)
ROUGH = gaussian(POINTS, 100, reach=15, seed=1)
BOTH = np.dstack([SMOOTH + 2 * ROUGH, ROUGH])


def test_land_use_explains_readings(tmp_path):
    use = np.array(["Road", "park", "town"])[np.arange(110) % 3]
    data, places, truth = network(POINTS, SMOOTH + 3 * (use == "Road"), 40, use=use)
    kriger(covariates="use", steps=2).fit(data).save(tmp_path / "m.stg")
    model = sg.load(tmp_path / "m.stg")
    found = model.estimate(data, places.assign(use=places["use"].str.upper()))
    assert error(found, truth) < 0.3 * error(kriger().fit(data).estimate(data, places), truth)
    unseen = model.estimate(data, places[:2].assign(use=["park", "lake"]))
    assert unseen.unsupported.all(0).tolist() == [False, True]
    with pytest.raises(sg.InputError, match="'n041' has no value for 'use'"):
        model.predict(data, places[:2].assign(use=["park", None]))


def test_numbered_classes_are_a_category_when_typed_so():
    code = np.array([11, 40, 23])[np.arange(110) % 3]
    data, places, truth = network(POINTS, SMOOTH + 3 * (code == 23), 40, use=pd.Categorical(code))
    model = kriger(covariates=["use"]).fit(data)
    assert error(model.estimate(data, places.astype({"use": float})), truth) < 0.3


def test_a_stray_word_among_numbers_makes_no_category():
    data, *_ = network(POINTS, SMOOTH, 40, height=["12 m", *map(str, range(109))])
    with pytest.raises(sg.InputError, match="'n000' has no number for 'height'"):
        kriger(covariates="height").fit(data)


@pytest.mark.parametrize("options", [{}, {"method": "network", "steps": 4}])
def test_an_input_that_is_known_at_the_places(options, tmp_path):
    data, places, truth = network(POINTS, BOTH[..., 0], 40)
    given = ROUGH.copy()
    given[:, -10:] = given[5, 2] = np.nan
    data = replace(data, inputs=Inputs(data.times, {"model": given}, tuple(data.sensors.index)))
    kriger(known=["model"], **options).fit(data).save(tmp_path / "m.stg")
    model = sg.load(tmp_path / "m.stg")
    found, without = (
        model.estimate(data, places, level=90),
        kriger().fit(data).estimate(data, places),
    )
    errors = [np.abs(field.estimate - truth) for field in (found, without)]
    assert errors[0][:, :-10].mean() < 0.25 * errors[1][:, :-10].mean()
    assert errors[0][:, -10:].mean() < 1.1 * errors[1][:, -10:].mean()
    assert covered(found, truth)[:, -10:].mean() > 0.8
    assert (
        model.layers(data, places).flags["no-input"].all(0).tolist() == [False] * 60 + [True] * 10
    )


def test_a_channel_that_more_sites_measure():
    values = BOTH.copy()
    values[:, 20:90, 0] = np.nan
    data, places, truth = network(POINTS, values, 90, channels=("pm", "no2"))
    told, plain = (kriger(covariates=c).fit(data).estimate(data, places) for c in ("NO2", ()))
    assert error(told, truth) < 0.85 * error(plain, truth)


def test_hidden_sensors_keep_a_known_channel_and_no_other():
    data, *_ = network(POINTS, BOTH, 50, channels=("pm", "no2"))
    plain, known, past = (
        sg.evaluate(kriger(**options), data).scores.loc["default", "MAE"]
        for options in ({}, {"known": ["no2"]}, {"covariates": ["no2"]})
    )
    assert known < 0.25 * plain
    assert past == pytest.approx(plain, rel=0.05)
