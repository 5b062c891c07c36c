"""Where the sensors and the places are, and the edges between them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from stgraph import space

GLOBAL_SENSORS = 256  # up to here every estimate draws on all sensors
_CELL_SENSORS = 24
_CELL_NEIGHBOURS = 80

Index = np.ndarray | slice


@dataclass(frozen=True)
class Sites:
    """Points `[n, 2]` (see `stgraph.space`) with numeric covariates `[n, C]`."""

    points: np.ndarray
    covariates: np.ndarray
    geographic: bool

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: Index) -> "Sites":
        return Sites(self.points[index], self.covariates[index], self.geographic)

    def nearest(self, queries: "Sites", k: int) -> tuple[np.ndarray, np.ndarray]:
        return space.nearest(self.points, queries.points, k, self.geographic)

    def gaps(self) -> np.ndarray:
        """The distance from each distinct point to the next; [1] where there is only one."""
        distinct = np.unique(self.points, axis=0)
        if len(distinct) < 2:
            return np.ones(1)
        return space.nearest_others(distinct, 1, self.geographic)[0][:, 0]


@dataclass(frozen=True)
class SiteLayout:
    """N sensors and P places.

    Attributes:
        edges: `[N + P, N + P]` weights, sensors first, with the edge j → i at `[i, j]` and no
            self-loops; None where the user gave no edges.
    """

    sensors: Sites
    places: Sites
    edges: sparse.csr_array | None = None

    def _among(self, nodes: np.ndarray) -> sparse.csr_array | None:
        return None if self.edges is None else self.edges[nodes][:, nodes]

    def hide(self, hidden: np.ndarray) -> "SiteLayout":
        """The sensors marked in the boolean `hidden` become the places."""
        order = np.argsort(hidden, kind="stable")
        return SiteLayout(self.sensors[~hidden], self.sensors[hidden], self._among(order))

    def only(self, places: slice) -> "SiteLayout":
        """The same sensors with some of the places."""
        count = len(self.sensors)
        nodes = np.r_[:count, count + np.arange(*places.indices(len(self.places)))]
        return SiteLayout(self.sensors, self.places[places], self._among(nodes))

    def links(self) -> sparse.csr_array:
        """`[N + P, N]`: the weight that joins a node to a sensor, summed over both directions."""
        assert self.edges is not None
        return sparse.csr_array((self.edges + self.edges.T)[:, : len(self.sensors)])


def spans(count: int, size: int) -> Iterator[slice]:
    """`range(count)` in consecutive pieces of at most `size` (at least 1)."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def cells(sensors: Sites) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split the sensors into compact cells; yield each one's members and the sensors around it."""
    everyone = np.arange(len(sensors))
    if len(sensors) <= GLOBAL_SENSORS:
        yield everyone, everyone
        return
    embedded = space.embed(sensors.points, sensors.geographic)
    # Each member brings its own neighbours, so that a member far from the rest is served too.
    _, around = sensors.nearest(sensors, _CELL_NEIGHBOURS)
    pending = [everyone]
    while pending:
        members = pending.pop()
        if len(members) <= _CELL_SENSORS:
            yield members, np.union1d(members, around[members])
        else:
            axis = np.ptp(embedded[members], axis=0).argmax()
            pending += np.array_split(members[embedded[members, axis].argsort(kind="stable")], 2)


def neighbourhoods(layout: SiteLayout) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of places with the sensors that they draw on.

    A place joins the cell of its nearest sensor, so no other place has a say in its estimate.
    """
    groups = list(cells(layout.sensors))
    if len(groups) == 1:
        yield np.arange(len(layout.places)), groups[0][1]
        return
    cell_of = np.empty(len(layout.sensors), np.intp)
    for number, (members, _) in enumerate(groups):
        cell_of[members] = number
    home = cell_of[layout.sensors.nearest(layout.places, 1)[1][:, 0]]
    ends = np.bincount(home, minlength=len(groups)).cumsum()
    for places, (_, around) in zip(np.split(home.argsort(), ends[:-1]), groups, strict=True):
        if len(places):
            yield places, around
