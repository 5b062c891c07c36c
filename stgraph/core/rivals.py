"""The models of `against=`, which an evaluation fits and asks beside its own."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stgraph.core.estimator import Estimator
from stgraph.core.model import DEFAULT
from stgraph.core.trial import Case, Trial
from stgraph.data.sensor_data import SensorData
from stgraph.errors import bad_option


def check_rivals(model: Estimator, against: Any) -> None:
    if against is not None and not isinstance(against, Mapping):
        raise bad_option("against", 'must give each model a name, as in {"mine": model}')
    for name, rival in (against or {}).items():
        if name in (DEFAULT, *model.methods):
            raise bad_option("against", f"needs another name than {name!r}, which a method has")
        if not (hasattr(rival, "fit") and hasattr(rival, "predict")):
            raise bad_option("against", f"holds {name!r}, which lacks fit or predict")
        if isinstance(rival, Estimator):
            if rival.job != model.job:
                raise bad_option("against", f"holds {name!r}, which is for another job")
            rival.check_options()


def fit_rivals(against: Mapping[str, Any], trial: Trial, data: SensorData) -> dict[str, Any]:
    """Fitted copies. Our own estimators get the same terms as the model under evaluation."""
    rivals = {name: copy.deepcopy(rival) for name, rival in against.items()}
    for rival in rivals.values():
        ours = isinstance(rival, Estimator)
        if ours:
            rival.known = rival._known(data)  # the early rows do not show what is given ahead
        rival.fit(trial.data)
        if ours and rival.method != DEFAULT:
            # A single method is scored as it stands, without what calibration adds to its points.
            plain = [
                replace(each, bias=0 * each.bias, median_shift=0.0, whole=False)
                for each in rival.model_.calibrations
            ]
            rival._model = replace(rival.model_, calibrations=plain)
    return rivals


def ask(case: Case, item: tuple[str, Any]) -> tuple[str, tuple[np.ndarray, np.ndarray]]:
    """The name of a rival, with its mean and its median for each cell of `case`."""
    name, rival = item
    predict = rival.predict
    mean = median = case.ask(predict)
    if isinstance(rival, Estimator):
        median = case.ask(partial(predict, point="median"))
    if (np.isnan(mean) & ~np.isnan(case.truth)).any():
        raise bad_option("against", f"holds {name!r}, which leaves some cells without an estimate")
    return name, (mean, median)
