"""Tensors that say "cuda", hold CPU data and obey CUDA's rules.

They have CUDA's dispatch keys, so autocast, autograd and the optimisers take their CUDA branches.
Each op is checked, logged, and run on the CPU.
"""

import dataclasses
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import stgraph

aten, CPU = torch.ops.aten, torch.device("cpu")
PACKAGE = str(Path(stgraph.__file__).parent)

INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mv, aten.dot}
# These read a size or an error code back, or call a library that does.
WAITS = {
    *(aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.allclose, aten.nonzero),
    *(aten.masked_select, aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount),
    *(aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_lstsq),
    *(aten._linalg_solve_ex, aten.linalg_inv_ex, aten.linalg_pinv, aten.cholesky_solve),
}
ALLOCATIONS = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided),
    aten._unsafe_view,
}


class Event(NamedTuple):
    kind: str  # launch, wait, replay, seed, stream or capture
    name: str
    where: str


@dataclasses.dataclass
class Capture:
    tape: list = dataclasses.field(default_factory=list)  # (function, args, kwargs, result)
    overwritten: list = dataclasses.field(default_factory=list)  # (tensor, its earlier values)
    spoilt: bool = False


@dataclasses.dataclass
class State:
    events: list[Event] = dataclasses.field(default_factory=list)
    capture: Capture | None = None
    sync_debug_mode: int = 0


state = State()


def log(kind, name=""):
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    where = f"{frame.f_code.co_filename[len(PACKAGE) + 1 :]}:{frame.f_lineno}" if frame else "?"
    state.events.append(Event(kind, name, where))


def forbid_in_capture(what):
    if state.capture is not None:
        state.capture.spoilt = True
        raise RuntimeError(f"CUDA error: {what} is not permitted while capturing")


def wait(name):
    log("wait", name)
    forbid_in_capture(name)
    if state.sync_debug_mode == 1:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
    elif state.sync_debug_mode:
        raise RuntimeError("called a synchronizing CUDA operation")


class Cuda(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, device):
        layout = host.shape, host.stride(), host.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=device)
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["host"], self.device

    @staticmethod
    def __tensor_unflatten__(inner, device, *_):
        return Cuda(inner["host"], device)

    def __repr__(self):
        return f"Cuda({self.host})"

    def __deepcopy__(self, memo):
        new = self.detach().clone().requires_grad_(self.requires_grad)
        new._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), new)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return self.detach().cpu().numpy()


class Factories(TorchDispatchMode):
    """Sees the ops that make a CUDA tensor from none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


def dispatch(op, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    on_gpu = [x for x in tensors if isinstance(x, Cuda)]
    asked = kwargs.get("device")
    if not on_gpu and (asked is None or asked.type != "cuda"):
        return op(*args, **kwargs)
    device = asked or on_gpu[0].device
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", 0)
    _enforce_rules(op, args, kwargs, device, tensors)

    kwargs_here = kwargs if asked is None else kwargs | {"device": CPU}
    if op.is_view or op.overloadpacket in ALLOCATIONS or torch.Tag.inplace_view in op.tags:
        host_args, host_kwargs = on_host((args, kwargs_here))
        result = op(*host_args, **host_kwargs)
    else:
        result = launch(op.name(), op, args, kwargs_here, _written(op, args, kwargs))
    if op.overloadpacket is aten.copy_:
        return args[0]
    if device.type == "cpu":
        return result
    given = {} if op.is_view else {id(x.host): x for x in on_gpu}
    out = tree_map_only(
        torch.Tensor, lambda x: given[id(x)] if id(x) in given else Cuda(x, device), result
    )
    if torch.Tag.inplace_view in op.tags:
        return return_and_correct_aliasing(op, args, kwargs, out)
    return out


def on_host(tree):
    return tree_map_only(Cuda, lambda x: x.host, tree)


def launch(name, function, args, kwargs, written=()):
    """Runs `function` on the host's data, and tapes it during a capture."""
    capture = state.capture
    if capture is None:
        log("launch", name)
    else:
        capture.overwritten += [(x, x.clone()) for x in on_host(written)]
    host_args, host_kwargs = on_host((args, kwargs))
    result = function(*host_args, **host_kwargs)
    if capture is not None:
        outputs = tree_map_only(torch.Tensor, torch.detach, result)
        capture.tape.append((function, *tree_map(_as_captured, (args, kwargs)), outputs))
    return result


def _as_captured(value):
    """A graph keeps the address and layout of a CUDA tensor, and the value of a host scalar."""
    if isinstance(value, Cuda):
        return value.host.detach()
    return value.clone() if isinstance(value, torch.Tensor) else value


def _written(op, args, kwargs):
    declared = op._schema.arguments
    values = dict(zip((x.name for x in declared), args, strict=False)) | kwargs
    written = [values.get(x.name) for x in declared if x.alias_info and x.alias_info.is_write]
    return [x for x in tree_leaves(written) if isinstance(x, Cuda)]


def _enforce_rules(op, args, kwargs, device, tensors):
    kind = op.overloadpacket
    if kind is aten._to_copy:
        _check_copy(args[0], device, kwargs.get("non_blocking"))
    elif kind is aten.copy_:
        _check_copy(args[1], args[0].device, any(args[2:]))
    elif kind in INDEXING:
        _check_indexing(kind, *args[:3])
    elif not op.name().endswith("_like") and "new_" not in op.name():
        devices = {x.device for x in tensors if isinstance(x, Cuda) or x.dim()}
        if len(devices) > 1:
            raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    if kwargs.get("generator") is not None:
        raise RuntimeError("expected a 'cuda' device type for generator but found 'cpu'")
    if kind in PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError(f"{op} is not implemented for {args[0].dtype} on CUDA")
    if kind in WAITS or (kind is aten.repeat_interleave and kwargs.get("output_size") is None):
        wait(kind.__name__)


def _check_copy(source, device, non_blocking):
    if source.device.type == device.type:
        return
    if non_blocking and getattr(source, "page_locked", False):
        forbid_in_capture("a copy of host data, which replays would not renew,")
    else:
        wait("copy to the GPU" if device.type == "cuda" else "copy to the host")


def _check_indexing(kind, tensor, indices, values=None):
    if not isinstance(tensor, Cuda):
        raise RuntimeError("indices should be either on cpu or on the same device as the tensor")
    if values is not None and values.dim() and not isinstance(values, Cuda):
        raise RuntimeError(f"{kind}: expected all tensors to be on the same device")
    for index in indices:
        if index is None:
            continue
        if not isinstance(index, Cuda):
            wait("index from the host")
        elif index.dtype == torch.bool and (values is None or isinstance(values, Cuda)):
            wait("boolean index")
