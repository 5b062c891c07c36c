"""Where the sensors and the places are, and the edges between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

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

    @cached_property
    def embedded(self) -> np.ndarray:
        return space.embed(self.points, self.geographic)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.embedded)

    def nearest(self, queries: "Sites", k: int) -> tuple[np.ndarray, np.ndarray]:
        return space.nearest_in(self.tree, queries.points, k, self.geographic)

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """The members of compact cells. A small network is one cell."""
        found, pending = [], [np.arange(len(self))]
        while pending:
            members = pending.pop()
            if len(members) <= _CELL_SENSORS or len(self) <= GLOBAL_SENSORS:
                found.append(members)
            else:
                points = self.embedded[members]
                order = members[points[:, np.ptp(points, axis=0).argmax()].argsort(kind="stable")]
                pending += [order[: -(len(order) // 2)], order[-(len(order) // 2) :]]
        return found

    def around(self, members: np.ndarray) -> np.ndarray:
        """The sensors on which a cell draws, ascending."""
        if len(members) == len(self):
            return members
        # Each member brings its own neighbours, so that a member far from the rest is served too.
        return np.union1d(members, self.nearest(self[members], _CELL_NEIGHBOURS)[1])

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

    def among(self, sensors: np.ndarray) -> "SiteLayout":
        """The sensors at these positions, with no places."""
        return SiteLayout(self.sensors[sensors], self.places[:0], self._among(sensors))

    def only(self, places: slice) -> "SiteLayout":
        """The same sensors with some of the places."""
        count = len(self.sensors)
        if len(self.places[places]) == len(self.places):
            return self
        nodes = np.r_[:count, count + np.arange(*places.indices(len(self.places)))]
        return SiteLayout(self.sensors, self.places[places], self._among(nodes))

    def links(self) -> sparse.csr_array:
        """`[N + P, N]`: the weight that joins a node to a sensor, summed over both directions."""
        assert self.edges is not None
        return sparse.csr_array((self.edges + self.edges.T)[:, : len(self.sensors)])

    @cached_property
    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """`[P]`: the distance to each place's nearest sensor, and its position."""
        distance, index = self.sensors.nearest(self.places, 1)
        return distance[:, 0], index[:, 0]

    @cached_property
    def neighbourhoods(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Groups of places, with the sensors that they draw on.

        A place joins the cell of its nearest sensor, so no other place has a say in its estimate.
        """
        cells = self.sensors.cells
        if len(cells) == 1:
            return [(np.arange(len(self.places)), cells[0])]
        cell_of = np.empty(len(self.sensors), np.intp)
        cell_of[np.concatenate(cells)] = np.arange(len(cells)).repeat([len(x) for x in cells])
        home = cell_of[self.nearest[1]]
        used, counts = np.unique(home, return_counts=True)
        groups = np.split(home.argsort(), counts.cumsum())[:-1]
        return [(x, self.sensors.around(cells[i])) for x, i in zip(groups, used, strict=True)]


def as_slice(positions: np.ndarray) -> Index:
    """`positions` as a slice where they count up by one, which spares a copy or a scatter."""
    if len(positions) and (np.diff(positions) == 1).all():
        return slice(positions[0], positions[-1] + 1)
    return positions
