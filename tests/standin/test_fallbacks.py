"""Each way in which a GPU can fail us, provoked on the stand-in device."""

import contextlib
import io
import warnings
from unittest import mock

import pandas as pd
import pytest
import torch

import stgraph as sg
from stgraph.cli import main
from stgraph.native import Draw, Kernel, build_info, modules, runs_twin
from stgraph.native.trials import TRIALS
from stgraph.training import memory
from stgraph.training.devices import device_guard
from tests.ops.test_twins import results
from tests.standin import runtime
from tests.standin.process import on_stand_in
from tests.standin.runtime import watching

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
each_op = pytest.mark.parametrize("op", sorted(TRIALS))


@contextlib.contextmanager
def warned(*patterns):
    """Asserts that the block gives these warnings, once each, and no others."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    messages = [str(item.message) for item in caught]
    assert len(messages) == len(patterns), messages
    assert all(map(str.__contains__, messages, patterns)), messages


def faulty_kernels(fault):
    """Calls `fault(name, fields)` after each CUDA kernel."""
    real = Kernel.__call__

    def call(self, device, /, **fields):
        real(self, device, **fields)
        if device.type == "cuda":
            fault(self.name, fields)

    return mock.patch.object(Kernel, "__call__", call)


def assert_right_on_gpu(op):
    actual = [tensor.cpu() for tensor in results(op, Draw(GPU))]
    torch.testing.assert_close(actual, results(op, Draw(CPU)), atol=1e-3, rtol=1e-3)


def kernels(events):
    return [event.name for event in events if event.name.startswith("stgraph::")]


@each_op
@on_stand_in
def test_a_sound_kernel_is_tried_once_whatever_the_caller_is_doing(op):
    torch.cuda.set_sync_debug_mode("error")
    random_state = torch.get_rng_state()
    with warned(), torch.inference_mode(), torch.autocast("cuda"), watching() as first:
        assert not runs_twin(op, GPU)
    with watching() as second:
        assert not runs_twin(op, GPU)
    assert len(set(kernels(first))) > 1 and not second, (first, second)
    assert torch.cuda.get_sync_debug_mode() == 2, "the caller's debug mode was lost"
    assert torch.equal(torch.get_rng_state(), random_state), "the trial drew from torch"


@pytest.mark.parametrize("backward", [False, True])
@each_op
@on_stand_in
def test_a_wrong_result_gives_one_warning_and_the_twin(op, backward):
    def spoil(name, fields):
        tensors = {k: x for k, x in fields.items() if torch.is_tensor(x) and x.is_floating_point()}
        gradients = {k: x for k, x in tensors.items() if "grad" in k}
        if bool(gradients) == backward:
            for tensor in (gradients or tensors).values():
                tensor.host.data.mul_(1.05)

    with faulty_kernels(spoil), warned(f"{op} kernel gives a wrong result"):
        assert_right_on_gpu(op)
        assert_right_on_gpu(op)
        assert "wrong result" in str(build_info()), build_info()


@on_stand_in
def test_an_old_driver_gives_one_warning_for_all_ops_and_info_shows_it():
    def refuse(name, fields):
        raise RuntimeError("CUDA error in stgraph: CUDA driver version is insufficient")

    with faulty_kernels(refuse), warned("driver version is insufficient"):
        for op in TRIALS:
            assert_right_on_gpu(op)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["info"])
    assert "twins: stgraph's kernels do not run on cuda:0" in printed.getvalue(), printed.getvalue()


@on_stand_in
def test_no_trial_runs_during_a_capture():
    logits = torch.zeros(5, device=GPU)
    with watching() as events, torch.cuda.graph(torch.cuda.CUDAGraph()):
        sg.ops.gumbel_sigmoid(logits)
    assert not kernels(events), events
    with watching() as events:
        sg.ops.gumbel_sigmoid(logits)
    assert "stgraph::gumbel_sigmoid_backward" in kernels(events), "the trial never came"


class Repeated(Draw):
    """Gives the tensors of an earlier draw again, with no copy from the host."""

    def __init__(self):
        super().__init__(GPU)
        self.given, self.again = [], None
        for name in ("normal", "positive", "integers"):
            setattr(self, name, self._remembering(getattr(self, name)))

    def _remembering(self, draw):
        def remembered(*shape):
            if self.again is not None:
                return next(self.again)
            self.given.append(draw(*shape))
            return self.given[-1]

        return remembered


@each_op
@on_stand_in
def test_without_nvcc_the_twins_can_be_captured(op):
    draw, graphs, build = Repeated(), [], sg.Graph.from_edges

    def build_ahead(edge_index, weight=None, **options):
        if draw.again is None:
            graphs.append(build(edge_index, weight, **options))
            return graphs[-1]
        graph = graphs.pop(0)
        return graph if weight is None else graph.with_weight(weight)

    with (
        mock.patch.object(modules, "CUDA_BUILT", False),
        mock.patch.object(sg.Graph, "from_edges", build_ahead),
        mock.patch.dict("stgraph.reference.pieces.PIECE_BYTES", cuda=20_000),
        warned("nvcc"),
    ):
        expected = results(op, draw)
        draw.again, graph = iter(draw.given), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = results(op, draw)
    for tensor in actual:
        tensor.host.data.zero_()
    graph.replay()
    torch.testing.assert_close(*([x.cpu() for x in found] for found in (actual, expected)))


@on_stand_in
def test_without_nvcc_a_sum_with_fixed_weights_can_be_captured():
    on_cpu = sg.Graph.from_edges([[0, 1, 2, 2], [2, 2, 0, 2]], [1.0, 3.0, 2.0, 5.0], capacity=6)
    x = torch.arange(12.0).view(2, 3, 2)

    def run(x, graph):
        y = sg.ops.aggregate(x.requires_grad_(), graph, direction="both")
        return y, *torch.autograd.grad(y.square().sum(), x)

    inputs, graph = (x.to(GPU), on_cpu.to(GPU)), torch.cuda.CUDAGraph()
    with mock.patch.object(modules, "CUDA_BUILT", False), torch.cuda.graph(graph):
        actual = run(*inputs)
    graph.replay()
    torch.testing.assert_close([found.cpu() for found in actual], run(x, on_cpu))


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error in stgraph: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
@on_stand_in
def test_a_gpu_that_others_have_filled_is_not_blamed_on_the_driver(message):
    def refuse(name, fields):
        raise RuntimeError(message)

    with faulty_kernels(refuse), pytest.raises(MemoryError, match="no room"), device_guard():
        runs_twin("aggregate", GPU)
    assert not runs_twin("aggregate", GPU), "the kernels were given up for good"


@on_stand_in
def test_memory_is_planned_for_whichever_runs():
    most = memory.total_bytes(GPU)
    memory.require(most, GPU, "this", "shrink it")
    on_kernels = memory.piece_size(100, 1000, GPU)
    runtime.reset()
    with mock.patch.object(modules, "CUDA_BUILT", False), warned("nvcc"):
        with pytest.raises(sg.InputError, match="this needs about"):
            memory.require(most, GPU, "this", "shrink it")
        assert on_kernels > memory.piece_size(100, 1000, GPU) > 100, on_kernels
    assert memory.piece_size(100, 1000, CPU) == 100, "a CPU's pieces suit its cache"


@on_stand_in
def test_a_job_sees_no_default_device_and_hands_it_back():
    on_gpu = torch.zeros(1, device=GPU)
    with torch.device("cuda"):
        with device_guard(), device_guard():
            assert torch.zeros(1).is_cpu and torch.as_tensor(on_gpu).is_cuda, "a default holds"
        assert torch.zeros(1).is_cuda, "the caller's default is lost"


@on_stand_in
def test_running_out_of_gpu_memory_is_one_line(tmp_path):
    data, _ = sg.simulate_network(sensors=10, steps=150)
    pd.DataFrame(data.values[..., 0], data.times, list(data.ids)).to_csv(tmp_path / "r.csv")
    error = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0\nhas...")
    command = ["forecast", f"{tmp_path}/r.csv", "--horizon", "2", "--out", f"{tmp_path}/f.csv"]
    with (
        mock.patch("torch.nn.utils.clip_grad_norm_", side_effect=error),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        status = main([*command, "--method", "tpgcn"])
    last = said.getvalue().splitlines()[-1]
    assert status == 1 and "2.00 GiB" in last and "--device cpu" in last, said.getvalue()
