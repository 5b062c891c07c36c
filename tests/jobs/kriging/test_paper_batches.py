import numpy as np
import pytest
import torch

import stgraph as sg
from stgraph.jobs.kriging.methods import paper_batches
from stgraph.jobs.kriging.methods.paper_batches import PaperBatches, PaperSettings
from stgraph.models import KITS
from stgraph.training import memory
from stgraph.training.learner import Learner
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule
from tests.jobs.jobs import DATA, JOBS


def trained(*, fixed_size=False):
    torch.manual_seed(0)
    graph = sg.Graph.from_coordinates(torch.rand(20, 2), geographic=False, k=3)
    series = torch.randn(30, 20, 1, dtype=torch.float64)
    series = series.where(torch.rand(30, 20, 1) < 0.8, torch.nan)
    batches = PaperBatches(series, graph, PaperSettings(window=4, batch_size=3), fixed_size)
    model = KITS(width=8).double()
    learner = Learner(model, batches.loss, Schedule(steps=1), Run())
    for step in range(12):
        learner.step(batches.draw(step, np.random.default_rng(step)), step, 0)
    return list(model.parameters())


def test_padding_and_pieces_change_nothing(monkeypatch):
    expected = trained()
    torch.testing.assert_close(trained(fixed_size=True), expected)
    monkeypatch.setattr(paper_batches, "_CPU_CELLS", 1)
    torch.testing.assert_close(trained(), expected)


def test_a_window_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "total_bytes", lambda device: 1000)
    with pytest.raises(sg.InputError, match="needs about .* GiB.*shorten window"):
        JOBS["kits-paper"].make().fit(DATA)
