"""The words and the unit of each number in a result, for files and figures."""

from stgraph.core.outputs import Outputs
from stgraph.data.sensor_data import SensorData
from stgraph.io.raster import Label

_NAMELESS = ("value", "estimate", "y")


def quantity(data: SensorData) -> Label:
    """What the readings measure. The text is empty where their file gives it no name."""
    return Label("" if data.channels[0] in _NAMELESS else data.channels[0], data.unit)


def labels(data: SensorData, asked: Outputs) -> dict[str, Label]:
    """By column of the result."""
    name, unit = quantity(data).text or "value", data.unit
    method = None if asked.per is None else asked.stat
    subject = f"{'total' if asked.stat == 'sum' else 'mean'} {name}" if asked.totals else name
    point = "median estimate of" if asked.point == "median" else "estimated"
    texts = {"estimate": f"{point} {subject}"}
    for column, p in asked.probabilities.items():
        bound = column in ("lower", "upper")
        kind = f"{column} {asked.level:g}% bound" if bound else f"{p:g} quantile"
        texts[column] = f"{kind} of {subject}"
    found = {column: Label(text, unit, method) for column, text in texts.items()}
    if asked.above is not None:
        limit = f"above {asked.above:g} {unit or ''}".strip()
        if asked.per is None:
            found["p_above"] = Label(f"chance of {subject} {limit}", "1")
        else:
            steps = {"D": "days", "h": "hours"}.get(str(data.freq).removeprefix("1"), "steps")
            found["n_above"] = Label(f"expected {steps} {limit}", "1", "sum")
    return found
