"""Edge lists, with weights or distances."""

import numpy as np
import pandas as pd

from stgraph.errors import InputError
from stgraph.io.readers import names
from stgraph.io.readers.cells import identifiers, number_share, numbers
from stgraph.io.readers.options import Options, option, quoted
from stgraph.io.readers.sources import Source, load
from stgraph.io.readers.table import Role, Table

_ROLE = Role("edges", names.keys(names.SOURCE, names.TARGET))
_LEAST_WEIGHT = 1e-6  # the longest edge stays an edge in float32


def _measure(table: Table, ends: list[str], options: Options) -> tuple[str | None, bool]:
    """The column that measures the edges, and whether it is a distance."""
    if given := options.edge_weight or options.edge_distance:
        return table.column(given), bool(options.edge_distance)
    if weight := table.find(names.WEIGHT):
        return weight, False
    if distance := table.find(names.DISTANCE):
        return distance, True
    for name in table.columns:
        other = name and name not in ends and not names.is_id_like(name)
        if other and number_share(table.frame[name]) > 0.5:
            raise InputError(
                f"{table.name}: column {quoted(name)} could be a weight or a distance; say "
                f"which with {option('edge_weight', name)} or {option('edge_distance', name)}"
            )
    return None, False


def _weights(table: Table, ends: list[str], options: Options) -> np.ndarray:
    column, is_distance = _measure(table, ends, options)
    if column is None:
        return np.ones(len(table.frame))
    values = numbers(table, [column], options.decimal)[:, 0]
    if not (values >= 0).all():
        raise table.fault(column, ~(values >= 0), "where a number, zero or more, is needed")
    if not is_distance:
        return values
    scale = float(np.sqrt(np.mean(values**2))) or 1.0
    options.notes.append(
        f"{table.name}: {quoted(column)} is a distance d; the weight is exp(-(d / {scale:.4g})^2)"
    )
    return np.maximum(np.exp(-((values / scale) ** 2)), _LEAST_WEIGHT)


def load_edges(source: Source, options: Options) -> pd.DataFrame:
    table = load(source, _ROLE, options)
    start, end = table.find(names.SOURCE), table.find(names.TARGET)
    if start is None or end is None:
        raise table.lacks("columns source,target or from,to", "edges are a list, one on each row")
    edges = pd.DataFrame({"weight": _weights(table, [start, end], options)})
    for name, column in (("target", end), ("source", start)):
        codes, ids = identifiers(table, [column])
        edges.insert(0, name, pd.Index(ids)[codes])
    repeats = int(edges.duplicated(["source", "target"]).sum())
    if repeats:
        options.notes.append(
            f"{table.name}: {repeats:,} repeated edges count once, at their strongest"
        )
    if options.undirected:
        edges = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})])
    if repeats or options.undirected:
        edges = edges.groupby(["source", "target"], sort=False, as_index=False).max()
    return edges[edges["weight"] > 0].reset_index(drop=True)
