"""One fit for all jobs: run the methods, blend them, and calibrate on what was held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stgraph.core.blend import Blend, fit_blend, mix
from stgraph.core.calibrate import calibrate
from stgraph.core.distribution import Calibrated, Calibration
from stgraph.core.held_out import HeldOut
from stgraph.core.limits import Limits
from stgraph.core.method import Cells, Estimate, Fitted, Method, NotApplicable, Split, Task
from stgraph.core.records import record
from stgraph.data.schema import Schema
from stgraph.training.run import Run

DEFAULT = "default"
BLEND = "blend"

record("schema")(Schema)


@record("model")
@dataclass(frozen=True)
class Model:
    """All that a fit learned.

    Attributes:
        methods: Those in `weights`, and any that there is more to read from.
        validation: The held-out score of each method compared, and of a `BLEND` of several.
        calibrations: One for each target channel.
    """

    schema: Schema
    task: Task
    methods: Mapping[str, Fitted]
    weights: Mapping[str, float]
    validation: Mapping[str, float]
    calibrations: Sequence[Calibration]
    interrupted: bool = False

    def answer(self, query: Any) -> tuple[Estimate, Cells]:
        """The blend's estimate. Only methods that have a weight are run."""
        estimates, cells = self.task.answer({n: self.methods[n] for n in self.weights}, query)
        return mix(estimates, self.weights), cells

    def distribution(self, estimate: Estimate, cells: Cells, channel: int = 0) -> Calibrated:
        return Calibrated(self.calibrations[channel], estimate, cells)


def fit_model(
    schema: Schema,
    task: Task,
    split: Split,
    methods: Mapping[str, Method],
    limits: Sequence[Limits],
    run: Run,
    *,
    asked: str,
    keep_all: bool,
) -> Model:
    """Fit `methods` on `split`, to use the one `asked` for or, by default, a blend.

    With `keep_all`, the model holds every method, so that an evaluation can score them.
    """
    trained = {}
    for name, method in methods.items():
        try:
            trained[name] = method.fit(split, run)
        except NotApplicable:
            if name == asked:
                raise
    everything = HeldOut.gather(task, split.folds, {n: x.held_out for n, x in trained.items()})
    channels = [everything.of_channel(channel) for channel in range(len(limits))]
    held = channels[0]
    blend = Blend.of(asked)
    if asked == DEFAULT:
        blend = fit_blend(held, {n: methods[n] for n in trained if methods[n].in_default}, task)
    estimates = [blend.cross_fitted(each) for each in channels]
    validation = {name: held.score(held.estimates[name], task.metric) for name in trained}
    if len(blend.weights) > 1:
        validation[BLEND] = held.score(estimates[0], task.metric)
    debias = asked == DEFAULT or methods[asked].biased
    calibrations = [
        calibrate(*each, debias=debias, ahead=task.looks_ahead)
        for each in zip(channels, estimates, limits, strict=True)
    ]
    kept = [n for n in trained if keep_all or n in blend.weights or methods[n].always_kept]
    fitted = {name: trained[name].finish() for name in kept}
    return Model(schema, task, fitted, blend.weights, validation, calibrations, run.interrupted)
