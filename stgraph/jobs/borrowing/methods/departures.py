"""A small regression of how a series will depart from its references' usual readings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stgraph.core.method import Method, NotApplicable
from stgraph.core.model import DEFAULT
from stgraph.core.records import record
from stgraph.jobs.borrowing.futures import ForecastDatabase
from stgraph.jobs.borrowing.queries import Query
from stgraph.jobs.borrowing.solver import Solver
from stgraph.jobs.borrowing.task import Examples
from stgraph.nn.alignment import base_and_spread
from stgraph.nn.episode import Episode, first_known, interpolate, reference_mean
from stgraph.training.run import Run

_CELLS = 60_000
_LEAST_WINDOWS, _MOST_WINDOWS = 256, 4000
_TIMESCALES = torch.tensor([torch.inf, 12.0, 2.0])  # steps of lead, over which a slope may fade
_PENALTY = 0.01
_WILD = 16.0  # units or spreads, whichever is more, where an error stops counting for more
_TIME_SHARE = 0.1


def _terms(episode: Episode, context: int) -> tuple[Tensor, Tensor, Tensor]:
    """The usual readings `[B, C, T]`, their spread, and the terms `[B, C, T, F]`.

    A series with no readings has slopes of its own. There is no constant, which would learn
    the drift of the rows that it has seen.
    """
    usual, spread = base_and_spread(episode)
    earlier, current = reference_mean(episode)[:, :, :2].unbind(2)

    def mean(values: Tensor) -> Tensor:
        return values[..., :context].nanmean(-1, keepdim=True).nan_to_num()

    def latest(values: Tensor) -> Tensor:
        return interpolate(values[..., :context])[0][..., -1:].nan_to_num()

    shared, apart = current - usual, episode.target - first_known(current, usual)
    shape, alone = usual - usual.mean(-1, keepdim=True), mean(episode.target) - usual
    count = (~apart.isnan()).sum(-1, keepdim=True)
    spell, offset, readings = mean(shared), mean(apart), count.clamp(min=1)
    doubt = spread.square() / (1 + spread.square())
    # A product with the shape lets a level that has moved scale the swings too.
    borrowed = [
        *(shape, usual - latest(usual), usual - mean(usual), usual * doubt),
        *((earlier - usual).nan_to_num(), mean(earlier - usual)),
        *(spell, latest(shared), shape * spell.tanh()),
    ]
    own = [
        *(offset, latest(apart), shape * offset.tanh(), offset / readings),
        *(alone, latest(episode.target) - usual, alone * doubt, alone / readings),
    ]
    new = (count == 0).to(usual)
    terms = [*(new * x for x in borrowed), *((1 - new) * x for x in borrowed + own)]
    return usual, spread, torch.stack(torch.broadcast_tensors(*terms), -1)


def _fading(length: int, context: int) -> Tensor:
    return (-(torch.arange(length) - context).clamp(min=0)[:, None] / _TIMESCALES).exp()


@record("borrowing.departures")
@dataclass(frozen=True, kw_only=True)
class Departures(Solver):
    """`slopes` are `[C, term, timescale]`."""

    context: int
    slopes: np.ndarray

    learned = True

    def solve(self, episode: Episode) -> Tensor:
        usual, _, terms = _terms(episode, self.context)
        slopes = _fading(usual.shape[-1], self.context) @ torch.tensor(self.slopes).mT
        return (usual + (terms * slopes).sum(-1))[None]


@dataclass(frozen=True)
class DepartureRegression(Method[Examples, Query]):
    method: str = DEFAULT

    summary = "Regression on how far from usual the series and the related ones have lately been"
    prior = 0.8  # a network learns few dates by heart, and so few slopes cannot

    def learn(self, data: Examples, run: Run) -> Departures:
        database, search = data.database, data.search
        assert isinstance(database, ForecastDatabase)
        if database.launches and self.method == DEFAULT:
            raise NotApplicable("the launch curve is the regression that suits these series")
        if not len(data.sampler):
            raise NotApplicable(f"{database.rows} rows are too few for a regression")
        count = int(np.clip(_CELLS // database.horizon, _LEAST_WINDOWS, _MOST_WINDOWS))
        ahead, reserve = slice(database.context, None), run.seconds_left() * (1 - _TIME_SHARE)
        fading, products = _fading(database.horizon, 0), torch.zeros((), dtype=torch.float64)
        for windows in database.chunks(data.sampler.draw(count, run.rng(6)), search):
            batch = database.batch(windows, search)
            usual, spread, terms = _terms(batch.episode, database.context)
            scale = spread.clamp(min=1)
            error = (database.truth(windows) - batch.offset) / batch.unit - usual
            error = error[..., ahead].clamp(-_WILD * scale, _WILD * scale)
            weight = (~error.isnan() & batch.episode.has_references) / scale
            x = (terms[:, :, ahead, :, None] * fading[:, None]).flatten(-2)
            rows = torch.cat([x, error.nan_to_num()[..., None]], -1) * weight[..., None]
            rows = rows.transpose(0, 1).flatten(1, 2)
            products = products + rows.mT @ rows
            if run.seconds_left() < reserve:
                break
        system, right = products[:, :-1, :-1], products[:, :-1, -1]
        ridge = torch.diag_embed(_PENALTY * system.diagonal(dim1=1, dim2=2) + 1e-6)
        slopes = torch.linalg.solve(system + ridge, right).unflatten(1, (-1, len(_TIMESCALES)))
        return Departures(search=search, context=database.context, slopes=slopes.float().numpy())
