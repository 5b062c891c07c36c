"""A Kriger of format 1 as today's records."""

import numpy as np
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
from stgraph.jobs.kriging.methods.network.fitted import Correction, build_corrector
from stgraph.jobs.kriging.methods.paper import PaperNetwork, build_kits
from stgraph.jobs.kriging.sites import Covariates
from stgraph.jobs.kriging.task import KrigingTask
from stgraph.jobs.records import Scaler

# The layers of one corrector, as format 1 names them.
_LAYERS = {
    "weigh.0.": "edge_hidden.",
    "weigh.2.": "edge_output.",
    "message.0.": "message_hidden.",
    "message.2.": "message_output.",
    "stgc.taps.": "mix.",
    "stgc.bias": "mix.bias",
    "fusion.fuse.": "fuse.",
}


def _renamed(name: str) -> str:
    for old, new in _LAYERS.items():
        name = name.replace(old, new)
    return name


def _correction(state: Tree, start: Kriging, device: torch.device) -> Correction:
    units, members = EdgeUnits(**state["units"], link_features=6), state["members"]
    network = build_corrector(6, 4, units.count, members=len(members))
    network.load_state_dict(
        {_renamed(name): torch.stack([each[name] for each in members]) for name in members[0]}
    )
    return Correction(
        kriging=start,
        units=units,
        network=network.to(device).eval(),
        candidates=512,
        ids=[name for name, _ in state["offsets"]],
        traits=np.array([[offset] for _, offset in state["offsets"]]) / state["error"],
        **{x: state[x] for x in ("follows_edges", "centre", "deviation", "low", "high", "error")},
    )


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
    method: Fitted = makers[chosen]()
    names = tree["options"]["covariates"]
    task = KrigingTask(
        ordinary.variogram,
        **{name: classical[name] for name in ("width", "reach", "dispersion")},
        geographic=state["geographic"],
        has_edges=state["has_edges"],
        covariates=Covariates([names] if isinstance(names, str) else list(names)),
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
