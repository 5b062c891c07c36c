"""Compare references with a target's known points, and make a first estimate from them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph.nn.episode import Episode, first_known, interpolate, reference_mean

_LEAST_SPREAD = 0.05
# Adam moves every weight at about the same rate, which is too slow for a few log-scale ones.
_GAIN = 5.0


class Aligned(NamedTuple):
    """Inputs for content synthesis, whose output is added to `estimate` in units of `spread`."""

    target: Tensor  # [B, T, features]
    references: Tensor  # [B, T, K, features]
    log_weights: Tensor  # [B, K]
    estimate: Tensor  # [B, C, T]
    spread: Tensor  # [B, C, 1]


def base_and_spread(episode: Episode) -> tuple[Tensor, Tensor]:
    """A finite estimate `[B, C, T]`, and how far references and known points lie from it."""
    means = reference_mean(episode)
    base = first_known(means[:, :, -1], means[:, :, 0])
    if episode.regression is not None:
        base = first_known(interpolate(episode.regression)[0], base)
    base = first_known(interpolate(base)[0], episode.target.nanmean(-1, keepdim=True), 0.0)
    apart = (episode.references[:, :, -1] - base[:, :, None]).square().nanmean(-1).nan_to_num()
    among = (apart * _shares(episode.scores)[:, None]).sum(-1, keepdim=True)
    missed = (episode.target - base).square().nanmean(-1, keepdim=True)
    return base, ((among + first_known(missed, among)) / 2 + _LEAST_SPREAD**2).sqrt()


def _shares(scores: Tensor) -> Tensor:
    return scores / scores.sum(-1, keepdim=True).clamp(min=1e-30)


class Alignment(nn.Module):
    """Turns an `Episode` into inputs that do not depend on the level or scale of its series.

    A small network reweights the references by how well they match the known points. Their
    weighted mean and covariance over time then form a Gaussian prior, which is conditioned on
    those points.
    """

    def __init__(self, channels: int, views: int, inputs: int = 0) -> None:
        super().__init__()
        self.target_features = channels * (12 + 5 * views) + inputs
        self.reference_features = channels * 6 * views + 3
        self.trust = nn.Sequential(
            nn.Linear(3 * channels * views + 3, 16), nn.ReLU(), nn.Linear(16, 1, bias=False)
        )
        nn.init.zeros_(self.trust.get_parameter("2.weight"))
        # Logs of: the references' covariance, a smooth term, its length, a level, and noise.
        # One row serves targets without a regression, the other those with one.
        kernel = torch.tensor([[0.0, -1.0, 1.0, -1.0, -2.0], [-2.0, -1.0, 1.5, -2.0, -2.5]])
        self.kernel = nn.Parameter(kernel / _GAIN)

    def forward(self, episode: Episode) -> Aligned:
        target, references, scores = episode[:3]
        base, spread = base_and_spread(episode)
        steps = torch.arange(target.shape[-1], device=target.device, dtype=target.dtype)
        lags = (steps[:, None] - steps).abs()
        known, present = (~target.isnan()).to(base), (~references.isnan()).to(base)
        missed = (target - base) / spread
        apart = ((references - base[:, :, None, None]) / spread[:, :, None, None]).nan_to_num()

        both = present * known[:, :, None, None]
        gap = (missed.nan_to_num()[:, :, None, None] - apart) * both
        nearness = (-lags / 2).clamp(min=-25).exp()
        local_gap = (gap @ nearness) / (both @ nearness + 1e-9)
        mean_gap, log_deviation, log_distance = _summarise(gap, both)

        shares = _shares(scores)
        prior = (shares * shares.shape[-1] + 1e-3).log()
        match = torch.cat([mean_gap.abs(), log_deviation, log_distance], 1).flatten(1, 2)
        links = torch.zeros_like(prior) if episode.links is None else episode.links
        relation = torch.stack([prior, 3 * links, links.sign()], -1)
        trust = self.trust(torch.cat([match[..., 0].mT, relation], -1))[..., 0]
        log_weights = (prior + 3 * trust - 1e4 * (scores == 0)).log_softmax(-1)
        weights = log_weights.exp()

        regressed = torch.zeros_like(spread, dtype=torch.bool)
        if episode.regression is not None:
            regressed = ~episode.regression.isnan().all(-1, keepdim=True)
        centre = (weights[:, None, None] @ apart[:, :, -1])[:, :, 0]
        members = apart[:, :, -1] - centre[:, :, None]
        covariance = (members * weights[:, None, :, None]).mT @ members
        start = centre * ~regressed
        estimate = start + self._condition(covariance, missed - start, lags, regressed)

        line, back, ahead = interpolate(target, episode.outside)
        own = [
            *(missed.nan_to_num(), known, estimate, centre, regressed),
            *(interpolate(missed)[0].nan_to_num(), ((line - base) / spread).nan_to_num().asinh()),
            *((1 + back).rsqrt(), (1 + ahead).rsqrt(), base.clamp(-4, 4), spread.log()),
            ((base - base.mean(-1, keepdim=True)) / spread).asinh(),
        ]
        own += [] if episode.inputs is None else [episode.inputs]
        pool = shares[:, None, None, None]
        mean = pool @ apart
        deviation = (pool @ (apart - mean).square() + 1e-4).sqrt()
        pooled = [mean, deviation, pool @ present, pool @ local_gap, pool @ mean_gap]
        each = [apart, present, local_gap, mean_gap, log_deviation, log_distance]
        ranks = torch.stack([prior, 4 * links, (weights * shares.shape[-1] + 0.01).log()], 1) / 2
        return Aligned(
            _join([*own, *(part.flatten(1, 3) for part in pooled)], len(steps)),
            _join([*(part.flatten(1, 2) for part in each), ranks[..., None]], len(steps)),
            log_weights,
            base + spread * estimate,
            spread,
        )

    def _condition(
        self, covariance: Tensor, missed: Tensor, lags: Tensor, regressed: Tensor
    ) -> Tensor:
        """The posterior mean of a Gaussian process that is observed where `missed` is not NaN."""
        settings = (self.kernel * _GAIN).clamp(-6, 6).exp()
        _, smooth, length, level, _ = settings.T[..., None, None]
        kernels = smooth * (-lags / length).clamp(min=-25).exp() + level
        row = regressed[..., 0].long()
        covariance = settings[row, 0, None, None] * covariance + kernels[row]
        known = ~missed.isnan()
        noise = torch.diag_embed(settings[row, 4, None].expand_as(missed))
        system = covariance * (known[..., None] & known[..., None, :]) + noise
        # These calls, unlike `solve`, can be captured in a CUDA graph. With float32 a large spike
        # in the references could make the system lose its positive definiteness.
        factor = torch.linalg.cholesky_ex(system.double()).L
        half = torch.linalg.solve_triangular(
            factor, missed.nan_to_num()[..., None].double(), upper=False
        )
        weights = torch.linalg.solve_triangular(factor.mT, half, upper=True).to(missed).nan_to_num()
        return (covariance * weights.mT).sum(-1)


def _summarise(gap: Tensor, counted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, log deviation and log root mean square over time; 0 where undefined."""
    count = counted.sum(-1, keepdim=True)
    mean = gap.sum(-1, keepdim=True) / count.clamp(min=1)
    square = gap.square().sum(-1, keepdim=True) / count.clamp(min=1)
    variance = (square - mean.square()).clamp(min=0)
    return mean, (variance + 0.01).log() / 2 * (count > 1), (square + 0.01).log() / 2 * (count > 0)


def _join(parts: list[Tensor], length: int) -> Tensor:
    """Join `[B, F, ..., T or 1]` parts into `[B, T, ..., sum of F]`."""
    joined = torch.cat([part.expand(*part.shape[:-1], length) for part in parts], 1)
    return joined.transpose(1, -1).contiguous()
