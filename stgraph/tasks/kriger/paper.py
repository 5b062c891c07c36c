"""The published KITS recipe: increment or decrement training, and estimates on the joint graph."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stgraph.baselines.layout import Layout, spans
from stgraph.data.metrics import mae
from stgraph.data.scaling import Scaler
from stgraph.errors import InputError
from stgraph.graph import Graph
from stgraph.io.model_file import Tree
from stgraph.models.kits import KITS, kits_loss
from stgraph.ops.virtual_nodes import add_virtual_nodes
from stgraph.tasks.kriger.holdout import Fold
from stgraph.training.loop import train
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule

SCHEDULE = Schedule(steps=48_000, learning_rate=2e-4, final_rate=0.5, rounds=30, patience=10)
WINDOW, BATCH_SIZE = 24, 32
MAX_NODES = 12_000  # without edges: the distance kernel joins a fixed share of all pairs
_SHARE_NOISE = 0.05
_CELLS = 1 << 15


def check_size(layout: Layout) -> None:
    nodes = len(layout.sensors) + len(layout.places)
    if layout.edges is None and nodes > MAX_NODES:
        raise InputError(
            f"kits-paper joins all sensors and places in one graph, and takes up to {MAX_NODES:,} "
            f"of them without edges, not {nodes:,}: use the default method"
        )


@dataclass
class PaperNetwork:
    """The network, its one z-score, and the width of the kernel that stands in for edges."""

    network: KITS
    scaler: Scaler
    width: float

    def graph(self, layout: Layout) -> Graph:
        """Over the sensors, then the places."""
        if layout.edges is not None:
            graph = Graph.from_scipy(layout.edges.T)
        else:
            points = np.vstack([layout.sensors.points, layout.places.points])
            geographic = layout.sensors.geographic
            graph = Graph.from_coordinates(points, geographic=geographic, sigma=self.width)
        return graph.to(self.network.embed.weight.device, torch.float32)

    def estimate(self, values: np.ndarray, rows: np.ndarray, layout: Layout) -> np.ndarray:
        """`[R, P]` at the ascending `rows` of `values` `[T, N]`."""
        graph, sensors, margin = self.graph(layout), len(layout.sensors), self.network.context
        parts = []
        # The network is a convolution in time, so a piece with a margin equals the whole.
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            for span in spans(len(run), max(_CELLS // graph.num_nodes, 2 * margin)):
                first = max(run[span][0] - margin, 0)
                piece = self.scaler.transform(values[first : run[span][-1] + margin + 1])
                x = _padded(torch.from_numpy(piece)[None, ..., None].to(graph.device), graph)
                estimate = self.network(x, ~x.isnan(), graph)[0, :, sensors:, 0]
                parts.append(estimate.cpu().numpy()[run[span] - first])
        return self.scaler.inverse(np.concatenate(parts))

    def fit(
        self,
        values: np.ndarray,
        layout: Layout,
        fold: Fold,
        *,
        unobserved: float,
        increment: bool,
        cycle: float,
        window: int,
        batch_size: int,
        schedule: Schedule,
        run: Run,
    ) -> None:
        """Train on `values` at the sensors of `layout`, and pick the checkpoint on `fold`."""
        graph = self.graph(layout).to("cpu")
        series = torch.from_numpy(self.scaler.transform(values))[..., None].to(run.device)
        steps, sensors = values.shape
        offsets = np.arange(min(window, steps))

        def draw(step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Graph]:
            rows = rng.integers(steps - len(offsets) + 1, size=(batch_size, 1)) + offsets
            x = series[torch.from_numpy(rows)]
            share = np.clip(unobserved + rng.uniform(-_SHARE_NOISE, _SHARE_NOISE), 0.01, 0.95)
            if increment:
                count = max(1, round(share * sensors / (1 - share)))
                grown = add_virtual_nodes(graph, count, seed=int(rng.integers(2**62)))
                x = _padded(x, grown)
                return x, ~x.isnan(), grown.to(run.device)
            shown = torch.from_numpy(rng.permutation(sensors) >= max(1, round(share * sensors)))
            return x, ~x.isnan() & shown[:, None].to(run.device), graph.to(run.device)

        def loss(network: KITS, batch: tuple[Tensor, Tensor, Graph]) -> Tensor:
            return kits_loss(network, *batch, labelled=~batch[0].isnan(), cycle=cycle)

        def validate(_: KITS) -> float:
            return mae(fold.truth, self.estimate(fold.values, fold.rows, fold.layout))

        train(self.network, draw, loss, validate, schedule, run)

    def state(self) -> Tree:
        return {
            "options": {"reach": self.network.first.reach, "rff": self.network.fusion is not None},
            "weights": self.network.state_dict(),
            "scaler": vars(self.scaler),
            "width": self.width,
        }

    @classmethod
    def restore(cls, state: Tree, device: torch.device) -> "PaperNetwork":
        network = KITS(**state["options"])
        network.load_state_dict(state["weights"])
        return cls(network.to(device).eval(), Scaler(**state["scaler"]), state["width"])


def _padded(x: Tensor, graph: Graph) -> Tensor:
    """`x` `[B, T, N, 1]` with NaN for the graph's further nodes."""
    return torch.nn.functional.pad(x, (0, 0, 0, graph.num_nodes - x.shape[2]), value=torch.nan)
