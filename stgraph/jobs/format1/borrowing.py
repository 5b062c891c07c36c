"""A `ColdStart` or an `Imputer` of format 1 as today's records."""

from typing import Any

import torch

from stgraph.core.distribution import Calibration
from stgraph.core.limits import Limits
from stgraph.core.model import Model
from stgraph.data.schema import Schema
from stgraph.data.sizes import SizeModel
from stgraph.io.model_file import Tree
from stgraph.jobs.borrowing.methods.classical import Formula
from stgraph.jobs.borrowing.methods.network import WindowNetwork, build_retime
from stgraph.jobs.borrowing.methods.paper import paper_network
from stgraph.jobs.borrowing.search import Search
from stgraph.jobs.borrowing.task import ColdStartTask, GapTask
from stgraph.jobs.borrowing.units import Units


def migrate(tree: Tree, device: torch.device) -> Model:
    options, state, chosen = tree["options"], tree["state"], tree["chosen"]
    settings, channels = state["settings"], tuple(state["channels"])
    forecasts, default = tree["estimator"] == "ColdStart", options["method"] == "default"
    views = 3 if forecasts and default else 1
    first_order = options["ablation"] == "first-order"
    search = Search(settings["top_k"], settings["restart"], views, first_order)
    units = Units(**{**state["units"], "sizes": SizeModel(**state["units"]["sizes"])})
    shared = {
        "units": units,
        "search": search,
        "attributes": options["attributes"],
        "growth": state["growth"],
    }
    task: ColdStartTask | GapTask
    if forecasts:
        spans = {"context": settings["context"], "horizon": options["horizon"]}
        task = ColdStartTask(**shared, **spans, period=state["period"])
    else:
        task = GapTask(**shared, window=options["window"])

    solving: dict[str, Any] = {"search": search, "last_resort": default}
    methods: dict[str, Any] = {name: Formula(rule=name, **solving) for name in tree["validation"]}
    if state["network"] is not None:
        count = len(channels)
        network = (
            build_retime(count, views) if default else paper_network(count, options["ablation"])
        )
        network.load_state_dict(state["network"])
        fitted = WindowNetwork(network=network.to(device).eval(), steps=state["steps"], **solving)
        methods["network" if default else options["method"]] = fitted
    elif not default:
        methods[options["method"]] = methods[chosen]
    calibrations = [
        Calibration.symmetric(state["errors"], limits=Limits(0.0) if floored else Limits())
        for floored in units.non_negative[:, 0]
    ]
    schema = Schema(channels, freq=state.get("freq"))
    methods = {chosen: methods[chosen], **methods}
    weights, validation = {chosen: 1.0}, tree["validation"]
    return Model(schema, task, methods, weights, validation, calibrations, tree["interrupted"])
