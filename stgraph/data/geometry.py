"""Coordinates of sensors and places."""

import numpy as np
import pandas as pd

from stgraph.errors import InputError


def coordinate_columns(table: pd.DataFrame | None) -> tuple[str, ...]:
    """`("lat", "lon")`, `("x", "y")`, or `()` where the table has neither."""
    for pair in (("lat", "lon"), ("x", "y")):
        if table is not None and set(pair) <= set(table.columns):
            return pair
    return ()


def coordinates(table: pd.DataFrame | None) -> tuple[np.ndarray, bool]:
    """Float64 `[N, 2]` in the table's order, and whether they are `lat, lon` and not `x, y`."""
    columns = coordinate_columns(table)
    if table is None or not columns:
        raise InputError("coordinates are needed: give sensors with the columns lat,lon or x,y")
    points = np.array(table[list(columns)], dtype=np.float64, order="C")
    unplaced = ~np.isfinite(points).all(axis=1)
    if unplaced.any():
        raise InputError(f"{table.index[unplaced.argmax()]!r} has no {' and '.join(columns)}")
    return points, columns == ("lat", "lon")


def outlying(points: np.ndarray, geographic: bool) -> np.ndarray:
    """Which points lie many times farther from the middle than three quarters of them do."""
    from stgraph.space import embed  # loads scipy, which data without coordinates never need

    if len(points) < (3 if geographic else 5):
        return np.zeros(len(points), bool)
    embedded = embed(points, geographic)
    reach = np.linalg.norm(embedded - np.median(embedded, axis=0), axis=1)
    usual = np.quantile(reach, 0.75, method="lower")
    if geographic:
        return reach > max(10 * usual, 200.0)  # km; a nearer sensor is just out of town
    return (reach > 100 * usual) & (usual > 0)
