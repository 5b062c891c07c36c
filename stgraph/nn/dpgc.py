"""DPGC, TPGCN's graph convolution: personalised PageRank with a learned restart probability."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.nn.dropout import Dropout
from stgraph.nn.linear import Linear
from stgraph.nn.transition import Transition, propagate


class _Key(nn.Module):
    """A residual linear map, reduced to a scalar: `reduce(x + mix(x))`."""

    def __init__(self, channels: int, mix: bool) -> None:
        super().__init__()
        self.mix = nn.Linear(channels, channels, bias=False) if mix else None
        self.reduce = nn.Linear(channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.mix is None:
            return self.reduce(x)
        # Composing the two maps first spares a channels x channels product at every node.
        weight = self.reduce.weight + self.reduce.weight @ self.mix.weight
        return F.linear(x, weight, self.reduce.bias)


class DPGC(nn.Module):
    """`Z_k = (1 - b) · P Z_{k-1} + b · H` for k up to `depth`, then `Linear([Z_0, ..., Z_depth])`.

    `H` is each node's own pattern. The restart weight `b` is learned per node, window and hop.

    Args:
        restart: False propagates only, with `b = 0`.
        mix_keys: False leaves the residual map out of each key, which is linear either way.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        depth: int = 2,
        dropout: float = 0.0,
        restart: bool = True,
        mix_keys: bool = True,
    ) -> None:
        super().__init__()
        self.depth = depth
        keyed = range(depth if restart else 0)
        self.neighbour_keys = nn.ModuleList(_Key(in_channels, mix_keys) for _ in keyed)
        self.own_keys = nn.ModuleList(_Key(in_channels, mix_keys) for _ in keyed)
        self.output = Linear((depth + 1) * in_channels, out_channels)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        transition: Transition | None,
        pattern: Tensor | None = None,
        query: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the output `[B, T, N, out_channels]` and the restart weights `[B, N, depth]`.

        Args:
            x: `[B, T, N, in_channels]`, fastest when stored node-major.
            transition: `[B, N, N]`, or sparse; row i is what i receives. None is the identity.
            pattern: `H`, `[B, N, in_channels]`.
            query: `[B, N, 1]`, a summary of each node's window.
        """
        state = x.transpose(1, 2)
        states, restarts = [state], []
        for hop in range(self.depth):
            if transition is not None:
                state = propagate(transition, state.flatten(2)).view(state.shape)
            if self.own_keys:
                if pattern is None or query is None:
                    raise ValueError("a DPGC with restart needs pattern and query")
                pooled = state.squeeze(2) if state.shape[2] == 1 else state.mean(2)
                onward = torch.tanh(query + self.neighbour_keys[hop](pooled))
                own = torch.tanh(query + self.own_keys[hop](pattern))
                restart = torch.sigmoid(own - onward)  # the softmax of the two
                state = torch.addcmul(
                    (restart * pattern).unsqueeze(2), state, 1 - restart.unsqueeze(2)
                )
                restarts.append(restart)
            states.append(state)
        out = self.dropout(self.output(torch.cat(states, -1))).transpose(1, 2)
        if not restarts:
            return out, x.new_zeros(len(x), x.shape[2], self.depth)
        return out, torch.cat(restarts, -1)
