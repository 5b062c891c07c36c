"""`evaluate` on wild readings, with rivals of our own, and after a kill."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stgraph as sg
from stgraph.training import checkpoint
from tests.jobs.jobs import DATA


def forecaster(method, **options):
    return sg.Forecaster(horizon=3, method=method, verbose=False, **options)


@pytest.mark.filterwarnings("ignore::stgraph.errors.DataWarning")
@pytest.mark.parametrize(
    ("model", "protocol"),
    [
        (sg.Kriger(method="idw"), {"hidden": ["S02"]}),
        (forecaster("last-value"), {}),
        (sg.ColdStart(horizon=3, method="known-mean"), {"new": ["S02"]}),
        (sg.Imputer(method="linear"), {"hide": np.indices((150, 10))[0] % 5 == 0}),
    ],
)
def test_a_wild_reading_is_scored_no_more_than_a_missing_one(model, protocol):
    results = []
    for value in (6553.5, np.nan):
        values = DATA.values.copy()
        values[140, DATA.ids.index("S02")] = value
        results.append(sg.evaluate(model, DATA.with_values(values), **protocol))
    pd.testing.assert_frame_equal(results[0].scores, results[1].scores)
    assert "(1 in all) are not scored" in results[0].protocol


@pytest.mark.parametrize("method", ["smoothing", "trees"])
def test_a_model_ties_with_itself_on_skewed_readings_with_an_input_given_ahead(method):
    price = np.random.default_rng(0).normal(size=DATA.values.shape)
    values = np.dstack([np.maximum(np.exp(DATA.values / 3 - 5 + price) - 1, 0), price])
    values[-3:, :, 0] = np.nan
    data, model = replace(DATA, values=values, channels=("sales", "price")), forecaster(method)
    scores = sg.evaluate(model, data, origins=4, against={"same": model}).scores
    assert scores.loc["same", :"cells"].to_list() == pytest.approx(
        scores.loc[method, :"cells"].to_list(), rel=1e-4
    )


def test_an_evaluation_resumes_after_a_kill_in_its_second_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    path, real, fits = tmp_path / "fit.ckpt", checkpoint.Checkpoint.put, set()
    model = forecaster("tpgcn", steps=4, checkpoint=path)

    def killed(self, *arguments):
        real(self, *arguments)
        fits.add(self)
        if len(fits) == 2:
            raise SystemExit

    whole = sg.evaluate(model, DATA, folds=2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoint.Checkpoint, "put", killed)
        sg.evaluate(model, DATA, folds=2)
    with pytest.raises(sg.InputError, match="other data or options"):
        sg.evaluate(replace(model, resume=True, seed=1), DATA, folds=2)
    resumed = sg.evaluate(replace(model, resume=True), DATA, folds=2)
    pd.testing.assert_frame_equal(resumed.scores, whole.scores)
    assert resumed.protocol == whole.protocol and not path.exists()


def test_options_may_be_arrays(tmp_path):
    data = replace(DATA, values=DATA.values.repeat(3, 2), channels=("a", "b", "c"))
    model = forecaster("last-value", known=pd.Index(["b", "c"]), limits=np.array([0, 50]))
    model.fit(data).save(tmp_path / "m.stg")
    loaded = sg.load(tmp_path / "m.stg").set_params(known=model.known, limits=[0, 50])
    assert loaded.known is model.known and loaded.weights_ == model.weights_
