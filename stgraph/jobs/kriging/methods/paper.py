"""KITS as published, on the joint graph of sensors and places."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from stgraph.baselines.layout import SiteLayout
from stgraph.core.method import Estimate, Split, Trained
from stgraph.core.records import architecture, record
from stgraph.data.metrics import mae
from stgraph.data.spans import spans
from stgraph.errors import InputError
from stgraph.graph import Graph
from stgraph.jobs.kriging.methods.base import FittedMethod, KrigingMethod
from stgraph.jobs.kriging.methods.paper_batches import PaperBatches, PaperSettings, pad_nodes
from stgraph.jobs.kriging.query import Query, Sample
from stgraph.jobs.records import Scaler
from stgraph.models.kits import KITS
from stgraph.training.loop import train
from stgraph.training.memory import piece_size
from stgraph.training.run import Run, full_precision

MAX_NODES = 12_000  # without edges: the distance kernel joins a fixed share of all pairs
_CELLS = 1 << 15
_BYTES_PER_CELL = 4096

build_kits = architecture("kriging.kits", KITS)


@record("kriging.kits-paper")
@dataclass(frozen=True)
class PaperNetwork(FittedMethod):
    """The network, its one z-score, and the width of the kernel that stands in for edges."""

    network: KITS
    scaler: Scaler
    width: float
    follows_edges: bool

    def graph(self, layout: SiteLayout) -> Graph:
        """Over the sensors, then the places."""
        if layout.edges is not None:
            graph = Graph.from_scipy(layout.edges.T)
        else:
            points = np.vstack([layout.sensors.points, layout.places.points])
            geographic = layout.sensors.geographic
            graph = Graph.from_coordinates(points, geographic=geographic, sigma=self.width)
        return graph.to(self.network.embed.weight.device, torch.float32)

    @full_precision()
    def predict(self, query: Query) -> Estimate:
        values, layout = query.steps.series, query.layout
        rows, back = np.unique(query.steps.rows, return_inverse=True)
        graph, sensors, margin = self.graph(layout), len(layout.sensors), self.network.context
        parts, cells = [], piece_size(_CELLS, _BYTES_PER_CELL, graph.device)
        # The network is a convolution in time, so a piece with a margin equals the whole.
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            for span in spans(len(run), max(cells // graph.num_nodes, 2 * margin)):
                first = max(run[span][0] - margin, 0)
                piece = self.scaler.transform(values[first : run[span][-1] + margin + 1])
                x = pad_nodes(torch.from_numpy(piece)[None, ..., None].to(graph.device), graph)
                estimate = self.network(x, ~x.isnan(), graph)[0, :, sensors:, 0]
                parts.append(estimate.cpu().numpy()[run[span] - first])
        return Estimate(self.scaler.inverse(np.concatenate(parts))[back])


@dataclass(frozen=True)
class KitsPaper(PaperSettings, KrigingMethod):
    stgc: bool = True
    rff: bool = True

    summary: ClassVar[str] = "KITS as published"
    baseline: ClassVar[bool] = False
    in_default: ClassVar[bool] = False
    biased: ClassVar[bool] = True
    uses_edges: ClassVar[bool] = True
    joint: ClassVar[bool] = True
    most_folds: ClassVar[int | None] = 1

    @classmethod
    def check(cls, layout: SiteLayout) -> None:
        nodes = len(layout.sensors) + len(layout.places)
        if layout.edges is None and nodes > MAX_NODES:
            raise InputError(
                f"kits-paper joins all sensors and places in one graph, and takes up to "
                f"{MAX_NODES:,} of them without edges, not {nodes:,}: use the default method"
            )

    def fit(self, split: Split[Sample, Query], run: Run) -> Trained:
        """Train on the sensors that the fold shows, and validate on those that it hides."""
        if not split.folds:
            raise InputError("kits-paper needs at least two sensors with readings at one time")
        (fold,) = split.folds
        shown, values = fold.data, fold.data.series[:]
        network = build_kits(reach=int(self.stgc), rff=self.rff).to(run.device)
        has_edges = shown.layout.edges is not None
        model = PaperNetwork(network, Scaler.fit(values), split.data.width, has_edges)
        series = torch.from_numpy(model.scaler.transform(values))[..., None].to(run.device)
        batches = PaperBatches(series, model.graph(shown.layout).to("cpu"), self)

        def validate(_: KITS) -> float:
            return mae(fold.truth, model.predict(fold.query).mean)

        judge = validate if self.early_stopping else None
        train(network, batches.draw, batches.loss, judge, self.schedule, run)
        return Trained([model.predict(fold.query)], lambda: model)
