"""Muon: momentum whose update to each weight matrix is orthogonalised."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.training.precision import fast_bfloat16

_MOMENTUM = 0.95
_MIN_WIDTH = 32
_ADAMW_SIZE = 0.2  # the usual root mean square of its update


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of `[..., rows, columns]` near 1, by Newton-Schulz iteration."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    if fast_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.to(matrices.dtype)


class Muon(torch.optim.AdamW):
    """Muon for the weights of wide linear layers, and AdamW for every other parameter.

    Its updates are scaled to the size of AdamW's, so that one learning rate serves both.
    """

    def __init__(self, model: nn.Module, weight_decay: float = 0.0) -> None:
        linears = (module for module in model.modules() if isinstance(module, nn.Linear))
        matrices = [layer.weight for layer in linears if min(layer.weight.shape) >= _MIN_WIDTH]
        taken = set(matrices)
        others = [weight for weight in model.parameters() if weight not in taken]
        # Only matrices decay: embeddings and edge logits have no reason to be near zero.
        groups: list[dict[str, Any]] = [
            {"params": others, "weight_decay": 0.0},
            {"params": matrices},
        ]
        super().__init__(groups, weight_decay=weight_decay, eps=1e-12, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[1]
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            updates = orthogonalise(torch.stack([self._direction(weight) for weight in weights]))
            size = group["lr"] * _ADAMW_SIZE * max(shape) ** 0.5
            if isinstance(size, Tensor):  # on the device, in a CUDA graph
                updates, size = updates * size, 1
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates.unbind(), alpha=size)
            for weight in weights:
                weight.grad = None  # AdamW then passes over it
        return super().step(closure)

    def _direction(self, weight: Tensor) -> Tensor:
        """Nesterov momentum."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            # AdamW expects a step count in every state that it loads.
            state.update(momentum=torch.zeros_like(weight), step=weight.new_zeros(()))
        state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(state["momentum"], _MOMENTUM)
