"""What the four estimators share: options, the frame of a fit, and saving."""

import dataclasses
import hashlib
import math
import sys
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

import stgraph
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError
from stgraph.io.atomic import PathLike
from stgraph.io.model_file import Tree, read_tree, write_tree
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.ranks import rank
from stgraph.training.run import Run, pick_device

if TYPE_CHECKING:
    from stgraph.tasks.evaluation import Evaluation

# These say where and how loudly a fit runs, not what it learns, so they are not saved.
_LOCAL_OPTIONS = ("device", "verbose", "checkpoint", "resume")
_ESTIMATORS = ("Kriger", "Forecaster", "ColdStart", "Imputer")


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse an option that is not a whole number in its range."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number, {bounds}, not {value!r}")


@dataclass(kw_only=True, eq=False)
class Estimator:
    """The options of every job. The constructor only stores; learned attributes end in `_`.

    Attributes:
        method: One of `methods`.
        steps: Training steps, in place of the method's own number.
        max_time: Seconds after which training stops and the best model so far is kept.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: Of training: "float32", "bfloat16", or "auto" for bfloat16 where the processor
            has it and the method's accuracy was measured to hold.
        verbose: Show progress and validation scores on standard error.
        checkpoint: A file to which a long fit saves its state; it is removed at the end.
        resume: Go on from `checkpoint`, if it exists.
        validation_: The held-out score of each method that was compared.
        chosen_: The method that `predict` uses.
        interrupted_: Whether Ctrl-C ended the training.
    """

    method: str = "default"
    steps: int | None = None
    max_time: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    verbose: bool = True
    checkpoint: PathLike | None = None
    resume: bool = False

    job: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    validation_title: ClassVar[str] = "Validation MAE"

    def _fit(self, data: SensorData, run: Run) -> tuple[dict[str, float], str]:
        """Learn, and return each method's validation score and the method chosen."""
        raise NotImplementedError

    def _evaluate(self, data: SensorData, **options: Any) -> "Evaluation":
        """Fit this copy on the early part of `data`, and score it on the rest."""
        raise NotImplementedError

    def _state(self) -> Tree:
        """All that `_fit` learned."""
        raise NotImplementedError

    def _restore(self, state: Tree) -> None:
        """Undo `_state`, with networks in eval mode on `self._device`."""
        raise NotImplementedError

    def check_options(self) -> None:
        """Raise what `fit` would raise about the options, without any data."""
        if self.method not in self.methods:
            raise InputError(
                f"method must be one of {', '.join(self.methods)}; not {self.method!r}"
            )
        if self.precision not in ("auto", "float32", "bfloat16"):
            raise InputError(f"precision must be auto, float32 or bfloat16, not {self.precision!r}")
        check_count("seed", self.seed, 0)
        if self.steps is not None:
            check_count("steps", self.steps, 0)
        if self.max_time is not None and not (
            isinstance(self.max_time, Real) and self.max_time > 0
        ):
            raise InputError(f"max_time must be a positive number of seconds, not {self.max_time}")
        if self.resume and self.checkpoint is None:
            raise InputError("resume needs the checkpoint file of the fit to go on from")

    def _check_data(self, data: SensorData) -> None:
        if not isinstance(data, SensorData):
            raise InputError(f"data must come from stgraph.read, not be a {type(data).__name__}")
        if np.isnan(data.values[..., 0]).all():
            raise InputError(f"there are no readings of {data.channels[0]!r}")

    def _check_fitted(self) -> None:
        if not hasattr(self, "chosen_"):
            raise InputError(f"this {type(self).__name__} is not fitted: call fit first")

    @property
    def _device(self) -> torch.device:
        return pick_device(self.device)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {option.name: getattr(self, option.name) for option in dataclasses.fields(self)}

    def set_params(self, **options: Any) -> Self:
        """Change constructor arguments. A change to what is learned calls for a new `fit`."""
        before = self._identity()
        vars(self).update(dataclasses.replace(self, **options).get_params())
        if self._identity() != before:
            vars(self).pop("chosen_", None)
        return self

    def _learning_options(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in _LOCAL_OPTIONS}

    def _identity(self) -> str:
        """The options that make a fit another fit; more or less time does not."""
        return repr(self._learning_options() | {"max_time": None})

    def _fingerprint(self, data: SensorData) -> str:
        digest = hashlib.sha256(
            repr((self.job, self._identity(), data.ids, data.channels)).encode()
        )
        digest.update(np.ascontiguousarray(data.values).data)
        for table in (data.times, data.sensors, data.edges):
            if table is not None:
                digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
        return digest.hexdigest()

    def fit(self, data: SensorData) -> Self:
        """Learn from `data`, validate on a held-out part of it, and return self."""
        self.check_options()
        self._check_data(data)
        leads = rank() == 0
        run = Run(self.seed, self._device, self.max_time, self.verbose and leads, self.precision)
        if self.checkpoint is not None:
            run.checkpoint = Checkpoint(
                self.checkpoint, self._fingerprint(data), resume=self.resume, writes=leads
            )
        # A fit that fails must not leave half of a new model beside half of the old one.
        vars(self).pop("chosen_", None)
        with run.active():
            self.validation_, self.chosen_ = self._fit(data, run)
        self.interrupted_ = run.interrupted
        if run.checkpoint and run.interrupted:
            run.checkpoint.write()
        elif run.checkpoint:
            run.checkpoint.discard()
        if run.verbose:
            print(self.summary(), file=sys.stderr)
        return self

    def summary(self) -> str:
        """The validation score of each method, best first."""
        self._check_fitted()
        scores = pd.Series(self.validation_, dtype=float).dropna().sort_values(kind="stable")
        lines = ["Interrupted: keeping the best model so far."] if self.interrupted_ else []
        if scores.empty:
            return "\n".join([*lines, f"Too little data to validate on: using {self.chosen_}."])
        width = max(map(len, scores.index))
        lines.append(self.validation_title)
        for name, value in scores.items():
            lines.append(f"  {name:<{width}}  {value:>#9.4g}{'  <- used' * (name == self.chosen_)}")
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. Under `torchrun` only rank 0 writes."""
        self._check_fitted()
        if rank() == 0:
            tree = {
                "estimator": type(self).__name__,
                "options": self._learning_options(),
                "validation": self.validation_,
                "chosen": self.chosen_,
                "interrupted": self.interrupted_,
                "state": self._state(),
            }
            write_tree(path, tree)


def load(path: PathLike, *, device: str = "auto") -> Any:
    """Open a saved estimator, ready to predict on `device`."""
    tree = read_tree(path)
    if tree["estimator"] not in _ESTIMATORS:
        raise InputError(f"{path} holds a {tree['estimator']}, which this stgraph does not have")
    options = {k: tuple(v) if isinstance(v, list) else v for k, v in tree["options"].items()}
    model = getattr(stgraph, tree["estimator"])(**options, device=device)
    model.validation_, model.chosen_ = tree["validation"], tree["chosen"]
    model.interrupted_ = tree["interrupted"]
    # Building a network draws initial weights, which must not disturb the caller's random state.
    with torch.random.fork_rng([]):
        model._restore(tree["state"])
    return model
