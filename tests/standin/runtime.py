"""`torch.cuda` and stgraph's CUDA module, for the stand-in device."""

import contextlib
import sys
import threading
import types
import weakref

import torch
import torch._dynamo  # the optimisers import it, and it must not find a GPU
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from stgraph.native import kernel, library, modules, selection
from tests.standin.tensors import CPU, Capture, Cuda, Factories, launch, log, state, wait

live_graphs = weakref.WeakSet()


class Graph:
    """Replays the taped ops on the taped memory: no Python of the step runs again."""

    tape = None

    def replay(self):
        assert not generator.stuck, "a failed capture left the generator in capture mode"
        log("replay")
        with _disable_current_modes(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            for function, args, kwargs, outputs in self.tape:
                results = tree_leaves(function(*args, **kwargs))
                for output, result in zip(tree_leaves(outputs), results, strict=True):
                    if isinstance(output, torch.Tensor) and not output.is_set_to(result):
                        output.copy_(result)

    def reset(self):
        self.tape = None
        live_graphs.discard(self)


@contextlib.contextmanager
def capturing(graph, pool=None, stream=None, capture_error_mode="global"):
    """A capture computes nothing, so all that its ops overwrite or draw is put back."""
    wait("capture")
    log("capture")
    capture = state.capture = Capture()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        state.capture = None
        for tensor, values in reversed(capture.overwritten):
            tensor.data.copy_(values)
        if capture.spoilt:
            generator.stuck = True
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
    graph.tape = capture.tape
    live_graphs.add(graph)


class Generator:
    """Numbers come from the CPU's generator. This has only the state that a capture changes."""

    stuck = False

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.stuck = other.stuck

    def manual_seed(self, seed):
        assert not self.stuck, "a failed capture left the generator in capture mode"
        log("seed")


generator = Generator()


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        log("stream")

    def record_event(self):
        return types.SimpleNamespace(synchronize=lambda: wait("event"))

    def is_capturing(self):
        return state.capture is not None


def _pin_memory(tensor):
    copy = tensor.clone()
    copy.page_locked = True
    return copy


def _replace_cuda_functions():
    def nothing(*args, **kwargs):
        pass

    def block(*args, **kwargs):
        return contextlib.nullcontext()

    unused = "_lazy_init manual_seed_all get_rng_state set_rng_state graph_pool_handle empty_cache"
    vars(torch.cuda).update(
        dict.fromkeys(unused.split(), nothing),
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_bf16_supported=lambda including_emulation=True: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device=None: "stand-in (not a GPU)",
        get_device_properties=lambda device: types.SimpleNamespace(total_memory=16 << 30),
        device=block,
        stream=block,
        Stream=Stream,
        current_stream=Stream,
        synchronize=lambda device=None: wait("synchronize"),
        get_sync_debug_mode=lambda: state.sync_debug_mode,
        set_sync_debug_mode=lambda mode: setattr(
            state, "sync_debug_mode", {"warn": 1, "error": 2}.get(mode, mode)
        ),
        CUDAGraph=Graph,
        graph=capturing,
        is_current_stream_capturing=Stream().is_capturing,
        default_generators=[generator],
        manual_seed=generator.manual_seed,
    )
    vars(torch.accelerator).update(
        current_accelerator=lambda check_available=False: torch.device("cuda"),
        current_stream=Stream,
    )
    torch._C._cuda_endAllocateToPool = nothing
    torch.Tensor.pin_memory = _pin_memory


def _lend_cpu_kernels():
    on_cpu, load_module = kernel.Kernel.__call__, modules.load_module

    def call(self, device, /, **fields):
        if device.type != "cuda" or self.host:
            return on_cpu(self, device, **fields)
        for name, value in fields.items():
            if isinstance(value, torch.Tensor) and value.device != device:
                raise ValueError(f"{name} must be on {device}, got {value.device}")
        return launch(f"stgraph::{self.name}", on_cpu, (self, CPU), fields)

    kernel.Kernel.__call__ = call
    modules.CUDA_BUILT = True
    absent = types.SimpleNamespace(build="stand-in")
    modules.load_module = lambda kind: absent if kind == "cuda" else load_module(kind)
    library._is_plain_eager = lambda args: torch._C._len_torch_dispatch_stack() <= 1


def _prepare_thread():
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    Factories().__enter__()


def take_over():
    _replace_cuda_functions()
    _lend_cpu_kernels()
    torch.__future__.set_swap_module_params_on_conversion(True)
    _foreach_utils._foreach_supported_types.append(Cuda)
    sys.modules["torch.optim.optimizer"]._foreach_supported_types.append(Cuda)
    run = threading.Thread.run
    threading.Thread.run = lambda self: (_prepare_thread(), run(self))
    _prepare_thread()


def reset():
    """Makes the next test find the device as a new process would."""
    state.__init__()
    generator.stuck = False
    live_graphs.clear()
    selection._verdicts.clear()
    selection._warned.clear()


@contextlib.contextmanager
def watching():
    """Yields a list that holds, after the block, what the device did within it."""
    start, events = len(state.events), []
    yield events
    events += state.events[start:]
