"""Registering a function as a torch operator, with all that torch expects of one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_library = torch.library.Library("stgraph", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_USE_TWIN = "use `with stgraph.backend('reference')`"


def _is_plain_eager(args: tuple) -> bool:
    """Whether nothing traces, transforms or observes this call, so the dispatcher has no work."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd._profiler_enabled()
    ):
        return False
    for value in args:
        if isinstance(value, Tensor) and (type(value) not in _PLAIN_TYPES or value.is_meta):
            return False
    return True


def define_op(
    schema: str,
    implementation: Callable[..., Any],
    *,
    fake: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    autocast: torch.dtype | None = None,
) -> Callable[..., Any]:
    """Defines `torch.ops.stgraph.<name>` for CPU and CUDA tensors, and returns a way to call it.

    That takes every argument by position. In plain eager code it goes around the dispatcher,
    which would double the cost of a small call.

    Args:
        schema: as in `"scale(Tensor x, float factor) -> Tensor"`.
        implementation: checks its arguments, allocates the outputs and calls a `Kernel`.
        fake: returns empty outputs of the right shapes, for torch.compile.
        setup_context, backward: as for `torch.library.register_autograd`. Differentiating an op
            that has no `backward`, such as a backward op, raises. So does forward mode.
            No differentiable input may be a `Tensor[]`.
        autocast: what autocast turns floating inputs into; by default they stay as they come.
    """
    name = schema.partition("(")[0]

    def run(*args: Any) -> Any:
        # Left to itself, torch would return a tangent of zero.
        if forward_ad._current_level >= 0:
            raise NotImplementedError(f"{name} has no forward-mode derivative: {_USE_TWIN}")
        return implementation(*args)

    def refuse(ctx: Any, *grads: Any) -> None:
        raise NotImplementedError(f"{name} has no derivative; for second derivatives, {_USE_TWIN}")

    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.stgraph, name).default
    for device_type in ("cpu", "cuda"):
        _library.impl(name, run, device_type.upper())
        if autocast is not None:
            torch.library.register_autocast(op, device_type, autocast, lib=_library)
    torch.library.register_fake(op, fake, lib=_library)
    if not op._schema.is_mutable:
        torch.library.register_autograd(
            op, backward or refuse, setup_context=setup_context, lib=_library
        )

    def forward(ctx: Any, *args: Any) -> Any:
        output = run(*args)
        if setup_context is not None:
            setup_context(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward or refuse)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    differentiable = not op._schema.is_mutable

    def call(*args: Any) -> Any:
        if not _is_plain_eager(args) or (autocast and torch._C._is_any_autocast_enabled()):
            return op(*args)
        if differentiable and torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
            return function.apply(*args)
        return run(*args)

    return call
