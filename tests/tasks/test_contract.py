"""What every estimator promises."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.training import checkpoint
from stgraph.training.learner import Learner
from tests.tasks.jobs import DATA, JOBS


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


def test_the_default_never_uses_a_method_that_lost(model):
    if model.method == "default":
        best = np.nanmin(list(model.validation_.values()))
        assert model.validation_[model.chosen_] == pytest.approx(best, rel=1e-4)
    assert model.chosen_ in model.summary()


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
    fail_at(monkeypatch, 3, KeyboardInterrupt)
    model = job.make().fit(DATA)
    assert model.interrupted_ and np.isfinite(job.predict(model)["estimate"]).all()


def test_resuming_after_a_kill_reaches_the_same_model(job, model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    path = tmp_path / "fit.ckpt"
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        fail_at(patch, model.steps - 2, SystemExit)
        job.make(checkpoint=path).fit(DATA)
    fail_at(monkeypatch, 0, AssertionError("it began again"))
    resumed = job.make(checkpoint=path, resume=True).fit(DATA)
    assert resumed.validation_ == model.validation_ and not path.exists()
    pd.testing.assert_frame_equal(job.predict(resumed), job.predict(model), check_exact=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_from_a_gpu_gives_the_same_on_the_cpu(job, tmp_path):
    model = job.make(device="cuda").fit(DATA)
    model.save(tmp_path / "m.stg")
    on_cpu = job.predict(sg.load(tmp_path / "m.stg", device="cpu"))
    pd.testing.assert_frame_equal(on_cpu, job.predict(model), atol=1e-4 * np.nanstd(DATA.values))


def test_changing_what_is_learned_calls_for_a_new_fit(job, model):
    changed = copy.copy(model).set_params(verbose=True, max_time=5)
    assert len(job.predict(changed))
    with pytest.raises(sg.InputError, match="not fitted"):
        job.predict(changed.set_params(seed=1))
