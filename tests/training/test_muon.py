import copy

import pytest
import torch
from torch import nn

from stgraph.training.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(2, 32, 96), (1, 96, 32)])
def test_singular_values_come_near_one(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(1e-3 * torch.randn(shape)))
    assert 0.6 < values.min() < values.max() < 1.3


def test_it_learns_and_resumes_exactly():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 40), nn.Tanh(), nn.Linear(40, 1))
    x = torch.randn(64, 32)

    def run(model, optimizer, steps):
        optimizer.param_groups[0]["lr"] = optimizer.param_groups[1]["lr"] = 0.01
        for _ in range(steps):
            optimizer.zero_grad()
            loss = (model(x) - x[:, :1]).square().mean()
            loss.backward()
            optimizer.step()
        return loss.item()

    optimizer = Muon(model)
    assert run(model, optimizer, 1) > 20 * run(model, optimizer, 40)
    twin = copy.deepcopy(model)
    resumed = Muon(twin)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert run(model, optimizer, 5) == run(twin, resumed, 5)
