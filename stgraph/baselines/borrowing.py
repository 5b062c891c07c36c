"""Classical ways to complete a window. Each gives `[B, C, T]`, NaN where it has no answer."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from stgraph.nn.episode import Episode, first_known, interpolate, reference_mean


def known_mean(episode: Episode) -> Tensor:
    """The mean of the target's known points."""
    return episode.target.nanmean(-1, keepdim=True).expand_as(episode.target)


def linear(episode: Episode) -> Tensor:
    """Straight lines between the target's readings, those outside the window included."""
    return interpolate(episode.target, episode.outside)[0]


def weighted_references(episode: Episode) -> Tensor:
    """The mean of the references, weighted by their retrieval scores."""
    return interpolate(reference_mean(episode)[:, :, 0])[0]


def plain_references(episode: Episode) -> Tensor:
    """The unweighted mean of the references."""
    return weighted_references(episode._replace(scores=episode.scores.sign()))


def shifted_references(episode: Episode) -> Tensor:
    """The weighted mean of the references, moved to the level of the known points."""
    mean = weighted_references(episode)
    return mean + (episode.target - mean).nanmean(-1, keepdim=True).nan_to_num()


def regression(episode: Episode) -> Tensor:
    """Regression on the references, or their shifted mean for a target without history."""
    assert episode.regression is not None
    return first_known(interpolate(episode.regression)[0], shifted_references(episode))


def own_readings(episode: Episode) -> Tensor:
    """What is left without references: a line across a gap, or the mean to forecast."""
    return known_mean(episode) if episode.outside is None else linear(episode)


class Rule(NamedTuple):
    solve: Callable[[Episode], Tensor]
    borrows: bool = True
    weighted: bool = True


RULES = {
    "known-mean": Rule(known_mean, borrows=False),
    "linear": Rule(linear, borrows=False),
    "reference-mean": Rule(weighted_references),
    "plain-mean": Rule(plain_references, weighted=False),
    "shifted-mean": Rule(shifted_references),
    "regression": Rule(regression),
}
