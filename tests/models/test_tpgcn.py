import dataclasses

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stgraph.jobs.forecasting import recipes
from stgraph.models.tpgcn import TPGCN, TPGCNConfig, Windows
from stgraph.native import record_kernels

PAPER = recipes.paper(6, 100, False, 1)
DEFAULT = recipes.default(6, 100, 0.1, 1)
CONFIGS = {
    "paper": PAPER.config,
    "single-step": recipes.paper(6, 100, True, 1).config,
    "default": DEFAULT.config,
    "sparse": dataclasses.replace(DEFAULT.config, candidates=3),
    "sparse paper": dataclasses.replace(PAPER.config, candidates=3),
}


def build(config, window=12):
    torch.manual_seed(0)
    model = TPGCN(6, window, 3, in_channels=2, slots_per_day=24, days_per_week=7, config=config)
    torch.nn.init.normal_(model.output.weight, std=0.1)
    x = torch.randn(7, window, 6, 2)
    clock = torch.randint(24, (7, window)), torch.randint(7, (7, window))
    return model, Windows(x, torch.rand_like(x) > 0.2, *clock)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("window", [1, 12, 30])
def test_forecasts_repeat_at_any_batch_size(name, window):
    model, windows = build(CONFIGS[name], window)
    together = model.eval()(*windows)
    assert together.shape == (7, 3, 6, model.config.outputs)
    assert torch.equal(together, model(*windows))
    alone = model(*(part[3:4] for part in windows[:4]))
    torch.testing.assert_close(alone, together[3:4], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CONFIGS)
def test_masked_cells_are_never_read(name):
    model, windows = build(CONFIGS[name])
    windows.mask[0, :, 0] = False
    expected = model.eval()(*windows)
    assert expected.isfinite().all()
    for junk in (1e6, torch.nan):
        assert torch.equal(model(windows.x.where(windows.mask, junk), *windows[1:]), expected)


@pytest.mark.parametrize("recipe", [PAPER, DEFAULT], ids=["paper", "default"])
@pytest.mark.parametrize("without", [(), *((part,) for part in recipes.PARTS)])
def test_every_parameter_of_every_ablation_gets_a_gradient(recipe, without):
    model, windows = build(recipe.without(without).config)
    model(*windows).square().mean().backward()
    for name, weight in model.named_parameters():
        assert weight.grad is not None and weight.grad.isfinite().all(), name
    assert (recipe.without(without).config == recipe.config) == (not without)


def test_training_samples_the_graph_natively():
    model, windows = build(TPGCNConfig(dropout=0, pattern_dropout=0))
    with record_kernels() as ran:
        assert not torch.equal(model(*windows), model(*windows))
    assert any("tadg" in kernel for kernel, _ in ran)


def test_a_sparse_network_keeps_its_candidates_in_its_state():
    model, windows = build(CONFIGS["sparse"])
    sources = (torch.arange(6)[:, None] + torch.tensor([5, 2, 4])) % 6
    logits = torch.randn(6, 3)
    model.start_graph_from(logits, sources)
    torch.testing.assert_close(model.edge_probabilities(windows), logits.sigmoid().expand(7, 6, 3))
    restored, _ = build(CONFIGS["sparse"])
    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored.eval()(*windows), model.eval()(*windows))


def test_a_sparse_network_makes_no_tensor_of_all_pairs():
    nodes, sizes = 1500, []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            sizes.extend(t.numel() for t in tree_leaves(result) if torch.is_tensor(t))
            return result

    with Sizes(), torch.autocast("cpu", torch.bfloat16):
        model = TPGCN(nodes, 4, 1, config=CONFIGS["sparse"])
        model(torch.randn(1, 4, nodes, 1)).sum().backward()
    assert max(sizes) < nodes**2 / 4


def test_a_new_default_network_forecasts_the_last_value():
    x = torch.randn(2, 5, 4, 1)
    forecast = TPGCN(4, 5, 3, config=DEFAULT.config)(x)
    assert torch.equal(forecast, x[:, -1:].expand(-1, 3, -1, 4))


def test_wrong_inputs_are_named():
    model, windows = build(PAPER.config)
    with pytest.raises(ValueError, match=r"x must be .* got \[7, 11, 6, 2\]"):
        model(windows.x[:, 1:])
    with pytest.raises(ValueError, match="needs time_of_day"):
        model(windows.x)
