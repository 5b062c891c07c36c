"""Preparing a contract's arguments, calling its op, and comparing the results."""

import importlib
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stgraph.graph import Graph
from stgraph.native import accumulation_dtype, backend, record_kernels
from tests.contract.spec import TOLERANCE

CONTRACTS = [
    contract
    for path in sorted(Path(__file__).with_name("entries").glob("*.py"))
    for contract in importlib.import_module(f"tests.contract.entries.{path.stem}").CONTRACTS
]


def seeded(make):
    torch.manual_seed(0)
    return make()


def relayout(tensor, layout):
    """The same values in other memory."""
    if layout == "misaligned":
        view = tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape)
    elif layout == "strided":
        view = tensor.new_empty(*tensor.shape, 2)[..., 0]
    elif layout == "transposed" and tensor.dim() > 1:
        view = tensor.new_empty(tensor.mT.shape).mT
    else:
        return tensor.clone()
    return view.copy_(tensor)


def prepare(arguments, dtype, device="cpu", layout="contiguous"):
    """Fresh copies. A graph's weights stay in float32 beside 16-bit tensors."""

    def convert(value, dtype):
        if isinstance(value, Graph):
            weight = convert(value.weight, accumulation_dtype(dtype))
            return value.to(device).with_weight(weight)
        if not isinstance(value, torch.Tensor):
            return value
        moved = value.detach().to(device, dtype if value.is_floating_point() else None)
        return relayout(moved, layout)

    return {name: convert(value, dtype) for name, value in arguments.items()}


def differentiable(contract, arguments):
    """The tensors that get a gradient, by argument name."""
    tensors = {k: v.weight if isinstance(v, Graph) else v for k, v in arguments.items()}
    return {
        name: tensor
        for name, tensor in tensors.items()
        if torch.is_tensor(tensor) and tensor.is_floating_point() and name not in contract.constants
    }


def as_tuple(outputs):
    return tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def as_function(contract, arguments):
    """The op's floating outputs as a function of its differentiable tensors, and those tensors."""
    leaves = differentiable(contract, arguments)

    def function(*tensors):
        changed = {
            name: arguments[name].with_weight(new) if isinstance(arguments[name], Graph) else new
            for name, new in zip(leaves, tensors, strict=True)
        }
        outputs = as_tuple(contract.op(**arguments | changed))
        return tuple(output for output in outputs if output.is_floating_point())

    return function, tuple(leaves.values())


def cotangent(output):
    """Fixed values that every dtype holds exactly, made without a generator or a host copy."""
    index = torch.arange(output.numel(), device=output.device)
    return ((index * 7919 % 61 - 30) / 32).to(output.dtype).view(output.shape)


def run(contract, arguments, op=None, layout="contiguous"):
    """Outputs and gradients, by name."""
    leaves = {k: v.requires_grad_() for k, v in differentiable(contract, arguments).items()}
    outputs = as_tuple((op or contract.op)(**arguments))
    results = {f"output {i}": output.detach() for i, output in enumerate(outputs)}
    smooth = [output for output in outputs if output.requires_grad]
    grads = [None] * len(leaves)
    if smooth:
        seeds = [relayout(cotangent(output), layout) for output in smooth]
        grads = torch.autograd.grad(smooth, list(leaves.values()), seeds, allow_unused=True)
    for (name, leaf), grad in zip(leaves.items(), grads, strict=True):
        results[f"gradient of {name}"] = torch.zeros_like(leaf) if grad is None else grad
    return results


def run_twin(contract, arguments):
    with backend("reference"), record_kernels() as ran:
        results = run(contract, prepare(arguments, torch.float64))
    assert all(target == "host" for _, target in ran)
    return results


def assert_close(contract, actual, expected, dtype):
    tolerance = contract.tolerance.get(dtype, TOLERANCE[dtype])
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        sizes = want.double().nan_to_num(0, 0, 0).abs()
        scale = max(sizes.max().item(), 1) if want.numel() else 1
        torch.testing.assert_close(
            actual[name].cpu().double(),
            want.cpu().double(),
            rtol=0,
            atol=tolerance * scale if want.is_floating_point() else 0,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def registered_calls(contract, arguments):
    """Each (op, args, kwargs) under torch.ops.stgraph that a forward and a backward pass make."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "stgraph":
                plain = tuple(a.detach() if torch.is_tensor(a) else a for a in args)
                calls.append((op, plain, kwargs or {}))
            return op(*args, **(kwargs or {}))

    with Recorder():
        run(contract, arguments)
    assert calls
    return calls
