"""Opening a saved model."""

from importlib import import_module
from typing import Any

import torch

import stgraph
from stgraph.core.records import from_tree
from stgraph.errors import InputError
from stgraph.io.atomic import PathLike
from stgraph.io.model_file import read_tree
from stgraph.training.devices import device_guard

_FORMAT_1 = {
    "Kriger": "kriging",
    "Forecaster": "forecasting",
    "ColdStart": "borrowing",
    "Imputer": "borrowing",
}


@device_guard()
def load(path: PathLike, *, device: str = "auto") -> Any:
    """Open a saved estimator, ready to predict on `device`."""
    tree = read_tree(path)
    name = tree["estimator"]
    if name not in _FORMAT_1:
        raise InputError(f"{path} holds a {name}, which this stgraph does not have")
    options = {k: tuple(v) if isinstance(v, list) else v for k, v in tree["options"].items()}
    model = getattr(stgraph, name)(**options, device=device)
    for method in model.methods:
        model.method_class(method)  # which registers its records
    # Building a network draws initial weights, which must not disturb the caller's random state.
    with torch.random.fork_rng([]):
        if "model" in tree:
            model._model = from_tree(tree["model"], model._device)
        else:
            migration = import_module(f"stgraph.jobs.format1.{_FORMAT_1[name]}")
            model._model = migration.migrate(tree, model._device)
    return model
