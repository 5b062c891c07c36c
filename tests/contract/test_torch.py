"""What every op guarantees as a torch operator."""

import os

import pytest
import torch

from stgraph.native import backend
from tests.contract import calls
from tests.contract.calls import CONTRACTS, assert_close, prepare, run, run_twin, seeded
from tests.contract.targets import DEFAULTS, GPUS, running_on

pytestmark = pytest.mark.parametrize("contract", CONTRACTS, ids=lambda contract: contract.name)
on_each_device = pytest.mark.parametrize("target", DEFAULTS)
needs_gpu = pytest.mark.skipif(not GPUS, reason="needs a GPU and a CUDA build")
slow = pytest.mark.skipif("STGRAPH_SLOW" not in os.environ, reason="set STGRAPH_SLOW")


def example(contract, dtype=torch.float32, device="cpu"):
    return prepare(seeded(contract.example), dtype, device)


@on_each_device
def test_opcheck(contract, target):
    with running_on(target) as device:
        recorded = calls.registered_calls(contract, example(contract, device=device))
        for op, args, kwargs in recorded:
            torch.library.opcheck(op, args, kwargs, test_utils=("test_schema", "test_faketensor"))
        op, args, kwargs = recorded[0]
        if len(recorded) > 1:  # it has a backward op
            for value in args:
                if torch.is_tensor(value) and value.is_floating_point():
                    value.requires_grad_()
        torch.library.opcheck(op, args, kwargs)


@on_each_device
@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=slow, id="slow")])
def test_compiles_to_one_graph(contract, target, compiler):
    torch.compiler.reset()
    compiled = torch.compile(contract.op, fullgraph=True, backend=compiler)
    with running_on(target) as device:
        actual = run(contract, example(contract, device=device), compiled)
    assert_close(contract, actual, run_twin(contract, example(contract)), torch.float32)


@on_each_device
def test_autocast(contract, target):
    with running_on(target) as device:
        op = torch.autocast(device.type, torch.bfloat16)(contract.op)
        actual = run(contract, example(contract, device=device), op)
    assert_close(contract, actual, run_twin(contract, example(contract)), torch.bfloat16)


def test_bad_arguments_are_named(contract):
    assert contract.invalid
    for changes, error, pattern in contract.invalid:
        with pytest.raises(error, match=pattern):
            contract.op(**seeded(contract.example) | changes)


def check_right_or_raises(contract, derivative):
    function, inputs = calls.as_function(contract, example(contract, torch.float64))
    try:
        actual = derivative(function, inputs)
    except NotImplementedError as error:
        assert "backend('reference')" in str(error)
        return
    with backend("reference"):
        torch.testing.assert_close(actual, derivative(function, inputs))


def test_forward_mode_is_right_or_raises(contract):
    def tangents(function, inputs):
        return torch.func.jvp(function, inputs, tuple(map(calls.cotangent, inputs)))

    check_right_or_raises(contract, tangents)


def test_second_derivatives_are_right_or_raise(contract):
    def curvature(function, inputs):
        def loss(*tensors):
            return sum((output**2).sum() for output in function(*tensors))

        return torch.autograd.functional.vhp(loss, inputs, tuple(map(calls.cotangent, inputs)))

    check_right_or_raises(contract, curvature)


@needs_gpu
def test_side_stream(contract):
    expected = run(contract, example(contract, device="cuda"))
    arguments = example(contract, device="cuda")
    tensors = list(calls.differentiable(contract, arguments).values())
    values = [tensor.clone() for tensor in tensors]
    for tensor in tensors:
        tensor.zero_()
    torch.cuda.synchronize()
    with running_on("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a kernel on another stream would read the zeros
        for tensor, value in zip(tensors, values, strict=True):
            tensor.copy_(value)
        actual = run(contract, arguments)
    torch.cuda.synchronize()
    calls.assert_same_bits(actual, expected)


@needs_gpu
def test_cuda_graph_replay(contract):
    run(contract, example(contract, device="cuda"))  # loads the kernels
    arguments = example(contract, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with running_on("cuda"), torch.cuda.graph(graph):
        actual = run(contract, arguments)
    for tensor in calls.differentiable(contract, arguments).values():
        tensor.detach().mul_(0.5)
    graph.replay()
    calls.assert_same_bits(actual, run(contract, prepare(arguments, torch.float32, "cuda")))
