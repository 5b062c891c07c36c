"""KITS as published, on the joint graph of sensors and places."""

from dataclasses import dataclass

import numpy as np
import torch

from stgraph.baselines.layout import Layout, spans
from stgraph.data.metrics import mae
from stgraph.data.scaling import Scaler
from stgraph.errors import InputError
from stgraph.graph import Graph
from stgraph.io.model_file import Tree
from stgraph.models.kits import KITS
from stgraph.tasks.kriger.holdout import Fold
from stgraph.tasks.kriger.paper_lessons import Lessons, Recipe, pad_nodes
from stgraph.training.loop import train
from stgraph.training.run import Run

MAX_NODES = 12_000  # without edges: the distance kernel joins a fixed share of all pairs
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
                x = pad_nodes(torch.from_numpy(piece)[None, ..., None].to(graph.device), graph)
                estimate = self.network(x, ~x.isnan(), graph)[0, :, sensors:, 0]
                parts.append(estimate.cpu().numpy()[run[span] - first])
        return self.scaler.inverse(np.concatenate(parts))

    def fit(self, fold: Fold, recipe: Recipe, run: Run) -> None:
        """Train on the sensors that `fold` shows, and validate on those that it hides."""
        series = torch.from_numpy(self.scaler.transform(fold.values))[..., None].to(run.device)
        lessons = Lessons(series, self.graph(fold.layout.only(slice(0))).to("cpu"), recipe)

        def validate(_: KITS) -> float:
            return mae(fold.truth, self.estimate(fold.values, fold.rows, fold.layout))

        judge = validate if recipe.early_stopping else None
        train(self.network, lessons.draw, lessons.loss, judge, recipe.schedule, run)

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
