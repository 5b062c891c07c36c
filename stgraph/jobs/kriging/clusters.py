"""Sensors that stand so close together that one would give another's reading away."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import ConvexHull, QhullError

from stgraph import space
from stgraph.baselines.layout import SiteLayout, Sites
from stgraph.data.metrics import mae

_MOST_AT_A_SITE = 4
_TWIN_DISTANCE = 0.02  # of the distance to the next site
_TWIN_DIFFERENCE = 0.3  # of the difference from the next site's readings
_RADIUS = 0.4  # of a cluster, as a share of the usual distance from a place to a sensor
_STRAYS = 0.05  # of the sensors, the farthest out, which do not widen the area of the places
_FEWEST_CLUSTERS = 5
_HALVINGS = 4
_PLACES = 4000


def twins(values: np.ndarray, sensors: Sites) -> np.ndarray:
    """`[N]`: for each sensor, the first of those that share its site and its readings `[T, N]`."""
    first = np.arange(len(sensors))
    if len(sensors) < 3:
        return first
    distance, index = space.nearest_others(sensors.points, _MOST_AT_A_SITE, sensors.geographic)
    jumps = distance[:, :-1] < _TWIN_DISTANCE * distance[:, 1:]
    for sensor in np.flatnonzero(jumps.any(1)):
        count = np.flatnonzero(jumps[sensor])[-1] + 1
        *mates, outside = (mae(values[:, sensor], values[:, i]) for i in index[sensor, : count + 1])
        alike = index[sensor, :count][np.array(mates) <= _TWIN_DIFFERENCE * outside]
        first[sensor] = first[alike].min(initial=sensor)
    return first


def merge_twins(
    ids: np.ndarray, values: np.ndarray, first: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """The positions that stay, one for each site, and the means of `values` `[T, N]` there."""
    site = pd.factorize(np.array([first.get(name, name) for name in ids], object))[0]
    order = np.argsort(ids, kind="stable")
    members = sparse.csr_array((np.ones(len(ids)), (np.arange(len(ids)), site)))
    known = ~np.isnan(values)
    count = known @ members
    means = np.where(known, values, 0) @ members / np.where(count > 0, count, np.nan)
    return order[np.unique(site[order], return_index=True)[1]], means


def _place_distance(sensors: Sites) -> float:
    """The median distance to the nearest sensor, from anywhere among the sensors."""
    points = np.unique(sensors.embedded, axis=0)
    outward = np.linalg.norm(points - np.median(points, axis=0), axis=1).argsort()
    points = points[outward[: len(points) - round(_STRAYS * len(points))]]
    middle = points.mean(0)
    axes = np.linalg.eigh((points - middle).T @ (points - middle))[1][:, -2:]
    flat = (points - middle) @ axes
    places = np.random.default_rng(0).uniform(flat.min(0), flat.max(0), (_PLACES, 2))
    try:
        sides = ConvexHull(flat).equations
        places = places[(places @ sides[:, :2].T + sides[:, 2] <= 0).all(1)]
    except QhullError:
        pass  # the sensors stand in a line, and so do the places
    if sensors.geographic:
        places = places @ axes.T + middle
        # Back up from the plane to the globe.
        up = middle / max(np.linalg.norm(middle), 1e-9)
        height, room = places @ up, space.EARTH_RADIUS_KM**2 - np.square(places).sum(1)
        places += (np.sqrt(np.maximum(np.square(height) + room, 0)) - height)[:, None] * up
    else:
        places = places @ axes.T + middle
    return float(np.median(sensors.tree.query(places)[0]))


def _gather(sensors: Sites, radius: float) -> np.ndarray:
    """The most crowded sensor heads all within `radius`, and so on with the rest."""
    head = np.arange(len(sensors))
    crowding = sensors.tree.query(sensors.embedded, k=[2, min(len(sensors), 5)])[0]
    free = crowding[:, 0] <= radius
    for sensor in np.flatnonzero(free)[crowding[free, 1].argsort(kind="stable")]:
        if free[sensor]:
            near = np.array(sensors.tree.query_ball_point(sensors.embedded[sensor], radius))
            near = near[free[near]]
            head[near], free[near] = sensor, False
    return head


def clusters(values: np.ndarray, layout: SiteLayout) -> np.ndarray:
    """`[N]`: the sensor that heads each one's cluster.

    Places may lie anywhere among the sensors, and a cluster is much tighter than a place is far
    from a sensor. With edges, places lie on the graph as the sensors do, so only twins cluster.
    """
    sensors = layout.sensors
    if layout.edges is not None or len(sensors) <= _FEWEST_CLUSTERS:
        return twins(values, sensors)
    radius = _RADIUS * _place_distance(sensors)
    for halving in range(_HALVINGS + 1):
        head = _gather(sensors, radius / 2**halving)
        if len(np.unique(head)) >= _FEWEST_CLUSTERS:
            return head
    return twins(values, sensors)
