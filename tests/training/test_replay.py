import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import stgraph as sg
from stgraph.models import KITS
from stgraph.tasks.kriger import paper_lessons
from stgraph.tasks.kriger.paper_lessons import Lessons, Recipe
from stgraph.training import memory
from stgraph.training.learner import Learner
from stgraph.training.replay import Replay
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule
from tests.tasks.jobs import DATA, JOBS


class HostRecorder:
    """Like a CUDA graph, a recording always reads and writes the same tensors."""

    device = torch.device("cpu")

    def __init__(self, weights, capturable=True):
        self.weights, self.capturable = weights, capturable

    def rehearse(self, call):
        call()
        return self.capturable

    def record(self, call):
        call()
        outputs = [weight.grad.zero_() for weight in self.weights]

        def replay():
            call()
            for weight, output in zip(self.weights, outputs, strict=True):
                output.copy_(weight.grad)
                weight.grad = None

        return replay


def trained(*, fixed_size=False, capturable=None, device="cpu", eager=False):
    torch.manual_seed(0)
    graph = sg.Graph.from_coordinates(torch.rand(20, 2), geographic=False, k=3)
    series = torch.randn(30, 20, 1, dtype=torch.float64)
    series = series.where(torch.rand(30, 20, 1) < 0.8, torch.nan).to(device)
    lessons = Lessons(series, graph, Recipe(window=4, batch_size=3), fixed_size)
    model = KITS(width=8).to(device, torch.float64)
    learner = Learner(model, lessons.loss, Schedule(steps=1), Run(device=torch.device(device)))
    weights = list(model.parameters())
    if capturable is not None:
        learner.replay = Replay(learner._differentiate, weights, HostRecorder(weights, capturable))
    if eager:
        learner.replay = None
    for step in range(12):
        learner.step(lessons.draw(step, np.random.default_rng(step)), step, 0)
    return weights, learner.replay


def test_padding_and_pieces_change_nothing(monkeypatch):
    expected, _ = trained()
    torch.testing.assert_close(trained(fixed_size=True)[0], expected)
    monkeypatch.setattr(paper_lessons, "_CPU_CELLS", 1)
    torch.testing.assert_close(trained()[0], expected)


@pytest.mark.parametrize("capturable", [True, False])
def test_replayed_steps_see_each_new_batch(capturable):
    weights, replay = trained(fixed_size=True, capturable=capturable)
    assert bool(replay.recordings) == capturable
    torch.testing.assert_close(weights, trained()[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_replay_equals_eager_steps():
    weights, replay = trained(fixed_size=True, device="cuda")
    assert replay.recordings
    torch.testing.assert_close(weights, trained(device="cuda", eager=True)[0])


class Waits(TorchDispatchMode):
    """Collects the ops that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        by_mask = "index" in op.name() and any(
            getattr(x, "dtype", None) == torch.bool
            for arg in args
            if isinstance(arg, list | tuple)
            for x in arg
        )
        if by_mask or any(word in op.name() for word in ("_local_scalar", "nonzero", "unique")):
            self.found.add(op.name())
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("job", JOBS)
def test_no_step_reads_a_tensor_back(job, monkeypatch):
    waits, real, steps = Waits(), Learner._differentiate, []

    def watched(self, batch):
        steps.append(batch)
        with waits:
            real(self, batch)

    monkeypatch.setattr(Learner, "_differentiate", watched)
    JOBS[job].make(steps=2, device="cpu").fit(DATA)
    assert len(steps) == 2 and not waits.found


@pytest.mark.parametrize("job", JOBS)
def test_bfloat16_trains_to_nearly_the_same_scores(job):
    full, half = (
        JOBS[job].make(precision=p).fit(DATA).validation_ for p in ("float32", "bfloat16")
    )
    assert half == pytest.approx(full, rel=0.05)


def test_a_window_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda device: 1000)
    with pytest.raises(sg.InputError, match="needs about .* GiB.*shorten window"):
        JOBS["kits-paper"].make().fit(DATA)
