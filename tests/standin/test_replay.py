"""The training loop's CUDA graphs, on the stand-in device and on any GPU."""

import gc
from unittest import mock

import pytest
import torch
from torch import nn

from stgraph.graph import Graph
from stgraph.training.batch import Pieces, Slots, leaves
from stgraph.training.loop import train
from stgraph.training.muon import Muon
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule, adamw
from tests.standin.process import on_stand_in
from tests.standin.runtime import live_graphs, watching
from tests.standin.test_fallbacks import GPU, warned

OPTIMIZERS = {"adamw": adamw, "muon": Muon}


def fit(optimizer="muon", *, meddle=lambda error: None, run=None, **options):
    """Two kinds of batch, in pieces, with a rate and an average that change at each step."""
    series = torch.linspace(-1, 1, 64 * 32).sin().view(64, 32).to(GPU)

    def batches(step, rng):
        return Pieces((torch.from_numpy(rng.integers(64, size=8)), step % 2) for _ in range(2))

    def loss(model, piece):
        rows, squared = piece
        error = (model(series[rows]) - series[rows, :1]).abs()
        meddle(error)
        return (error.square() if squared else error).mean()

    run = run or Run(device=GPU)
    usual = {"steps": 20, "warmup": 0.3, "average": 0.9, "weight_decay": 0.1, "rounds": 1}
    schedule = Schedule(optimizer=OPTIMIZERS[optimizer], **usual | options)
    # Muon's bfloat16 would turn a rounding of the rate into a visible difference.
    with run.active(), mock.patch("stgraph.training.muon.fast_bfloat16", return_value=False):
        model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)).to(GPU)
        train(model, batches, loss, None, schedule, run)
    return [weight.detach().cpu() for weight in model.parameters()]


def count(events, kind):
    return sum(event.kind == kind for event in events)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_gpu_replays_equal_eager_steps(optimizer):
    with warned(), mock.patch.object(torch.cuda, "graph", wraps=torch.cuda.graph) as captures:
        replayed = fit(optimizer)
    assert captures.call_count == 2
    torch.testing.assert_close(replayed, fit(optimizer, replay=False))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@on_stand_in
def test_a_whole_step_is_one_graph_and_equals_the_eager_step(optimizer):
    with warned(), watching() as events:
        replayed = fit(optimizer)
    torch.testing.assert_close(replayed, fit(optimizer, replay=False))
    at = [index for index, event in enumerate(events) if event.kind == "replay"]
    assert len(at) == 20 - 2 * 3, at
    beside = [event.name for event in events[at[-2] + 1 : at[-1]]]
    assert beside == ["aten::copy_"], beside


@on_stand_in
def test_slots_take_any_mix_of_tensors_from_the_host_and_the_gpu():
    def batch(n):
        graph = Graph.from_edges([[0, n], [n, 1]], [0.5, n], num_nodes=4)
        flags, nothing = torch.arange(3) > n, torch.empty(0, 2)
        wide, scalar = torch.arange(2.0).expand(3, 2).T * n, torch.tensor(n).double()
        return flags, [graph, nothing, 7], torch.full((2,), n, device=GPU), wide, scalar

    slots = Slots(batch(1), GPU)
    with watching() as events:
        slots.fill(later := batch(2))
    assert not count(events, "wait"), events
    for ours, given in zip(leaves(slots.batch), leaves(later), strict=True):
        assert torch.equal(ours, given.to(GPU)) if torch.is_tensor(given) else ours == given, ours


def wait_in_a_capture(error):
    if torch.cuda.is_current_stream_capturing():
        error.sum().item()


def check_failed_capture():
    with warned("without CUDA graphs"):
        weights = fit(meddle=wait_in_a_capture, rounds=4)
    torch.testing.assert_close(weights, fit(replay=False, rounds=4))
    with warned():
        torch.testing.assert_close(weights, fit(rounds=4))
    assert torch.rand(3, device=GPU).isfinite().all(), "the generator did not recover"


@on_stand_in
def test_a_capture_that_fails_leaves_eager_steps_and_a_sound_device():
    check_failed_capture()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_capture_that_fails():
    check_failed_capture()


@on_stand_in
def test_a_step_that_waits_is_not_captured():
    with warned(), watching() as events:
        fit(meddle=lambda error: error.sum().item())
    assert not count(events, "capture"), "a capture was tried"


@on_stand_in
def test_a_fit_that_raises_frees_its_graphs():
    def fail_once_captured(error):
        if live_graphs:
            raise KeyError

    with pytest.raises(KeyError) as raised:
        fit(meddle=fail_once_captured)
    gc.collect()
    assert raised.traceback and not live_graphs, "the traceback keeps them alive"


@on_stand_in
def test_under_a_time_limit_the_host_stays_near_the_gpu():
    with watching() as events:
        fit(run=Run(device=GPU, max_time=1e6))
    paced = sum(event.name == "event" for event in events)
    assert paced == 20 - 2, paced


@pytest.mark.parametrize("supported", [True, False])
@on_stand_in
def test_auto_precision_is_bfloat16_where_the_gpu_has_it(supported):
    seen, real = set(), nn.Tanh.forward
    with (
        mock.patch.object(nn.Tanh, "forward", lambda self, x: seen.add(x.dtype) or real(self, x)),
        mock.patch("torch.cuda.is_bf16_supported", return_value=supported),
    ):
        fit(bfloat16=True, steps=2)
    assert seen == {torch.bfloat16 if supported else torch.float32}, seen
