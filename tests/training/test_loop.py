import pytest
import torch
from torch import nn

from stgraph.errors import InputError
from stgraph.training import checkpoint
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.loop import train
from stgraph.training.run import Run, pick_device
from stgraph.training.schedule import Schedule

X = torch.linspace(-1, 1, 64)[:, None]


def error(model, x=X):
    return (model(x) - 3 * x).abs().mean()


def fit(run=None, *, validate=error, fail=None, at_step=lambda step: None, **options):
    """Learn y = 3x with dropout, so that torch's random state matters. `fail` is (step, error)."""

    def batches(step, rng):
        at_step(step)
        if fail and step == fail[0]:
            raise fail[1]
        return X[rng.integers(64, size=8)]

    run = run or Run()
    with run.active():
        model = nn.Sequential(nn.Linear(1, 8), nn.Dropout(0.1), nn.Linear(8, 1))
        schedule = Schedule(**{"steps": 60, "learning_rate": 0.05, **options})
        return model, train(model, batches, error, validate, schedule, run)


def same(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters()))


def test_it_learns_and_keeps_the_best_weights():
    model, history = fit(average=0.9)
    assert history.steps == 60 and len(history.scores) == 11 and not model.training
    assert error(model).item() == min(score for _, score in history.scores) < 0.1


def test_the_seed_decides_and_the_callers_random_state_is_untouched():
    before = torch.get_rng_state()
    assert same(fit()[0], fit()[0])
    assert not same(fit()[0], fit(Run(seed=1))[0])
    assert torch.equal(torch.get_rng_state(), before)


def test_validation_can_choose_no_training_and_stops_early():
    model, history = fit(validate=lambda m: -error(m), patience=2)
    assert (history.best_step, history.steps) == (0, 12)
    assert same(model, fit(steps=0)[0])


def test_diverged_weights_are_never_kept():
    model, history = fit(validate=None, learning_rate=float("inf"))
    assert history.best_step < history.steps
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_a_time_limit_compresses_the_schedule(monkeypatch):
    watch = Stopwatch(monkeypatch, 1, 0)
    model, history = fit(Run(max_time=100, started=0), at_step=watch.tick, steps=10**6)
    assert history.steps == 100 and history.progress == 1
    assert error(model) < 0.1


def test_ctrl_c_keeps_the_best_so_far():
    run = Run()
    model, history = fit(run, fail=(27, KeyboardInterrupt))
    assert run.interrupted and history.steps == 27
    assert error(model).item() == history.best_score < history.scores[0][1]


def test_a_killed_fit_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)

    def run(key="a"):
        return Run(checkpoint=Checkpoint(tmp_path / "c", key, resume=True, writes=True))

    with pytest.raises(SystemExit):
        fit(run(), fail=(33, SystemExit), average=0.9)
    with pytest.raises(InputError, match="other data or options"):
        run("b")
    resumed, history = fit(run(), fail=(5, AssertionError("it began again")), average=0.9)
    whole, expected = fit(average=0.9)
    assert same(resumed, whole) and history == expected


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n")
    with pytest.raises(InputError, match="not a stgraph checkpoint"):
        Checkpoint(tmp_path / "notes.csv", "a", resume=False, writes=True)


class Stopwatch:
    """A clock that only steps and validations move."""

    def __init__(self, monkeypatch, step, validation):
        self.now, self.validations, self.step, self.validation = 0.0, 0, step, validation
        monkeypatch.setattr("time.monotonic", lambda: self.now)

    def tick(self, _):
        self.now += self.step

    def validate(self, model):
        self.now += self.validation
        self.validations += 1
        return error(model)


@pytest.mark.parametrize("rounds", [1, 10, 100])
@pytest.mark.parametrize(("step", "validation"), [(1, 0.1), (1, 8), (1, 30), (1, 70), (15, 5)])
def test_a_time_limit_holds_and_most_of_it_trains(monkeypatch, step, validation, rounds):
    watch = Stopwatch(monkeypatch, step, validation)
    run = Run(max_time=100, started=0)
    _, history = fit(run, validate=watch.validate, at_step=watch.tick, steps=10**6, rounds=rounds)
    assert 70 <= watch.now <= 110
    assert history.steps * step >= (50 if validation < 10 else 1) and history.best_step > 0


def test_with_no_time_left_nothing_is_validated(monkeypatch):
    watch = Stopwatch(monkeypatch, 1, 1)
    model, history = fit(Run(max_time=1, started=-5), validate=watch.validate)
    assert (history.steps, watch.validations) == (0, 0) and same(model, fit(steps=0)[0])


@pytest.mark.parametrize("validate", [error, lambda model: -error(model)])
def test_an_ample_time_limit_changes_nothing(validate):
    options = {"validate": validate, "average": 0.9, "patience": 3}
    limited, free = fit(Run(max_time=1e9), **options), fit(**options)
    assert same(limited[0], free[0]) and limited[1] == free[1]


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:99"])
def test_a_bad_device_is_named(name):
    with pytest.raises(InputError, match=name):
        pick_device(name)
