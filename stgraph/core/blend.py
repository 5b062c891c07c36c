"""Weights for the methods, from held-out estimates and, where those say little, from priors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from stgraph.core import evidence
from stgraph.core.held_out import HeldOut
from stgraph.core.method import Estimate, Method, Task

_MOST_CELLS = 50_000
_OWN_METRIC = 0.75  # of the loss; the other one keeps both the mean and the median in view
_PULL = 1e-3  # towards the prior, which settles ties between methods that agree


def mix(estimates: Mapping[str, Estimate], weights: Mapping[str, Any]) -> Estimate:
    """The blend of the methods in `weights`, which are numbers or arrays that sum to 1."""
    parts = [(weight, estimates[name]) for name, weight in weights.items()]
    if len(parts) == 1:
        return parts[0][1]
    mean: Any = sum(weight * part.mean for weight, part in parts)
    centre: Any = mean
    if any(part.median is not None for _, part in parts):
        centre = sum(weight * part.centre for weight, part in parts)
    disagreement: Any = sum(weight * np.abs(part.mean - mean) for weight, part in parts)
    tails = {}
    for side in ("low", "high"):
        widths = [vars(x)[side] - x.centre for _, x in parts if vars(x)[side] is not None]
        tails[side] = centre + sum(widths) / len(widths) if widths else None
    return Estimate(mean, None if centre is mean else centre, **tails, disagreement=disagreement)


class Blend(NamedTuple):
    """The weights, heaviest first, and for each fold of units those that were fitted without it."""

    weights: dict[str, float]
    by_fold: dict[str, np.ndarray]

    @classmethod
    def of(cls, name: str) -> "Blend":
        return cls({name: 1.0}, {name: np.ones(evidence.FOLDS)})

    def cross_fitted(self, held: HeldOut) -> Estimate:
        """Each held-out cell as estimated with weights that have not seen it."""
        fold = evidence.fold_of(held.unit)
        return mix(held.estimates, {name: each[fold] for name, each in self.by_fold.items()})


class _Errors(NamedTuple):
    """Weighted errors `[cell, method]` of the medians and of the means."""

    median: np.ndarray
    mean: np.ndarray

    def only(self, cells: np.ndarray) -> "_Errors":
        return _Errors(self.median[cells], self.mean[cells])


def fit_blend(held: HeldOut, methods: Mapping[str, Method], task: Task) -> Blend:
    """The best weights, pulled towards the priors by the doubt that they beat them."""
    names = [name for name in methods if np.isfinite(held.estimates[name].mean).all()]
    prior = np.array([methods[name].prior for name in names])
    prior = prior / prior.sum() if prior.any() else np.eye(len(names))[0]
    weights = np.tile(prior, (1 + evidence.FOLDS, 1))
    if held.unit.any():
        cells = evidence.sample(len(held.truth), _MOST_CELLS)
        weights += _departures(held, cells, names, prior, task)
    kept = weights[0] >= [methods[name].least_weight for name in names]
    kept[weights[0].argmax()] = True
    weights = (weights + 1e-12) * kept
    weights /= weights.sum(1, keepdims=True)
    order = [i for i in np.argsort(-weights[0], kind="stable") if kept[i]]
    return Blend(
        {names[i]: float(weights[0, i]) for i in order}, {names[i]: weights[1:, i] for i in order}
    )


def _departures(
    held: HeldOut, cells: np.ndarray, names: list[str], prior: np.ndarray, task: Task
) -> np.ndarray:
    """From the prior: of the weights for all cells, and then of those without each fold."""
    truth, unit, weight = held.truth[cells, None], held.unit[cells], held.weight[cells, None]
    parts = [held.estimates[name] for name in names]
    errors = _Errors(
        weight * (np.column_stack([part.centre[cells] for part in parts]) - truth),
        weight * (np.column_stack([part.mean[cells] for part in parts]) - truth),
    )
    share = _OWN_METRIC if task.metric == "MAE" else 1 - _OWN_METRIC
    fold = evidence.fold_of(unit)
    subsets = [errors, *(errors.only(fold != k) for k in range(evidence.FOLDS))]
    best = np.stack([_minimise(subset, prior, share) for subset in subsets])

    # The gain is judged on the task's own metric, with weights that have not seen the cell.
    own, power = (errors.median, 1) if task.metric == "MAE" else (errors.mean, 2)
    gain = np.abs(own @ prior) ** power - np.abs((own * best[1:][fold]).sum(1)) ** power
    belief = evidence.belief(gain, unit, task.confidence) if gain.sum() > 0 else 0.0
    return belief * (best - prior)


def _minimise(errors: _Errors, prior: np.ndarray, share: float) -> np.ndarray:
    """Weights on the simplex for the least `share` of relative MAE plus the rest of RMSE."""
    from scipy import optimize  # slow to import, and a saved model does not need it

    if not len(errors.mean):
        return prior
    each = np.abs(errors.median).mean(0)
    if not each.min():
        return np.eye(len(prior))[each.argmin()]
    absolute = errors.median / each.min()
    squares = errors.mean.T @ errors.mean
    squares /= squares.diagonal().min() or 1.0

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        error = absolute @ w
        size, rmse = np.sqrt(np.square(error) + 1e-4), np.sqrt(max(w @ squares @ w, 1e-12))
        value = share * size.mean() + (1 - share) * rmse + _PULL * np.square(w - prior).sum()
        slope = share * (error / size) @ absolute / len(error) + (1 - share) * squares @ w / rmse
        return value, slope + 2 * _PULL * (w - prior)

    found = optimize.minimize(
        loss,
        np.eye(len(prior))[each.argmin()],
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(prior),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-6},
    ).x.clip(0)
    return found / found.sum()
