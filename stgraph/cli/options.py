"""The flags that commands share. Each is the Python keyword of the same name, with hyphens."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated as A
from typing import Any, ClassVar

from stgraph.cli.flags import numbers, panel, split
from stgraph.jobs.borrowing.methods import ABLATIONS, COLD_START, GAP_FILLING
from stgraph.jobs.forecasting.methods import METHODS as FORECASTING
from stgraph.jobs.kriging.methods import METHODS as KRIGING

Text = str | None
Texts = list[str] | None
Count = int | None
Number = float | None
Switch = bool | None
File = Path | None

data, output, setting = panel("Data"), panel("Output"), panel("Model")
training = panel("Training")


@dataclass
class Fitting:
    """Where the model comes from, and where it goes."""

    model: A[File, training("FILE", "Use this saved model in place of a new one.")] = None
    save: A[File, training("FILE", "Save the fitted model.")] = None
    max_time: A[Number, training("SECONDS", "Stop each fit then, with the best so far.")] = None
    checkpoint: A[File, training("FILE", "Default: the output's name plus .checkpoint.")] = None
    precision: A[Text, training("TYPE", "auto (default), float32 or bfloat16.")] = None
    resume: A[bool, training(None, "Go on with a fit that was stopped.", "--resume")] = False
    device: A[str, training("NAME", "auto (default), cpu, cuda or cuda:N.")] = "auto"


@dataclass
class Results:
    """What the result holds: the keywords of every job's `predict`."""

    level: A[Number, output("PERCENT", "Add prediction intervals, such as 90.")] = None
    point: A[Text, output("WHICH", "The estimate: mean (default) or median.")] = None
    quantiles: A[Texts, output("0.1,0.9", "Add these quantiles.", callback=numbers)] = None
    above: A[
        Number, output("VALUE", "Add the chance of a higher value; with --per, the expected steps.")
    ] = None
    per: A[Text, output("PERIOD", "One row per D, W, MS, YS, so many steps, or all.")] = None
    by: A[Text, output("COLUMN", "One row per value of this column, or for all.")] = None
    stat: A[Text, output("WHICH", "With --per or --by: mean (default) or sum.")] = None


Out = A[File, output("FILE", "The result: .csv, .csv.gz or .parquet.")]
Report = A[File, output("FILE", "One .html page with figures and held-out scores.")]
ReferencesOut = A[File, output("FILE", "The series borrowed from, with scores and dates.")]


def _method(names: Iterable[str]) -> Any:
    return setting("NAME", f"default, {', '.join(names)}.")


def _part(name: str, help: str) -> Any:
    return setting(None, help, f"--{name}/--no-{name}")


_holidays = setting("COUNTRY", "Use its public holidays, such as DE or DE-BY.")
_horizon = setting("STEPS", "How far ahead to forecast.")
_window = setting("STEPS", "How many steps the network reads at once.")
_top_k = setting("N", "How many series to borrow from.")
_attributes = setting("NAMES", "Columns of --sensors that relate series.", callback=split)
_restart = setting("CHANCE", "Of the random walk; higher keeps references nearer.")
_ablation = setting("NAME", f"With retime-paper: {', '.join(ABLATIONS)}.")
_without = setting(
    "NAMES",
    "Parts to switch off: revin, identification, restart, graph, static, dynamic, fused, gate, "
    "channel-attention, sampling.",
    callback=split,
)


@dataclass
class Settings:
    """The options of an estimator that say what it learns."""

    estimator: ClassVar[str]

    known: A[Texts, setting("NAMES", "Inputs known ahead, such as price.", callback=split)] = None
    limits: A[
        Texts, setting("LOW,HIGH", "Of a reading, such as 0,100 or 0,none.", callback=numbers)
    ] = None
    faults: A[Text, setting("WHAT", "Faulty readings: warn (default), drop or keep.")] = None
    steps: A[Count, training("N", "Training steps, in place of the method's own number.")] = None
    seed: A[Count, training("N", "Of the model's random draws (default 0).")] = None


@dataclass
class Kriging(Settings):
    estimator: ClassVar[str] = "Kriger"

    method: A[Text, _method(KRIGING)] = None
    covariates: A[Texts, setting("NAMES", "Columns, or NAME=RASTER.tif.", callback=split)] = None
    window: A[Count, setting("STEPS", "kits-paper: the training window.")] = None
    unobserved: A[Number, setting("SHARE", "kits-paper: places among all nodes.")] = None
    increment: A[Switch, _part("increment", "kits-paper: virtual nodes.")] = None
    stgc: A[Switch, _part("stgc", "kits-paper: temporal context.")] = None
    rff: A[Switch, _part("rff", "kits-paper: feature fusion.")] = None
    ncr: A[Switch, _part("ncr", "kits-paper: the second pass.")] = None
    early_stopping: A[Switch, _part("early-stopping", "kits-paper: keep the best step.")] = None
    batch_size: A[Count, training("N", "Windows per step.")] = None
    learning_rate: A[Number, training("RATE", "Of Adam, at its peak.")] = None


@dataclass
class Forecasting(Settings):
    estimator: ClassVar[str] = "Forecaster"

    horizon: A[Count, _horizon] = None
    method: A[Text, _method(FORECASTING)] = None
    window: A[Count, _window] = None
    single_step: A[Switch, setting(None, "Forecast only the last step.", "--single-step")] = None
    covariates: A[Texts, setting("NAMES", "Input channels (default: all).", callback=split)] = None
    holidays: A[Text, _holidays] = None
    without: A[Texts, _without] = None
    validation: A[Number, training("SHARE", "Of the rows, to validate on (0.125).")] = None


@dataclass
class ColdStarting(Settings):
    estimator: ClassVar[str] = "ColdStart"

    horizon: A[Count, _horizon] = None
    method: A[Text, _method(COLD_START)] = None
    period: A[Count, setting("STEPS", "The season, in place of the inferred one.")] = None
    context: A[Count, setting("STEPS", "How much of a new series' history is read.")] = None
    top_k: A[Count, _top_k] = None
    restart: A[float | None, _restart] = None
    attributes: A[Texts, _attributes] = None
    holidays: A[Text, _holidays] = None
    ablation: A[Text, _ablation] = None


@dataclass
class Imputing(Settings):
    estimator: ClassVar[str] = "Imputer"

    method: A[Text, _method(GAP_FILLING)] = None
    window: A[Count, _window] = None
    top_k: A[Count, _top_k] = None
    restart: A[float | None, _restart] = None
    attributes: A[Texts, _attributes] = None
    holidays: A[Text, _holidays] = None
    ablation: A[Text, _ablation] = None
