import numpy as np
import torch

from stgraph.baselines.regression import NeighbourRegression


def test_it_matches_least_squares_on_whichever_neighbours_are_present():
    rng = np.random.default_rng(0)
    others = rng.normal(size=(3, 3)) * 0.3 @ rng.normal(size=(3, 4000)) + rng.normal(size=(3, 4000))
    own = 5 + [1.0, -2.0, 0.5] @ others + rng.normal(0, 0.1, 4000)
    values = torch.tensor(np.vstack([own, others]))[:, None]
    usable = torch.arange(4000) < torch.tensor([[4000], [5]])
    regression = NeighbourRegression(values, torch.tensor([[1, 2, 3], [0, 2, 3]]), usable)
    readings = values[None, 1:, 0, :4].clone()[:, None]
    readings[..., 0, 1:] = readings[..., 3] = torch.nan
    slots = torch.tensor([[0, 1, 2]])
    estimate = regression.predict(torch.tensor([0]), slots, readings)[0, 0]
    for step, present in enumerate([[0, 1, 2], [1, 2], [1, 2]]):
        design = np.vstack([others[present], np.ones(4000)]).T
        expected = design[step] @ np.linalg.lstsq(design, own, rcond=None)[0]
        assert abs(estimate[step] - expected) < 0.03
    assert estimate[3].isnan()
    assert regression.predict(torch.tensor([1]), slots, readings).isnan().all()
