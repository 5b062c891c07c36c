"""What every op's kernels guarantee, on each instruction set, the CUDA shim and any GPU."""

import contextlib
import os

import pytest
import torch
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.contract import calls
from tests.contract.calls import CONTRACTS, assert_close, prepare, run, run_twin, seeded
from tests.contract.targets import DEFAULTS, GPUS, INSTRUCTION_SETS, SHIMS, TARGETS, running_on

LAYOUTS = ["contiguous", "misaligned", "strided", "transposed"]
EXAMPLES = int(os.environ.get("STGRAPH_EXAMPLES", 8))
ONE_SHIM = INSTRUCTION_SETS + SHIMS[-1:] + GPUS


def each(contracts):
    return pytest.mark.parametrize("contract", contracts, ids=lambda contract: contract.name)


def check_against_twin(contract, arguments, dtype, target, layout="contiguous"):
    rounded = prepare(arguments, dtype)
    expected = run_twin(contract, rounded)
    with running_on(target) as device:
        actual = run(contract, prepare(rounded, dtype, device, layout), layout=layout)
    assert_close(contract, actual, expected, dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("contract", "dtype"),
    [pytest.param(c, d, id=f"{c.name}-{str(d)[6:]}") for c in CONTRACTS for d in c.dtypes],
)
def test_values_and_gradients_equal_the_twins(contract, dtype, target):
    examples = EXAMPLES * (2 if dtype.itemsize > 2 and target not in SHIMS else 1)

    @seed(f"{dtype} {target}")
    @settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data(), st.integers(0, 2**31), st.sampled_from(LAYOUTS))
    def check(data, torch_seed, layout):
        torch.manual_seed(torch_seed)
        check_against_twin(contract, contract.draw(data.draw), dtype, target, layout)

    check()


@pytest.mark.parametrize("target", INSTRUCTION_SETS + GPUS)
@each(CONTRACTS)
def test_same_bits_at_any_thread_count(contract, target):
    arguments = seeded(contract.large)
    original, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            with running_on(target) as device:
                results.append(run(contract, prepare(arguments, torch.float32, device)))
    finally:
        torch.set_num_threads(original)
    for result in results[1:]:
        calls.assert_same_bits(result, results[0])


@each(CONTRACTS)
def test_same_bits_in_any_shim_order(contract):
    arguments, results = seeded(contract.example), []
    for target in SHIMS:
        with running_on(target):
            results.append(run(contract, prepare(arguments, torch.float32)))
    for result in results[1:]:
        calls.assert_same_bits(result, results[0])


@pytest.mark.parametrize("target", DEFAULTS)
@each(CONTRACTS)
def test_large_inputs(contract, target):
    check_against_twin(contract, seeded(contract.large), torch.float64, target)


@pytest.mark.parametrize("target", DEFAULTS)
@each([contract for contract in CONTRACTS if contract.many_rows])
def test_more_than_65535_batch_rows(contract, target):
    check_against_twin(contract, seeded(contract.many_rows), torch.float64, target)


@pytest.mark.skipif("STGRAPH_SLOW" not in os.environ, reason="needs 16 GB: set STGRAPH_SLOW")
@pytest.mark.parametrize("target", DEFAULTS)
@each([contract for contract in CONTRACTS if contract.huge])
def test_slow_more_than_2_to_the_31_elements(contract, target):
    torch.manual_seed(0)
    with running_on(target) as device:
        contract.huge(device)


@pytest.mark.parametrize("target", DEFAULTS + SHIMS[-1:])
@each([contract for contract in CONTRACTS if contract.gradcheck])
def test_gradcheck(contract, target):
    with running_on(target) as device:
        arguments = prepare(seeded(contract.example), torch.float64, device)
        function, inputs = calls.as_function(contract, arguments)
        inputs = [tensor.requires_grad_() for tensor in inputs]
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


def with_one_replaced(args, replace):
    for position, value in enumerate(args):
        if torch.is_tensor(value):
            for other in replace(value):
                yield (*args[:position], other, *args[position + 1 :])


@pytest.mark.parametrize("target", ONE_SHIM)
@each(CONTRACTS)
def test_direct_calls_stay_in_range(contract, target):
    """Wrong indices, sizes and dtypes end in an error or a result, never in a stray access.

    Such an access crashes this process or, under the sanitizers, is reported.
    """

    def spoil(tensor):
        if tensor.dtype in (torch.int32, torch.int64):
            for wrong in (-7, 2**31 - 1, tensor.max() + 1 if tensor.numel() else 0):
                yield torch.where(torch.rand(tensor.shape).to(tensor.device) < 0.3, wrong, tensor)
        if tensor.is_floating_point():
            yield torch.full_like(tensor, torch.nan)
            yield tensor.half()
        for axis in range(tensor.dim()):
            yield tensor.narrow(axis, 0, tensor.shape[axis] // 2).clone()

    with running_on(target) as device:
        arguments = prepare(seeded(contract.example), torch.float32, device)
        before = run(contract, arguments)
        for op, args, kwargs in calls.registered_calls(contract, arguments):
            for spoiled in with_one_replaced(args, spoil):
                with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError):
                    op(*spoiled, **kwargs)
        calls.assert_same_bits(run(contract, arguments), before)
