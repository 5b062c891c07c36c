"""What every estimator promises."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.training import checkpoint
from stgraph.training.learner import Learner
from tests.jobs.jobs import DATA, JOBS


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    return JOBS[request.param]


@pytest.fixture(scope="module")
def model(job):
    return job.make().fit(DATA)


def fail_at(monkeypatch, step, error):
    real = Learner.step

    def failing(self, batch, index, progress):
        if index == step:
            raise error
        real(self, batch, index, progress)

    monkeypatch.setattr(Learner, "step", failing)


def test_the_constructor_only_stores(job):
    model = job.make(method="no-such-method")
    assert vars(model) == model.get_params()
    with pytest.raises(sg.InputError, match="no-such-method"):
        model.fit(DATA)
    with pytest.raises(sg.InputError, match="not fitted"):
        job.predict(job.make())


def test_results_are_finite_long_tables_that_repeat(job, model):
    table = job.predict(model)
    assert list(table.columns) == ["time", "sensor", "estimate", "lower", "upper", "flag"]
    assert np.isfinite(table[["estimate", "lower", "upper"]]).all(axis=None)
    assert table["estimate"].between(table["lower"], table["upper"]).all()
    pd.testing.assert_frame_equal(job.predict(model), table, check_exact=True)


def test_a_fit_repeats_and_leaves_its_surroundings_alone(job, model):
    values, state = DATA.values.copy(), torch.get_rng_state()
    with torch.no_grad():
        assert job.make().fit(DATA).validation_ == model.validation_
    np.testing.assert_array_equal(DATA.values, values)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_weights_sum_to_one_and_the_heaviest_is_chosen(model):
    weights = model.weights_
    assert sum(weights.values()) == pytest.approx(1) and min(weights.values()) > 0
    assert weights[model.chosen_] == max(weights.values())
    assert all(name in model.summary() and name in model.validation_ for name in weights)


def test_every_output_comes_from_one_distribution(job, model):
    asked = {"point": "median", "level": 80, "quantiles": [0.1, 0.5, 0.9], "above": 15}
    table = model.predict(DATA, **job.asks, **asked)
    np.testing.assert_allclose(table[["lower", "estimate", "upper"]], table.filter(like="q0"))
    assert (table.loc[table["lower"] > 15, "p_above"] > 0.85).all()
    assert (table.loc[table["upper"] < 15, "p_above"] < 0.15).all()
    total = model.predict(DATA, **job.asks, per="all", by="all", stat="sum", level=80).iloc[0]
    assert total["estimate"] == pytest.approx(job.predict(model)["estimate"].sum())
    assert total["lower"] < total["estimate"] < total["upper"]


def test_estimates_keep_to_given_limits(job):
    table = job.predict(job.make(limits=(14, 16)).fit(DATA))
    estimated = table[table["flag"] != ""] if job.estimator is sg.Imputer else table
    assert estimated[["estimate", "lower", "upper"]].stack().between(14, 16).all()


@pytest.mark.parametrize("wild", [6553.5, 9.97e36])
def test_a_wild_cell_is_named_and_changes_no_more_than_a_missing_one(job, wild):
    values = {value: DATA.values.copy() for value in (np.nan, wild)}
    for value, array in values.items():
        array[140, 4] = value
    clean, dirty = (DATA.with_values(array) for array in values.values())
    expected = job.predict(job.make().fit(clean), clean)
    with pytest.warns(sg.DataWarning, match=DATA.ids[4]):
        found = job.predict(job.make().fit(dirty), dirty)
    elsewhere = (found["time"] != DATA.times[140]) | (found["sensor"] != DATA.ids[4])
    pd.testing.assert_frame_equal(found.loc[elsewhere, :"upper"], expected.loc[elsewhere, :"upper"])


def test_an_infinite_reading_is_refused(job, model):
    values = DATA.values.copy()
    values[3, 2] = np.inf
    for call in (job.make().fit, lambda data: job.predict(model, data)):
        with pytest.raises(sg.InputError, match=f"{DATA.ids[2]}.*infinite"):
            call(DATA.with_values(values))


def test_a_rival_is_scored_on_the_same_cells(job):
    shared = {name: value for name, value in job.options.items() if name == "horizon"}
    plain = job.estimator(method=next(iter(job.estimator.methods)), verbose=False, **shared)
    result = sg.evaluate(job.make(steps=2), DATA, folds=2, test=0.4, against={"mine": plain})
    scores = result.scores
    assert scores["cells"].nunique() == 1
    assert scores.loc["mine", "MAE"] == pytest.approx(scores.loc[plain.method, "MAE"], rel=1e-4)
    assert len(result.predictions) == scores["cells"].sum()


def test_column_order_does_not_matter_at_predict(job, model):
    tables = job.predict(model), job.predict(model, DATA.select(DATA.ids[::-1]))
    expected, shuffled = (t.sort_values(["time", "sensor"], ignore_index=True) for t in tables)
    pd.testing.assert_frame_equal(shuffled, expected, atol=1e-4 * np.nanstd(DATA.values))


def test_a_saved_model_gives_the_same_results(job, model, tmp_path):
    model.save(tmp_path / "m.stg")
    loaded = sg.load(tmp_path / "m.stg")
    assert loaded.summary() == model.summary()
    pd.testing.assert_frame_equal(job.predict(loaded), job.predict(model), check_exact=True)


def test_ctrl_c_leaves_a_working_model(job, monkeypatch):
    fail_at(monkeypatch, 1, KeyboardInterrupt)
    model = job.make().fit(DATA)
    assert model.interrupted_ and np.isfinite(job.predict(model)["estimate"]).all()


def test_resuming_after_a_kill_reaches_the_same_model(job, model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    path = tmp_path / "fit.ckpt"
    real = checkpoint.Checkpoint.put

    def killed(*arguments):
        real(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoint.Checkpoint, "put", killed)
        job.make(checkpoint=path).fit(DATA)
    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(given[2]) or step(*given))
    resumed = job.make(checkpoint=path, resume=True).fit(DATA)
    assert steps[0] > 0, "it began again"
    assert resumed.validation_ == model.validation_ and not path.exists()
    pd.testing.assert_frame_equal(job.predict(resumed), job.predict(model), check_exact=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_from_a_gpu_gives_the_same_on_the_cpu(job, tmp_path):
    model = job.make(device="cuda").fit(DATA)
    model.save(tmp_path / "m.stg")
    on_cpu = job.predict(sg.load(tmp_path / "m.stg", device="cpu"))
    pd.testing.assert_frame_equal(on_cpu, job.predict(model), atol=1e-4 * np.nanstd(DATA.values))


def test_changing_what_is_learned_calls_for_a_new_fit(job, model):
    changed = copy.copy(model).set_params(verbose=True, max_time=5, precision="float32")
    assert len(job.predict(changed))
    with pytest.raises(sg.InputError, match="not fitted"):
        job.predict(changed.set_params(seed=1))
