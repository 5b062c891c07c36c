"""Registering a function as a torch operator, with all that torch expects of one."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

_library = torch.library.Library("stgraph", "DEF")
_USE_TWIN = "use `with stgraph.backend('reference')`"


def define_op(
    schema: str,
    implementation: Callable[..., Any],
    *,
    fake: Callable[..., Any],
    setup_context: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    autocast: torch.dtype | None = None,
) -> Callable[..., Any]:
    """Defines `torch.ops.stgraph.<name>` for CPU and CUDA tensors, and returns it.

    Args:
        schema: as in `"scale(Tensor x, float factor) -> Tensor"`.
        implementation: checks its arguments, allocates the outputs and calls a `Kernel`.
        fake: returns empty outputs of the right shapes, for torch.compile.
        setup_context, backward: as for `torch.library.register_autograd`. Differentiating an op
            that has no `backward`, such as a backward op, raises. So does forward mode.
        autocast: what autocast turns floating inputs into; by default they stay as they come.
    """
    name = schema.partition("(")[0]

    def run(*args: Any, **kwargs: Any) -> Any:
        # Left to itself, torch would return a tangent of zero.
        if forward_ad._current_level >= 0:
            raise NotImplementedError(f"{name} has no forward-mode derivative: {_USE_TWIN}")
        return implementation(*args, **kwargs)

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
    return op
