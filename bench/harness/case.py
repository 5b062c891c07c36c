"""What `cases(quick: bool, device: torch.device)` in a bench/<stem>.py yields."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


@dataclasses.dataclass
class Variant:
    """One way to compute a result: `function(*inputs)` gives a tensor, or a tuple led by one."""

    function: Callable[..., Any]
    inputs: tuple[Tensor, ...] = ()  # those that get gradients; close over anything else
    restore: Callable[[Tensor], Tensor] = lambda t: t  # its result or gradient in our layout
    backward: bool = True  # False for one that has no gradient, as scipy
    capturable: bool = True  # False if it cannot be replayed in a CUDA graph

    def forward(self) -> Tensor:
        with torch.no_grad():
            return _first(self.function(*self.inputs))

    def with_backward(self, cotangent: Tensor | None = None) -> tuple[Tensor, ...]:
        """The gradients. The default cotangent is the result, which needs no change of layout."""
        inputs = [tensor.detach().requires_grad_() for tensor in self.inputs]
        result = _first(self.function(*inputs))
        return torch.autograd.grad(result, inputs, result if cotangent is None else cotangent)


@dataclasses.dataclass(kw_only=True)
class Case:
    """One shape. It is timed forward and, if `ours` has inputs, forward with backward."""

    name: str
    ours: Variant
    rivals: dict[str, Variant]
    # The least work, as (forward, forward with backward). The floor is the slower of the two kinds.
    bytes_moved: tuple[float, float] = (0, 0)
    flops: tuple[float, float] = (0, 0)
    tolerance: float = 1e-4  # of the largest value
    # For random results: asserts that one variant's result is right, in place of all comparisons.
    check: Callable[[Tensor], None] | None = None

    def verify(self) -> None:
        """Raises unless every rival computes our result and our gradients."""
        if self.check:
            for variant in (self.ours, *self.rivals.values()):
                self.check(variant.restore(variant.forward()))
            return
        result = self.ours.forward()
        gradients = self.ours.with_backward() if self.has_backward else ()
        for name, rival in self.rivals.items():
            self._compare(name, rival.restore(rival.forward()), result)
            if gradients and rival.backward:
                for theirs, ours in zip(rival.with_backward(), gradients, strict=True):
                    self._compare(f"{name}'s gradient", rival.restore(theirs), ours)

    def in_dtype(self, dtype: torch.dtype, atol: float = 2e-2) -> "Case":
        """Rounding flips near ties and ReLUs, so results are compared but gradients are not."""
        if dtype == self.ours.inputs[0].dtype:
            return self

        def converted(variant: Variant) -> Variant:
            return dataclasses.replace(variant, inputs=tuple(t.to(dtype) for t in variant.inputs))

        def is_close(result: Tensor) -> None:
            torch.testing.assert_close(result, expected, rtol=0, atol=atol, check_dtype=False)

        expected, share = self.ours.forward(), dtype.itemsize / self.ours.inputs[0].itemsize
        return dataclasses.replace(
            self,
            name=f"{self.name}, {str(dtype).removeprefix('torch.')}",
            ours=converted(self.ours),
            rivals={name: converted(rival) for name, rival in self.rivals.items()},
            bytes_moved=(self.bytes_moved[0] * share, self.bytes_moved[1] * share),
            check=self.check or is_close,
        )

    @property
    def has_backward(self) -> bool:
        return bool(self.ours.inputs) and self.ours.backward

    def _compare(self, name: str, theirs: Tensor, ours: Tensor) -> None:
        if theirs.shape != ours.shape:
            raise AssertionError(f"{self.name}: {name} has shape {theirs.shape}, not {ours.shape}")
        error = (theirs.to(ours) - ours).abs().max().item()
        if not error <= self.tolerance * ours.abs().max().item():
            raise AssertionError(f"{self.name}: {name} differs from ours by {error:.3g}")


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else torch.as_tensor(result)
