"""What the four estimators share: options, the course of a fit, results and saving."""

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from stgraph.core.cleaning import FAULTS, Readings, clean, worth_searching
from stgraph.core.limits import Limits, check_limits
from stgraph.core.method import Method, Split, Task
from stgraph.core.model import BLEND, DEFAULT, Model, fit_model
from stgraph.core.outputs import Outputs, Sheet
from stgraph.core.records import to_tree
from stgraph.data.schema import Schema, known_ahead, named_inputs
from stgraph.data.sensor_data import SensorData
from stgraph.errors import InputError, bad_option, option
from stgraph.io.atomic import PathLike
from stgraph.io.model_file import write_tree
from stgraph.training.checkpoint import Checkpoint
from stgraph.training.console import say
from stgraph.training.devices import device_guard
from stgraph.training.ranks import rank
from stgraph.training.run import Run, pick_device

if TYPE_CHECKING:
    from stgraph.core.trial import Plan, Trial

# These say where and how loudly a fit runs, not what it learns, so they are not saved.
_LOCAL_OPTIONS = ("device", "verbose", "checkpoint", "resume")


class NotFitted(InputError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(model, "weights_")` tells whether it is fitted."""


def check_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    """Refuse an option that is not a whole number in its range."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise bad_option(name, f"must be a whole number, {bounds}, not {value!r}")


def _plain(value: Any) -> Any:
    """An option as a saved model gives it back: a tuple for any list, and Python's numbers."""
    if pd.api.types.is_list_like(value) and not isinstance(value, Mapping):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


@dataclass(kw_only=True, eq=False)
class Estimator:
    """The options of every job. The constructor only stores; learned attributes end in `_`.

    Attributes:
        method: "default" for a blend, or one of `methods`.
        known: Inputs whose values are known at the steps that are estimated.
        limits: The lowest and the highest possible reading; None for an end that has no limit.
        faults: "warn" leaves out blatant faults and warns of others; "drop" leaves out all that
            `find_faults` names; "keep" uses every reading.
        steps: Training steps, in place of the method's own number.
        max_time: Seconds after which training stops and the best model so far is kept.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: Of training: "float32", "bfloat16", or "auto" for bfloat16 where the processor
            has it and the method's accuracy was measured to hold.
        verbose: Show progress and validation scores on standard error.
        checkpoint: A file to which a long fit saves its state; it is removed at the end.
        resume: Go on from `checkpoint`, if it exists.
    """

    method: str = DEFAULT
    known: Sequence[str] = ()
    limits: tuple[float | None, float | None] | None = None
    faults: str = "warn"
    steps: int | None = None
    max_time: float | None = None
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"
    verbose: bool = True
    checkpoint: PathLike | None = None
    resume: bool = False

    job: ClassVar[str]
    methods: ClassVar[Mapping[str, str]]  # by name, each `Method` class as "module:Class"
    validation_title: ClassVar[str] = "Validation MAE"
    one_unit: ClassVar[bool] = False  # whether all sensors must share their units

    def _schema(self, data: SensorData, known: Sequence[str]) -> Schema:
        """What a fit on `data` estimates and reads, given the `known` inputs."""
        raise NotImplementedError

    def _prepare(self, data: SensorData, schema: Schema, run: Run) -> tuple[Task, Split]:
        """Split conformed, clean `data`. Nothing that sees a held-out cell may be fitted before."""
        raise NotImplementedError

    def _trials(self, data: SensorData, plan: "Plan", **protocol: Any) -> Iterable["Trial"]:
        """The fits and the test cases of `evaluate`. This checks `protocol` before any fit."""
        raise NotImplementedError

    @classmethod
    def method_class(cls, name: str) -> type[Method]:
        module, _, attribute = cls.methods[name].partition(":")
        return getattr(import_module(module), attribute)

    def _methods(self) -> dict[str, Method]:
        """The methods that a fit runs, with their options."""
        found = {}
        for name in self.methods:
            kind = self.method_class(name)
            if kind.baseline or name == self.method or (self.method == DEFAULT and kind.in_default):
                given = {f.name: getattr(self, f.name, None) for f in dataclasses.fields(kind)}
                found[name] = kind(**{key: x for key, x in given.items() if x is not None})
        return found

    def check_options(self) -> None:
        """Raise what `fit` would raise about the options, without any data."""
        choices = {
            "method": (DEFAULT, *self.methods),
            "precision": ("auto", "float32", "bfloat16"),
            "faults": FAULTS,
        }
        for name, words in choices.items():
            if getattr(self, name) not in words:
                problem = f"must be one of {', '.join(words)}; not {getattr(self, name)!r}"
                raise bad_option(name, problem)
        check_count("seed", self.seed, 0)
        check_limits(self.limits)
        if self.steps is not None:
            check_count("steps", self.steps, 0)
        if self.max_time is not None and not (
            isinstance(self.max_time, Real) and self.max_time > 0
        ):
            raise bad_option("max_time", f"must be a positive number of seconds: {self.max_time}")
        if self.resume and self.checkpoint is None:
            raise bad_option("resume", f"needs the {option('checkpoint')} of the fit to go on from")

    def _check_data(self, data: SensorData) -> None:
        if not isinstance(data, SensorData):
            raise InputError(f"data must come from stgraph.read, not be a {type(data).__name__}")
        if np.isinf(data.values).any():
            sensor = data.ids[np.isinf(data.values).any((0, 2)).argmax()]
            raise InputError(f"sensor {sensor!r} has an infinite reading")
        if np.isnan(data.values[..., 0]).all():
            raise InputError(f"there are no readings of {data.channels[0]!r}")

    def _known(self, data: SensorData) -> list[str]:
        """The inputs that are named as known, and those that the data give ahead."""
        horizon = getattr(self, "horizon", 0)
        ahead = known_ahead(data, horizon) if horizon else []
        named = named_inputs(data, _plain(self.known) or (), "known")
        return list(dict.fromkeys([*named, *ahead]))

    def _read(self, data: SensorData, *, quiet: bool = False) -> Readings:
        """`data` as the fitted job takes them."""
        schema = self.model_.schema
        self._check_data(data)
        data = schema.conform(data)
        self._check_data(data)
        return clean(data, self.faults, one_unit=self.one_unit, quiet=quiet)

    def _table(self, sheets: Sequence[Sheet], outputs: Outputs) -> pd.DataFrame:
        """The result of `predict`, from a sheet for each target channel."""
        tables = [outputs.layers(sheet).table() for sheet in sheets]
        if len(tables) == 1:
            return tables[0]
        pairs = zip(tables, self.model_.schema.targets, strict=True)
        return pd.concat([table.assign(channel=name) for table, name in pairs], ignore_index=True)

    @property
    def model_(self) -> Model:
        """All that the fit learned."""
        if "_model" not in vars(self):
            raise NotFitted(f"this {type(self).__name__} is not fitted: call fit first")
        return self._model

    @property
    def weights_(self) -> dict[str, float]:
        """The share of each method in the estimates, heaviest first."""
        return dict(self.model_.weights)

    @property
    def chosen_(self) -> str:
        """The heaviest method."""
        return next(iter(self.model_.weights))

    @property
    def validation_(self) -> dict[str, float]:
        """The held-out score of each method that was compared, and of the "blend" of several."""
        return dict(self.model_.validation)

    @property
    def interrupted_(self) -> bool:
        """Whether Ctrl-C or SIGTERM ended the training."""
        return self.model_.interrupted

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
            vars(self).pop("_model", None)
        return self

    def _learning_options(self) -> dict[str, Any]:
        return {k: _plain(v) for k, v in self.get_params().items() if k not in _LOCAL_OPTIONS}

    def _identity(self) -> str:
        """The options that make a fit another fit; its time and its arithmetic do not."""
        return repr(self._learning_options() | {"max_time": None, "precision": None})

    def _fingerprint(self, data: SensorData) -> str:
        digest = hashlib.sha256(
            repr((self.job, self._identity(), data.ids, data.channels)).encode()
        )
        for array in (data.values, *(data.inputs.columns.values() if data.inputs else ())):
            digest.update(np.ascontiguousarray(array).data)
        for table in (data.times, data.sensors, data.edges):
            if table is not None:
                digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
        return digest.hexdigest()

    def fit(self, data: SensorData) -> Self:
        """Learn from `data`, validate on a held-out part of it, and return self."""
        self.check_options()
        self._check_data(data)
        return self._fit(data, self._known(data), keep_all=False)

    @device_guard()
    def _fit(self, data: SensorData, known: Sequence[str], *, keep_all: bool) -> Self:
        self._check_data(data)
        leads = rank() == 0
        run = Run(self.seed, self._device, self.max_time, self.verbose and leads, self.precision)
        # A fit that fails must not leave the old model standing as if it were the new one.
        vars(self).pop("_model", None)
        schema = self._schema(data, known)
        data = schema.conform(data)
        search = worth_searching(data, self.max_time)
        data = clean(data, self.faults, one_unit=self.one_unit, search=search, quiet=not leads).data
        limits = []
        for channel, name in enumerate(schema.targets):
            if np.isnan(data.values[..., channel]).all():
                raise InputError(f"there are no readings of {name!r}")
            limits.append(Limits.fit(data.values[..., channel], None if channel else self.limits))
        if self.checkpoint is not None:
            run.checkpoint = Checkpoint(
                self.checkpoint, self._fingerprint(data), resume=self.resume, writes=leads
            )
        with run.active():
            task, split = self._prepare(data, schema, run)
            self._model = fit_model(
                schema,
                task,
                split,
                self._methods(),
                limits,
                run,
                asked=self.method,
                keep_all=keep_all,
            )
        if run.checkpoint and run.interrupted:
            run.checkpoint.write()
        elif run.checkpoint:
            run.checkpoint.discard()
        if run.verbose:
            say(self.summary())
        return self

    def summary(self) -> str:
        """The validation score of each method, best first, and its weight."""
        scores = pd.Series(self.validation_, dtype=float).dropna().sort_values(kind="stable")
        lines = ["Interrupted: keeping the best model so far."] if self.interrupted_ else []
        if scores.empty:
            using = ", ".join(self.weights_)
            return "\n".join([*lines, f"Too little data to validate on: using {using}."])
        marks = {name: f"  {weight:.0%}" for name, weight in self.weights_.items()}
        marks[BLEND if len(marks) > 1 else self.chosen_] = "  <- used"
        width = max(map(len, scores.index))
        lines.append(self.validation_title)
        lines += [f"  {n:<{width}}  {x:>#9.4g}{marks.get(n, '')}" for n, x in scores.items()]
        return "\n".join(lines)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. Under `torchrun` only rank 0 writes."""
        model = to_tree(self.model_)
        if rank() == 0:
            options = self._learning_options()
            write_tree(path, {"estimator": type(self).__name__, "options": options, "model": model})
