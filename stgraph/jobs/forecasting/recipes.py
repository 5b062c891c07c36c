"""The two ways to build and train TPGCN: the paper's, and the default."""

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from stgraph.models.tpgcn import TPGCNConfig
from stgraph.nn.tadg import SCORES
from stgraph.training.muon import Muon
from stgraph.training.schedule import Schedule

PARTS = (
    "revin",
    "identification",
    "restart",
    "graph",
    *SCORES,
    "gate",
    "channel-attention",
    "sampling",
)

CANDIDATES = 32  # edges into each sensor of a sparse graph
SPARSE_FROM = 150  # sensors; with fewer the dense graph is as fast
MOST_DENSE = 10_000  # sensors of a graph with an entry for every pair

_FURTHER_RATE = 0.4  # of the peak
_MOST_EDGES = 2**26  # in one batch: 256 MB for each [B, N, N] tensor
_PAPER_EPOCHS = 100
_DEFAULT_EPOCHS = 8
_DEFAULT_NODES_PER_BATCH = 3300
_DEFAULT_STEPS = (200, 2_000)
_TOP_RATE, _WINDOWS_AT_TOP_RATE = 1e-2, 2_000_000  # counting each sensor's
_LEAST_TRAVEL, _SAFE_RATE = 0.3, 3e-3  # rate times steps; and the most that it asks for
_DECAY_PER_STEP = 1.8e-3  # of the weights, at the peak rate


@dataclass(frozen=True)
class Setup:
    """A network and its training.

    Attributes:
        sample_every: One step in this many trains on a sampled graph, the rest on the expected.
        learns_expected: Whether those others train the graph too, or save that time.
        further: Steps on all the rows once validation is over, as a share of those before.
        time_share: Of the time that is left, for the steps before.
    """

    config: TPGCNConfig
    schedule: Schedule
    batch: int
    sample_every: int = 1
    learns_expected: bool = True
    further: float = 0.0
    time_share: float = 0.9

    def training_bytes(self, nodes: int, window: int, leads: int, known: int) -> int:
        """Roughly, the memory of a training step."""
        c = self.config
        # A free logit comes with its gradient, two moments, the best copy and temporaries.
        logits = 32 * nodes * (c.candidates or nodes) * c.edge_prior * c.graph
        return self.batch * window_bytes(c, nodes, window, leads, known) + logits

    def repeated(self, steps: int, **changes: Any) -> "Setup":
        """For so many steps, with no validation to stop them."""
        changes = {"steps": steps, "patience": None, **changes}
        return dataclasses.replace(self, schedule=dataclasses.replace(self.schedule, **changes))

    def continued(self, steps: int) -> "Setup":
        """For a trained network: a gentler schedule."""
        rate = _FURTHER_RATE * self.schedule.learning_rate
        return self.repeated(steps, learning_rate=rate, warmup=0.1, rounds=1)

    def without(self, parts: Collection[str]) -> "Setup":
        """The same, with these of `PARTS` switched off."""
        changes: dict[str, Any] = {
            part.replace("-", "_"): False for part in parts if part not in (*SCORES, "sampling")
        }
        changes["scores"] = tuple(score for score in self.config.scores if score not in parts)
        learns = self.learns_expected
        if "sampling" in parts:
            changes["sample"], learns = "expected", True
        config = dataclasses.replace(self.config, **changes)
        return dataclasses.replace(self, config=config, learns_expected=learns)


def window_bytes(c: TPGCNConfig, nodes: int, window: int, leads: int, known: int) -> int:
    """Roughly, the memory that one window takes in training."""
    steps = 1 if c.fold_time else max(window, 1 + 6 * c.dilation_growth ** (c.layers - 1))
    states = steps * c.channels * c.layers * 10 + 4 * c.head + 8 * window
    forecasts = leads * (8 * c.outputs + (2 * known + 6 * c.decoder if known else 0))
    edges = (12 * c.candidates or 4 * nodes) * c.graph
    return 4 * nodes * (states + forecasts + edges)


def affordable_batch(wanted: int, nodes: int) -> int:
    """`wanted` windows, or as many as have graphs that fit in memory."""
    return max(1, min(wanted, _MOST_EDGES // nodes**2))


def paper(nodes: int, examples: int, single_step: bool, steps: int | None) -> Setup:
    """The published recipe, validated once an epoch. `examples` counts the training windows."""
    config = TPGCNConfig()
    if single_step:
        config = TPGCNConfig(channels=16, layers=3, dilation_growth=5)
    batch = affordable_batch(min(64, examples), nodes)
    epoch = math.ceil(examples / batch)
    steps = _PAPER_EPOCHS * epoch if steps is None else steps
    schedule = Schedule(
        steps=steps, final_rate=1.0, bfloat16=True, rounds=max(1, math.ceil(steps / epoch))
    )
    return Setup(config, schedule, batch)


def _learning_rate(windows: int, steps: int) -> float:
    """A high rate would learn a few windows by heart, and a low one get nowhere in a few steps."""
    least = min(_LEAST_TRAVEL / min(max(steps, 1), _DEFAULT_STEPS[0]), _SAFE_RATE)
    return max(least, _TOP_RATE * min(1.0, windows / _WINDOWS_AT_TOP_RATE) ** 0.5)


def default(nodes: int, examples: int, variance: float, steps: int | None) -> Setup:
    """What measured best. `variance` is the usual variance of z-scores within a window."""
    config = TPGCNConfig(
        channels=96,
        layers=3,
        widths=(1,),
        depth=1,
        head=192,
        dropout=0.0,
        fold_time=True,
        correct_last=True,
        lean=True,
        revin_spread=max(math.sqrt(2 * variance), 0.02),
        pattern_width=96,
        pattern_blocks=1,
        pattern_dropout=0.0,
        pattern_join="add",
        harmonics=8,
        graph_heads=1,
        graph_hidden=8,
        edge_prior=True,
        candidates=CANDIDATES * (nodes >= SPARSE_FROM),
        outputs=4,
    )
    batch = min(32, max(1, round(_DEFAULT_NODES_PER_BATCH / nodes)))
    if steps is None:
        # A large network gets fewer steps of the same total cost.
        least, most = _DEFAULT_STEPS
        cost = max(1.0, batch * nodes / _DEFAULT_NODES_PER_BATCH)
        steps = max(least, round(min(most / cost, _DEFAULT_EPOCHS * examples / batch)))
    rate = _learning_rate(examples * nodes, steps)
    schedule = Schedule(
        steps=steps,
        learning_rate=rate,
        warmup=0.02,
        weight_decay=_DECAY_PER_STEP / rate,
        average=0.995,
        rounds=max(1, min(10, steps // 20)),
        patience=4,
        bfloat16=True,
        optimizer=Muon,
    )
    # The sampled steps of a short schedule are too few for the graph to learn from.
    short = steps < _DEFAULT_STEPS[0]
    return Setup(
        config,
        schedule,
        batch,
        sample_every=4,
        learns_expected=short,
        further=0.25,
        time_share=0.55,
    )
