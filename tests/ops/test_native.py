"""The bridge between torch and the kernels."""

import os
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from stgraph.graph import Graph
from stgraph.native import (
    Kernel,
    backend,
    build_info,
    instruction_set,
    modules,
    record_kernels,
    selection,
    trials,
    use_reference,
)
from stgraph.ops import aggregate
from tests.contract.targets import GPUS, INSTRUCTION_SETS, SHIMS, TARGETS, running_on

SWAP = Graph.from_edges([[0, 1], [1, 0]])


def kernels_run():
    with record_kernels() as ran:
        aggregate(torch.ones(2, 1), SWAP)
    return ran


def test_backends_nest_and_are_restored_after_an_error():
    with pytest.raises(KeyError), backend("reference"):
        with backend("native"):
            assert kernels_run() == [("aggregate", INSTRUCTION_SETS[-1])]
        assert kernels_run() == []
        raise KeyError
    assert kernels_run()


def test_overlapping_backend_blocks_in_two_threads_are_restored():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        blocks = {thread: backend("reference") for thread in (first, second)}
        for thread, block in blocks.items():
            thread.submit(block.__enter__).result()
        first.submit(blocks[first].__exit__, None, None, None).result()
        assert second.submit(kernels_run).result() == []
        second.submit(blocks[second].__exit__, None, None, None).result()
    assert kernels_run()


def test_compiled_code_follows_the_backend():
    compiled = torch.compile(lambda x: aggregate(x, SWAP), backend="eager", fullgraph=True)
    for name in ("native", "reference", "native"):
        with backend(name), record_kernels() as ran:
            compiled(torch.ones(2, 1))
        assert bool(ran) == (name == "native")


@pytest.mark.parametrize("target", SHIMS[-1:] + GPUS)
@pytest.mark.parametrize("op", sorted(trials.TRIALS))
def test_the_kernels_pass_their_trial(op, target):
    with running_on(target) as device, ThreadPoolExecutor(1) as thread:
        assert thread.submit(trials._compare, op, device).result() is None


def test_a_trial_can_run_while_torch_compiles(monkeypatch):
    outcomes = []

    def verdict(op, device):
        with ThreadPoolExecutor(1) as thread:
            outcomes.append(thread.submit(trials._compare, op, device).result())

    monkeypatch.setattr(selection, "verdict", verdict)
    torch.compile(lambda x: aggregate(x, SWAP), backend="eager", fullgraph=True)(torch.ones(2, 1))
    assert outcomes == [None]


def test_unknown_backend_and_instruction_set():
    with pytest.raises(ValueError, match="backend must be"):
        backend("fast")
    with pytest.raises(ValueError, match="instruction set must be"), instruction_set("mmx"):
        kernels_run()


def test_cuda_tensors_without_a_cuda_build_warn_once(monkeypatch):
    monkeypatch.setattr(modules, "CUDA_BUILT", False)
    monkeypatch.setattr(selection, "_warned", set())
    monkeypatch.setattr(selection, "_verdicts", {})
    monkeypatch.setattr(selection, "_is_capturing", lambda device: False)
    on_gpu = types.SimpleNamespace(device=torch.device("cuda", 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert use_reference(on_gpu, "rwr") and use_reference(on_gpu, "aggregate")
    assert ["STGRAPH_CUDA=ON" in str(warning.message) for warning in caught] == [True]


def test_missing_and_stale_modules_say_how_to_rebuild(monkeypatch):
    with pytest.raises(ImportError, match="did not load.*pip install"):
        modules.load_module("absent")
    monkeypatch.setattr(modules, "source_stamp", lambda: "other")
    with pytest.raises(ImportError, match="other sources.*pip install"):
        modules.load_module.__wrapped__("cpu")


@pytest.mark.parametrize(
    ("edge_index", "error", "pattern"),
    [
        (torch.zeros(2, 2), TypeError, "edge_index must be torch.int64"),
        (torch.zeros(2, 2, dtype=torch.int64).T, ValueError, "edge_index must be contiguous"),
        (torch.zeros(2, 2, dtype=torch.int64, device="meta"), ValueError, "must be on cpu"),
    ],
)
def test_a_kernel_checks_its_tensors(edge_index, error, pattern):
    fields = {"structure": SWAP.structure.clone(), "nodes": 2, "edges": 2, "capacity": 2}
    with pytest.raises(error, match=pattern):
        Kernel("build_graph", host=True)(torch.device("cpu"), edge_index=edge_index, **fields)


@pytest.mark.parametrize("target", [t for t in TARGETS if t not in SHIMS[1:]])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_conversions_equal_torchs_for_every_value(dtype, target):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(2, -1)
    with running_on(target) as device:
        for factor in (1.0, 1.5, 2**-3):  # exact, ties and overflow, subnormals
            graph = SWAP.with_weight(torch.full((2,), factor)).to(device)
            actual = aggregate(values.to(device), graph, normalize=False).cpu()
            expected = (values.flip(0).float() * factor).to(dtype)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_the_dispatcher_gives_what_the_direct_call_gives():
    x = torch.randn(2, 3, requires_grad=True)
    y, _ = torch.ops.stgraph.aggregate(x, None, SWAP.structure, SWAP.weight, "in", True)
    assert torch.equal(y, aggregate(x, SWAP))
    assert torch.equal(torch.autograd.grad(y, x, x)[0], x.flip(0))


def test_meta_tensors_and_the_profiler_go_through_the_dispatcher():
    y = aggregate(torch.empty(2, 3, device="meta"), SWAP.to("meta"), direction="both")
    assert y.shape == (2, 6)
    with torch.autograd.profiler.profile() as profile:
        kernels_run()
    assert "stgraph::aggregate" in {event.name for event in profile.function_events}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_loader_worker_does_not_hang():
    x, threads = torch.ones(4000, 2, 64), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        aggregate(x, SWAP)  # starts the thread pool that the worker will lack
        loader = torch.utils.data.DataLoader(
            [0],
            collate_fn=lambda _: float(aggregate(x, SWAP).mean()),
            num_workers=1,
            timeout=60,
            multiprocessing_context="fork",
        )
        assert list(loader) == [1]
    finally:
        torch.set_num_threads(threads)


def test_build_info():
    info = build_info()
    assert info["instruction set"] == INSTRUCTION_SETS[-1]
    assert (info["CUDA build"] != "none") == modules.CUDA_BUILT


def test_the_compiled_module_links_no_torch():
    """This is why another version of torch needs no rebuild."""
    binary = Path(modules.load_module("cpu").__file__).read_bytes()
    assert b"libtorch" not in binary and b"libc10" not in binary
