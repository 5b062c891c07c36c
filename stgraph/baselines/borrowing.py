"""Classical ways to complete a window. Each gives `[B, C, T]`, NaN where it has no answer."""

from collections.abc import Callable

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


METHODS: dict[str, Callable[[Episode], Tensor]] = {
    "known-mean": known_mean,
    "linear": linear,
    "reference-mean": weighted_references,
    "plain-mean": plain_references,
    "shifted-mean": shifted_references,
    "regression": regression,
}
SELF_CONTAINED = ("known-mean", "linear")
