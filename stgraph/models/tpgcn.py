"""TPGCN: forecasting with a graph that is learned for each window."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.nn.decoder import StepDecoder
from stgraph.nn.dpgc import DPGC
from stgraph.nn.identification import Identification
from stgraph.nn.inception import GatedInception
from stgraph.nn.linear import Linear
from stgraph.nn.revin import RevIN, carry_forward
from stgraph.nn.tadg import SCORES, TADG
from stgraph.nn.transition import Transition

# An optimiser moves every parameter at about one pace, and edge logits have much further to go.
_PRIOR_GAIN = 10.0


@dataclass(frozen=True, kw_only=True)
class TPGCNConfig:
    """The shape of the network. The defaults are the paper's, for multi-step forecasts.

    Attributes:
        channels: Width of the node states.
        widths: Of the inception's convolutions.
        dilation_growth: Each layer's dilation over that of the layer before.
        depth: Hops of each graph convolution.
        skip, head: Widths of the skip path and of the head's hidden layer.
        fold_time: Embed the whole window as one step, so that a node has one state in place of
            one per step. That state starts from the node's pattern and reaches the head through
            pre-normalised residual layers, with no skip path.
        lean: Leave out the inception's tanh and the residual maps of DPGC's keys.
        correct_last: Centre RevIN on the last value, and start with a head of zeros.
        revin_spread: What RevIN divides by, in place of each window's own deviation.
        pattern_*: The `width`, `blocks`, `dropout` and `join` of `Identification`.
        graph_*: The `heads` and `hidden` of `TADG`.
        edge_prior: Add a free logit to each edge; see `TPGCN.start_graph_from`.
        candidates: Learn only this many edges into each node, K. With 0 the graph is dense.
        outputs: Numbers for each forecast. Those after the first, such as quantiles, are learned
            as offsets from it.
        decoder: Width of the layers that read the known inputs of each step.
        revin, identification, restart, graph: False leaves that part out.
        scores, gate, channel_attention, sample: As in `TADG`.
    """

    channels: int = 32
    layers: int = 2
    widths: tuple[int, ...] = (2, 3, 6, 7)
    dilation_growth: int = 1
    depth: int = 2
    skip: int = 256
    head: int = 512
    dropout: float = 0.3
    fold_time: bool = False
    correct_last: bool = False
    lean: bool = False
    revin_spread: float | None = None
    pattern_width: int = 32
    pattern_blocks: int = 3
    pattern_dropout: float = 0.15
    pattern_join: str = "concatenate"
    harmonics: int = 0
    graph_heads: int = 4
    graph_hidden: int = 32
    edge_prior: bool = False
    candidates: int = 0
    outputs: int = 1
    decoder: int = 48
    revin: bool = True
    identification: bool = True
    restart: bool = True
    graph: bool = True
    scores: tuple[str, ...] = SCORES
    gate: bool = True
    channel_attention: bool = True
    sample: str = "hard"


class Windows(NamedTuple):
    """A batch of inputs. `model(*windows)` forecasts them.

    Attributes:
        x: `[B, T, N, C]`; channel 0 is forecast. Masked cells may hold NaN.
        mask: Like `x`, true where observed. None: wherever `x` is not NaN.
        time_of_day, day_of_week: int64 `[B, T]`, if the model has these cycles.
        context: `[B, N, context]`, further features of each node, if the model has them.
        before: `[B, N, C]`, the last reading before the window, for gaps at its start.
        known: `[B, horizon, N, known]`, inputs at the steps to forecast, if the model has them.
    """

    x: Tensor
    mask: Tensor | None = None
    time_of_day: Tensor | None = None
    day_of_week: Tensor | None = None
    context: Tensor | None = None
    before: Tensor | None = None
    known: Tensor | None = None


class _Guide(NamedTuple):
    """What one DPGC takes beside the states."""

    transition: Transition | None
    pattern: Tensor | None
    query: Tensor | None


class TPGCN(nn.Module):
    """Forecasts `horizon` values for each of `num_nodes` series from `window` steps.

    Args:
        in_channels: The forecast channel, and then any covariates.
        slots_per_day, days_per_week: The calendar; 1 where the data have no such cycle.
        context: The number of further features per node.
        known: The number of inputs that are known at each step to forecast.
    """

    def __init__(
        self,
        num_nodes: int,
        window: int,
        horizon: int,
        *,
        in_channels: int = 1,
        slots_per_day: int = 1,
        days_per_week: int = 1,
        context: int = 0,
        known: int = 0,
        config: TPGCNConfig | None = None,
    ) -> None:
        super().__init__()
        self.config = c = config or TPGCNConfig()
        if c.fold_time and max(c.widths) > 1:
            raise ValueError(
                f"with fold_time there is one step: widths must be (1,), not {c.widths}"
            )
        self.shape = (window, num_nodes, in_channels)
        self.cycles = (slots_per_day, days_per_week)
        centre = "last" if c.correct_last else "mean"
        self.revin = (
            RevIN(in_channels, centre=centre, spread=c.revin_spread, affine=not c.correct_last)
            if c.revin
            else None
        )
        self.graph = self._build_graph() if c.graph else None
        edges = num_nodes, c.candidates or num_nodes
        self.edge_prior = nn.Parameter(torch.zeros(edges)) if c.graph and c.edge_prior else None

        restart = c.identification and c.restart
        calendar = sum(cycle > 1 for cycle in self.cycles)
        features = context + (
            (2 * window + 3) * in_channels if c.fold_time else window * (in_channels + calendar)
        )
        self.identification = None
        if restart or (c.identification and c.fold_time):
            self.identification = Identification(
                num_nodes,
                features,
                c.channels,
                width=c.pattern_width,
                blocks=c.pattern_blocks,
                dropout=c.pattern_dropout,
                join=c.pattern_join,
                slots_per_day=slots_per_day,
                days_per_week=days_per_week,
                harmonics=c.harmonics,
            )
        self.queries = Linear(features, c.layers) if restart else None

        sides = c.channels, c.channels
        self.temporal = nn.ModuleList(
            GatedInception(*sides, c.widths, c.dilation_growth**layer, tanh=not c.lean)
            for layer in range(c.layers)
        )
        self.spatial = nn.ModuleList(
            DPGC(*sides, depth=c.depth, dropout=c.dropout, restart=restart, mix_keys=not c.lean)
            for _ in range(c.layers)
        )
        if c.fold_time:
            self.start = None if self.identification else Linear(features, c.channels)
            self.norms = nn.ModuleList(nn.LayerNorm(c.channels) for _ in range(c.layers))
        else:
            self._build_sequence_layers()
        self.hidden = Linear(c.channels if c.fold_time else c.skip, c.head)
        self.output = Linear(c.head, horizon * c.outputs)
        self.decoder = StepDecoder(c.head, known, horizon, c.decoder, c.outputs) if known else None
        if c.correct_last:
            nn.init.zeros_(self.output.weight)
            nn.init.zeros_(self.output.bias)

    def _build_graph(self) -> TADG:
        c, (window, num_nodes, _) = self.config, self.shape
        return TADG(
            num_nodes,
            window,
            heads=c.graph_heads,
            hidden=c.graph_hidden,
            scores=c.scores,
            gate=c.gate,
            channel_attention=c.channel_attention,
            sample=c.sample,
            candidates=c.candidates,
        )

    def _build_sequence_layers(self) -> None:
        c, (window, num_nodes, in_channels) = self.config, self.shape
        shrinks = [cast(GatedInception, layer).shrink for layer in self.temporal]
        steps = max(window, 1 + sum(shrinks))
        self.padding = steps - window
        self.start = Linear(in_channels, c.channels)
        self.norms = nn.ModuleList()
        features = steps * in_channels
        for shrink in shrinks:
            steps -= shrink
            features += steps * c.channels
            self.norms.append(nn.LayerNorm([num_nodes, steps, c.channels]))
        # The sum of the skips is one product with all their inputs side by side.
        self.skip = Linear(features + steps * c.channels, c.skip)

    @torch.no_grad()
    def start_graph_from(self, logits: Tensor, candidates: Tensor | None = None) -> None:
        """Start training at the edge logits `[N, N]`, where row i is what i receives.

        A sparse graph takes logits `[N, K]`, and the `candidates` `[N, K]` that they belong to.
        """
        if self.graph is None or self.edge_prior is None:
            raise ValueError("start_graph_from needs a config with graph and edge_prior")
        if candidates is not None:
            self.graph.set_candidates(candidates)
        self.edge_prior.copy_(logits / _PRIOR_GAIN)
        self.graph.output.weight.zero_()
        self.graph.output.bias.zero_()

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        time_of_day: Tensor | None = None,
        day_of_week: Tensor | None = None,
        context: Tensor | None = None,
        before: Tensor | None = None,
        known: Tensor | None = None,
        *,
        learn_graph: bool = True,
    ) -> Tensor:
        """The forecast `[B, horizon, N, outputs]`. `Windows` describes the inputs.

        Without `learn_graph` no gradient reaches the graph, which shortens the backward pass.
        """
        windows = Windows(x, mask, time_of_day, day_of_week, context, before, known)
        return self._run(windows, learn_graph)[0]

    def edge_probabilities(self, windows: Windows) -> Tensor:
        """`[B, N, N]`: at `[b, i, j]`, the probability that i receives from j.

        A sparse graph gives `[B, N, K]`, for the sources `graph.candidates`.
        """
        if self.graph is None:
            raise ValueError("this TPGCN was built without a graph")
        return self.graph.probabilities(self._filled(windows)[0][..., 0], self._prior())

    def restart_weights(self, windows: Windows) -> Tensor:
        """`[B, N]`: the weight of each node's own pattern, averaged over layers and hops."""
        return torch.cat(self._run(windows)[1], -1).mean(-1)

    def _prior(self) -> Tensor | None:
        return None if self.edge_prior is None else _PRIOR_GAIN * self.edge_prior

    def _filled(self, windows: Windows) -> tuple[Tensor, Tensor]:
        if windows.x.shape[1:] != self.shape:
            raise ValueError(
                f"x must be [batch, time, node, channel] = {['B', *self.shape]}, "
                f"got {list(windows.x.shape)}"
            )
        mask = ~windows.x.isnan() if windows.mask is None else windows.mask
        return carry_forward(windows.x, mask, windows.before), mask

    def _calendar(self, windows: Windows) -> list[Tensor]:
        """Time of day and day of week as `[B, T, N, 1]` channels in [0, 1)."""
        channels = []
        for name, cycle in zip(("time_of_day", "day_of_week"), self.cycles, strict=True):
            if cycle > 1:
                if (slot := getattr(windows, name)) is None:
                    raise ValueError(f"this TPGCN has a calendar, so it needs {name}")
                channels.append(slot[:, :, None, None].expand(-1, -1, self.shape[1], 1) / cycle)
        return channels

    def _features(self, x: Tensor, normalised: Tensor, mask: Tensor, windows: Windows) -> Tensor:
        """`[B, N, features]`: what the identification module and the queries read."""
        series = [x, *self._calendar(windows)]
        if self.config.fold_time:
            roughness = normalised.diff(dim=1, prepend=normalised[:, :1]).abs().mean(1, True)
            series = [normalised, (~mask).to(x.dtype), x[:, -1:], x.mean(1, True), 2 * roughness]
        parts = [part.transpose(1, 2).flatten(2) for part in series]
        return torch.cat(parts if windows.context is None else [*parts, windows.context], -1)

    def _transition(self, x: Tensor) -> Transition | None:
        if self.graph is None:
            return None
        transition = self.graph(x[..., 0], self._prior())
        if isinstance(transition, Tensor) and torch.is_autocast_enabled(x.device.type):
            return transition.to(torch.get_autocast_dtype(x.device.type))  # once, not at each hop
        return transition

    def _pattern(self, features: Tensor, windows: Windows) -> Tensor | None:
        if self.identification is None:
            return None
        clock = windows.time_of_day, windows.day_of_week
        return self.identification(features, *(None if t is None else t[:, -1] for t in clock))

    def _run(self, windows: Windows, learn_graph: bool = True) -> tuple[Tensor, list[Tensor]]:
        """The forecast, and each layer's restart weights."""
        x, mask = self._filled(windows)
        normalised = x
        if self.revin is not None:
            normalised, statistics = self.revin(x, mask)
        with nullcontext() if learn_graph else torch.no_grad():
            transition = self._transition(x)
        features = self._features(x, normalised, mask, windows)
        pattern = self._pattern(features, windows)
        queries = [None] * self.config.layers
        if self.queries is not None:
            queries = self.queries(features).split(1, -1)
        guides = [_Guide(transition, pattern, query) for query in queries]
        if self.config.fold_time:
            first = pattern if self.start is None else self.start(features)
            assert first is not None
            state, restarts = self._folded(first, guides)
        else:
            state, restarts = self._sequence(normalised, guides)
        y = self._head(state, windows.known).to(x.dtype)
        if self.revin is not None:
            y = self.revin.restore(y.flatten(1, 2).unsqueeze(-1), statistics).view(y.shape)
        return y.permute(0, 2, 3, 1), restarts

    def _head(self, state: Tensor, known: Tensor | None) -> Tensor:
        """`[B, outputs, horizon, N]`."""
        hidden = self.hidden(state).relu()
        y = self.output(hidden).mT.unflatten(1, (self.config.outputs, -1))
        if self.decoder is not None:
            if known is None:
                raise ValueError("this TPGCN reads known inputs, so it needs known")
            y = y + self.decoder(hidden, known).movedim(-1, 1)
        if self.config.outputs == 1:
            return y
        return torch.cat([y[:, :1], y[:, :1].detach().float() + y[:, 1:]], 1)

    def _folded(self, state: Tensor, guides: list[_Guide]) -> tuple[Tensor, list[Tensor]]:
        state, restarts = state.unsqueeze(1), []
        for norm, temporal, spatial, guide in zip(
            self.norms, self.temporal, self.spatial, guides, strict=True
        ):
            update, restart = spatial(temporal(norm(state)), *guide)
            state = state + update
            restarts.append(restart)
        return state.squeeze(1), restarts

    def _sequence(self, x: Tensor, guides: list[_Guide]) -> tuple[Tensor, list[Tensor]]:
        assert self.start is not None
        # States are node-major, [B, N, T, C], which makes each layer's work one matrix product.
        x = F.pad(x.transpose(1, 2), (0, 0, self.padding, 0))
        state, restarts = self.start(x), []
        skips = [x.to(state.dtype)]
        for norm, temporal, spatial, guide in zip(
            self.norms, self.temporal, self.spatial, guides, strict=True
        ):
            gated = temporal(state.transpose(1, 2))
            update, restart = spatial(gated, *guide)
            state = norm(update.transpose(1, 2) + state[:, :, temporal.shrink :])
            skips.append(gated.transpose(1, 2))
            restarts.append(restart)
        return self.skip(torch.cat([s.flatten(2) for s in (*skips, state)], -1)).relu(), restarts
