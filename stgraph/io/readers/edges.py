"""Edge lists and adjacency matrices, with weights or distances."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stgraph.errors import InputError, option
from stgraph.io.readers import names
from stgraph.io.readers.cells import identifiers, number_share, numbers
from stgraph.io.readers.options import Options, listing, quoted
from stgraph.io.readers.sources import Source, load
from stgraph.io.readers.table import Role, Table, as_text

_ROLE = Role("edges", names.keys(names.SOURCE, names.TARGET), square=True)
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
                f"which with {option('edge_weight', name)} or {option('edge_distance', name)}",
                "edge_weight",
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


def _as_list(table: Table, orders: Sequence[Sequence[str]], options: Options) -> Table | None:
    """A square table as a list of edges from its rows to its columns, or None if it is not one."""
    count = len(table.frame)
    labels = table.columns[-count:]
    if len(table.columns) - count not in (0, 1) or count < 2:
        return None
    rows = labels
    if len(table.columns) > count:
        rows = list(as_text(table.frame.iloc[:, 0]))
        if set(rows) != set(labels):
            return None
    cells = numbers(table, labels, options.decimal)
    numbered = rows == labels == [str(number) for number in range(count)]
    if numbered and orders and set(rows) != set(orders[0]):
        fitting = {tuple(ids) for ids in orders if len(ids) == count}
        if len(fitting) != 1:
            problem = f"{count:,} rows for {len(orders[0]):,} sensors"
            problem = "the readings and the sensors differ in order" if fitting else problem
            raise InputError(f"{table.name}: {problem}; give the matrix a header of ids")
        rows = labels = list(fitting.pop())
        options.notes.append(f"{table.name}: the matrix is taken in the order {listing(rows, 3)}")
    full = np.count_nonzero(cells) == count * (count - 1) and not cells.diagonal().any()
    if full and cells.max() > 1 and not (options.edge_weight or options.edge_distance):
        raise InputError(
            f"{table.name}: the matrix could hold weights or distances; say which with "
            f"{option('edge_weight', 'matrix')} or {option('edge_distance', 'matrix')}",
            "edge_distance",
        )
    row, column = np.nonzero(np.nan_to_num(cells))
    if not len(row):
        raise InputError(f"{table.name}: the matrix has no edges")
    ends = {"source": np.array(rows, object)[row], "target": np.array(labels, object)[column]}
    name = options.edge_weight or options.edge_distance or "weight"
    frame = pd.DataFrame({**ends, name: cells[row, column]}, table.frame.index[row])
    return replace(table, frame=frame, unnamed={})


def load_edges(
    source: Source, options: Options, orders: Sequence[Sequence[str]] = ()
) -> pd.DataFrame:
    """`orders` are the lists of ids that a matrix without ids of its own may follow."""
    table = load(source.toarray() if hasattr(source, "toarray") else source, _ROLE, options)
    if not (table.find(names.SOURCE) and table.find(names.TARGET)):
        table = _as_list(table, orders, options) or table
    start, end = table.find(names.SOURCE), table.find(names.TARGET)
    if start is None or end is None:
        raise table.lacks("columns source,target or from,to", "give those, or a square matrix")
    edges = pd.DataFrame({"weight": _weights(table, [start, end], options)})
    for name, column in (("target", end), ("source", start)):
        codes, labels = identifiers(table, [column])
        edges.insert(0, name, pd.Index(labels)[codes])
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
