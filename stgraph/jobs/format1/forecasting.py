"""Forecasters of format 1."""

from typing import Any

import numpy as np
import torch

from stgraph.core.distribution import Calibration
from stgraph.core.limits import Limits
from stgraph.core.method import Fitted
from stgraph.core.model import Model
from stgraph.data.profile import Profile
from stgraph.data.scaling import Scaler
from stgraph.data.schema import Schema
from stgraph.io.model_file import Tree
from stgraph.jobs.forecasting.inputs import KnownInputs
from stgraph.jobs.forecasting.methods.autoregression import Regression
from stgraph.jobs.forecasting.methods.naive import Average, Repeat
from stgraph.jobs.forecasting.network import NetworkForecasts
from stgraph.jobs.forecasting.task import ForecastTask
from stgraph.jobs.forecasting.windows import Encoding
from stgraph.models.tpgcn import TPGCNConfig


def _profile(state: Tree) -> Profile:
    return Profile(Scaler(**state["scaler"]), tuple(state["periods"]), state["effects"])


def _classical(state: Tree) -> dict[str, Fitted]:
    profile, period = _profile(state["profile"]), state["period"]
    return {
        "last-value": Repeat(1, profile.target.mean),
        "seasonal": Repeat(period, profile.target.mean),
        "historical-average": Average(profile),
        "autoregression": Regression(
            profile, period, state["lags"], state["weights"], KnownInputs({})
        ),
    }


def _network(state: Tree, device: torch.device) -> NetworkForecasts:
    config: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in state["config"].items()
    }
    encoding = Encoding(state["window"], state["leads"], _profile(state["profile"]))
    network = NetworkForecasts.build(TPGCNConfig(**config), encoding, state["cycles"], device)
    network.model.load_state_dict(state["weights"])
    return network


def migrate(tree: Tree, device: torch.device) -> Model:
    state, chosen = tree["state"], tree["chosen"]
    layout, spread = state["layout"], state["spread"]
    methods: dict[str, Fitted] = {}
    if state["classical"]:
        methods[chosen] = _classical(state["classical"])[chosen]
    if state["network"]:
        methods["network" if methods else chosen] = _network(state["network"], device)
    target, *past = layout["channels"]
    schema = Schema(
        (target,), tuple(past), horizon=spread["horizon"], freq=layout["freq"], zone=layout["zone"]
    )
    task = ForecastTask(
        ids=layout["ids"],
        channels=np.arange(1 + len(past)),
        leads=state["leads"],
        window=state["window"],
        closed=layout["closed"],
        constant=state["constant"],
        usual_step=spread["usual_step"],
        growth=spread["factor"],
        floored=state["never_negative"],
    )
    limits = Limits(0.0) if task.floored else Limits()
    calibration = Calibration.symmetric(spread["calibration"]["errors"], limits=limits)
    return Model(
        schema, task, methods, {chosen: 1.0}, tree["validation"], [calibration], tree["interrupted"]
    )
