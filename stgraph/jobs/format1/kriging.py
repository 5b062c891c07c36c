"""A Kriger of format 1 as today's records."""

import torch

from stgraph.baselines.variogram import Variogram
from stgraph.core.distribution import Calibration
from stgraph.core.limits import Limits
from stgraph.core.method import Fitted
from stgraph.core.model import Model
from stgraph.data.schema import Schema
from stgraph.io.model_file import Tree
from stgraph.jobs.kriging.methods import means
from stgraph.jobs.kriging.methods.kriging import Kriging
from stgraph.jobs.kriging.methods.network.features import EdgeUnits
from stgraph.jobs.kriging.methods.network.fitted import Correction, build_members
from stgraph.jobs.kriging.methods.paper import PaperNetwork, build_kits
from stgraph.jobs.kriging.task import KrigingTask
from stgraph.jobs.records import Scaler


def _correction(state: Tree, start: Kriging, device: torch.device) -> Correction:
    units = EdgeUnits(**state["units"])
    members = build_members(len(state["members"]), units.count)
    for member, weights in zip(members, state["members"], strict=True):
        member.load_state_dict(weights)
    rebuilt = {"units": units, "offsets": dict(state["offsets"])}
    return Correction(**state | rebuilt | {"members": members.to(device).eval()}, kriging=start)


def _paper(state: Tree, follows_edges: bool, device: torch.device) -> PaperNetwork:
    network = build_kits(**state["options"])
    network.load_state_dict(state["weights"])
    scaler = Scaler(**state["scaler"])
    return PaperNetwork(network.to(device).eval(), scaler, state["width"], follows_edges)


def migrate(tree: Tree, device: torch.device) -> Model:
    state, chosen = tree["state"], tree["chosen"]
    classical = state["classical"]
    ordinary, universal = (Kriging(Variogram(**classical[x])) for x in ("ordinary", "universal"))
    makers = {
        "mean": means.Mean,
        "nearest": means.Nearest,
        "idw": means.InverseDistance,
        "edge-mean": lambda: means.FittedEdgeMean(classical["width"]),
        "kriging": lambda: ordinary,
        "universal-kriging": lambda: universal,
        "network": lambda: _correction(state["network"], universal, device),
        "kits-paper": lambda: _paper(state["network"], state["follows_edges"], device),
    }
    method: Fitted = makers[chosen]()  # type: ignore[operator]
    task = KrigingTask(
        ordinary.variogram,
        *(classical[name] for name in ("width", "reach", "dispersion")),
        geographic=state["geographic"],
        has_edges=state["has_edges"],
    )
    limits = Limits(0.0) if state["non_negative"] else Limits()
    return Model(
        Schema((state["channel"],)),
        task,
        {chosen: method},
        {chosen: 1.0},
        tree["validation"],
        [Calibration.symmetric(state["calibration"], limits=limits)],
        tree["interrupted"],
    )
