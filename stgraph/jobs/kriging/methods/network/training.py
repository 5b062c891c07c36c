"""Fitting the default network: one member for each fold of sensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from stgraph.baselines import spatial
from stgraph.core.method import Estimate, NotApplicable, Split, Trained
from stgraph.core.model import DEFAULT
from stgraph.data.metrics import mae
from stgraph.data.spans import spans
from stgraph.jobs.kriging.folds import pooled_mae
from stgraph.jobs.kriging.methods.base import KrigingMethod
from stgraph.jobs.kriging.methods.kriging import ForSkewed, Kriging
from stgraph.jobs.kriging.methods.means import FittedEdgeMean
from stgraph.jobs.kriging.methods.network.examples import Examples, LeftOut
from stgraph.jobs.kriging.methods.network.features import EdgeUnits
from stgraph.jobs.kriging.methods.network.fitted import (
    CONTEXT_FEATURES,
    READING_FEATURES,
    Correction,
    build_corrector,
)
from stgraph.jobs.kriging.query import Query, Sample, Steps
from stgraph.models.kits_corrector import KITSCorrector
from stgraph.training.loop import train
from stgraph.training.run import Run, full_precision
from stgraph.training.schedule import Schedule

MIN_SENSORS = 8
SCHEDULE = Schedule(
    steps=500,
    learning_rate=5e-3,
    warmup=0.03,
    weight_decay=0.1,
    clip=5.0,
    average=0.97,
    rounds=2,  # more chances would let the folds' noise pick weights that have not settled
)
_MESSAGES = 2  # more would tell the sensors apart
_BATCH_CELLS = 832
_BATCH_ROWS = (2, 128)
_QUANTILES = (0.05, 0.25, 0.5, 0.9)
_QUANTILE_SCALES = (0.3, 0.3, 1.0, 1.0)  # the lower ones differ most from sensor to sensor
_SORTED_CELLS = 1 << 17
_SETUP_SHARE = 1.0  # of the time that the other methods took: about what passes before step 1
_TIME_SHARE = 0.7


def _traits(sample: Sample, kriging: Kriging) -> np.ndarray:
    """`[N, 5]`: how far each sensor usually lies from the others' mean, and how far its quantiles
    lie from theirs."""
    steps = Steps(sample.ids, sample.series, sample.series.sample_rows, inputs=sample.inputs)
    now = kriging.readings(steps, sample.layout.sensors)

    def quantiles(shares: tuple[float, ...], less: Any = 0.0) -> Iterator[np.ndarray]:
        for sensors in spans(now.shape[1], _SORTED_CELLS // len(now)):
            values = kriging.form(now[:, sensors]) - less
            ranks = np.outer(shares, (~np.isnan(values)).sum(0)).astype(np.intp)  # NaN sorts last
            yield np.take_along_axis(np.sort(values, axis=0), ranks, 0).T

    own = np.vstack(list(quantiles(_QUANTILES)))
    own = (own - np.nanmedian(own, axis=0)) * _QUANTILE_SCALES
    offsets = np.vstack(list(quantiles((0.5,), spatial.moments(now, kriging.form)[0])))
    return np.nan_to_num(np.hstack([offsets, own]))


def _build(traits: int, edges: int, members: int) -> KITSCorrector:
    return build_corrector(
        READING_FEATURES + traits,
        CONTEXT_FEATURES,
        edges,
        messages=_MESSAGES,
        rff=False,
        members=members,
        distribution=True,
    )


def _student(model: Correction) -> Correction:
    """The model with its last member alone."""
    network = _build(model.traits.shape[1], model.units.count, 1).to(model.device)
    network.load_state_dict({name: x[-1:] for name, x in model.network.state_dict().items()})
    return replace(model, network=network.eval())


@dataclass(frozen=True)
class Network(KrigingMethod):
    method: str = DEFAULT
    steps: int = SCHEDULE.steps
    learning_rate: float = SCHEDULE.learning_rate
    batch_size: int | None = None

    summary: ClassVar[str] = "A network that corrects kriging, or the mean along the edges"
    baseline: ClassVar[bool] = False
    uses_covariates: ClassVar[bool] = True
    uses_edges: ClassVar[bool] = True

    def fit(self, split: Split[Sample, Query], run: Run) -> Trained:
        """Train one member for each fold, on the labels of the other sensors.

        They stop together, at the step that is best over all folds: one fold alone is too noisy a
        judge. Without edges, maps ask for many places, so a student stands in for them all.
        """
        whole, folds = split.data, split.folds
        if len(whole.ids) < MIN_SENSORS or not folds:
            raise NotApplicable(f"the network needs {MIN_SENSORS} sensors that read at one time")
        if self.method == DEFAULT and run.out_of_time(_SETUP_SHARE):
            raise NotApplicable("there is no time for the network")
        roots = ForSkewed.suits(whole)

        def kriging(sample: Sample) -> Kriging:
            return Kriging(sample.of_roots, roots=True) if roots else Kriging(*sample.universal)

        sample = whole.only(whole.patch_sensors)
        has_edges = follows_edges = sample.layout.edges is not None
        if has_edges:
            kriged = [kriging(fold.data).predict(fold.query).centre for fold in folds]
            linked = [FittedEdgeMean(whole.width).predict(fold.query).mean for fold in folds]
            follows_edges = pooled_mae(folds, linked) < pooled_mae(folds, kriged)
        left = LeftOut.draw(sample, kriging(whole), run.rng(1))
        readings = left.now[~np.isnan(left.now)]
        if not len(readings):
            raise NotApplicable("the network needs sensors that read at one time")
        units, traits = EdgeUnits.fit(sample.layout), _traits(whole, kriging(whole))
        members = len(folds) + (not has_edges)
        model = Correction(
            kriging=kriging(whole),
            units=units,
            network=_build(traits.shape[1], units.count, members).to(run.device),
            follows_edges=follows_edges,
            centre=float(readings.mean()),
            deviation=float(readings.std()) or 1.0,
            low=float(readings.min()),
            high=float(readings.max()),
            error=1.0,
            ids=whole.ids.tolist(),
            traits=traits,
        )
        links = sample.layout.links() if has_edges else None
        starts = model.starts(left.readings, left.kriged, left.kriged_mean, links)
        error = 2 * mae(left.now, starts[0]) or model.deviation
        model = replace(model, error=error, traits=traits / error)
        scored = np.array([~np.isin(np.arange(len(sample.ids)), fold.sensor) for fold in folds])
        examples = Examples(model, sample, left, starts, scored)
        size = self.batch_size or int(np.clip(_BATCH_CELLS // len(sample.ids), *_BATCH_ROWS))

        # Each fold starts from a kriging that has not seen it.
        models = [replace(model, kriging=kriging(fold.data)) for fold in folds]
        posed = [each.pose(fold.query) for each, fold in zip(models, folds, strict=True)]
        inputs = [list(each.inputs(one)) for each, one in zip(models, posed, strict=True)]

        def estimates(network: KITSCorrector) -> list[Estimate]:
            outputs = [
                replace(each, network=network).outputs(posed[k], iter(inputs[k]), slice(k, k + 1))
                for k, each in enumerate(models)
            ]
            flat = (
                torch.cat([x.flatten() for x in outputs]).cpu().split([x.numel() for x in outputs])
            )
            return [models[k].estimate(posed[k], x.view_as(outputs[k])) for k, x in enumerate(flat)]

        train(
            model.network,
            lambda step, rng: examples.draw(rng, size),
            examples.loss,
            lambda network: pooled_mae(folds, [each.centre for each in estimates(network)]),
            replace(SCHEDULE, steps=self.steps, learning_rate=self.learning_rate),
            run,
            time_share=_TIME_SHARE,
        )
        with full_precision():
            held_out = estimates(model.network)
        return Trained(held_out, lambda: _student(model) if examples.has_student else model)
