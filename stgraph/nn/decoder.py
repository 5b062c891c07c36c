"""The layer through which inputs that are known ahead change a forecast."""

from torch import Tensor, nn

from stgraph.nn.linear import Linear


class StepDecoder(nn.Module):
    """A small MLP, shared by all steps, on a step's known inputs and its node's state.

    Sharing lets every step teach it what an input does. It starts with an output of zero.
    """

    def __init__(self, states: int, known: int, horizon: int, width: int, outputs: int) -> None:
        super().__init__()
        self.from_state = Linear(states, width)
        self.from_known = Linear(known, width)
        self.step = nn.Embedding(horizon, width)
        self.hidden = Linear(width, width)
        self.output = Linear(width, outputs, bias=False)
        nn.init.zeros_(self.step.weight)
        nn.init.zeros_(self.output.weight)

    def forward(self, state: Tensor, known: Tensor) -> Tensor:
        """`[B, N, states]` and `[B, horizon, N, known]` to `[B, horizon, N, outputs]`."""
        own = self.from_state(state).unsqueeze(1)
        x = self.from_known(known) + (own + self.step.weight.unsqueeze(1).to(own.dtype))
        return self.output(x + self.hidden(x.relu()).relu())
