"""The flags that say what is read, and how."""

import re
from dataclasses import dataclass
from typing import Annotated as A
from typing import Any

import typer

from stgraph.cli.flags import given, panel, split
from stgraph.cli.options import Number, Switch, Text, Texts, data
from stgraph.errors import InputError

layout = panel("File layout (usual files need none of these)")

_READINGS = typer.Argument(
    metavar="READINGS", show_default=False, help="Files, folders or patterns; wide or long."
)


@dataclass
class Files:
    """What is read."""

    readings: A[list[str], _READINGS]
    sensors: A[Text, data("FILE", "Ids with lat,lon or x,y, and any attributes.")] = None
    edges: A[Text, data("FILE", "source, target and a weight or distance; or a matrix.")] = None
    inputs: A[Texts, data("FILE", "Prices, holidays or weather, by time. Repeatable.")] = None
    missing: A[Texts, data("VALUE", "Stands for no reading, such as 0 or -999. Repeatable.")] = None
    unit: A[Text, data("TEXT", "The readings' unit, for reports and rasters.")] = None

    def sources(self) -> list[str | None]:
        """Every path or pattern that is read, which no output may replace."""
        return [*self.readings, self.sensors, self.edges, *(self.inputs or ())]


@dataclass
class Layout:
    """How it is read."""

    time_column: A[Texts, layout("NAMES", "One, or date,clock; or 'row'.", callback=split)] = None
    id_column: A[Texts, layout("NAMES", "One or several; or 'file'.", callback=split)] = None
    value_column: A[Texts, layout("NAMES", "The channels, target first.", callback=split)] = None
    channel_column: A[Text, layout("NAME", "The column whose cells name the channel.")] = None
    where: A[Texts, layout("NAME=VALUE", "Keep only such rows. Repeatable.")] = None
    fill: A[Number, layout("VALUE", "What a gap stands for, such as 0 in sales.")] = None
    duplicates: A[Text, layout("HOW", "error (default), mean, sum, first or last.")] = None
    freq: A[Text, layout("STEP", "The step, such as 1h, in place of the inferred one.")] = None
    resample: A[Text, layout("STEP", "Bin the readings into this step.")] = None
    aggregate: A[Text, layout("HOW", "Per bin: mean (default), sum, min, max, first, last.")] = None
    timezone: A[Text, layout("ZONE", "The local zone, such as Europe/Paris.")] = None
    date_format: A[Text, layout("FORMAT", "Such as %d/%m/%Y; or 'excel' or 'steps'.")] = None
    start: A[Text, layout("TIME", "With --freq, the date of undated readings' first step.")] = None
    decimal: A[Text, layout("MARK", "'.' or ',', where numbers could be read either way.")] = None
    encoding: A[Text, layout("NAME", "Of text files (default utf-8).")] = None
    separator: A[Text, layout("MARK", "Between cells: one character, 'tab' or 'space'.")] = None
    skip_rows: A[int | None, layout("COUNT", "Lines before the header.")] = None
    column_names: A[Texts, layout("NAMES", "For a file with no header.", callback=split)] = None
    edge_weight: A[Text, layout("NAME", "The edges' column of weights.")] = None
    edge_distance: A[Text, layout("NAME", "The edges' column of distances.")] = None
    undirected: A[Switch, layout(None, "Each edge also runs backward.", "--undirected")] = None


def reader_options(files: Files, layout: Layout) -> dict[str, Any]:
    """The keywords of `stgraph.read`."""
    where: dict[str, list[str]] = {}
    for condition in layout.where or ():
        column, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--where takes NAME=VALUE, not {condition!r}")
        where.setdefault(column.strip(), []).append(value.strip())
    missing: list[str] = []
    for text in files.missing or ():
        if not re.fullmatch(r"-?\d+,\d+", text):
            missing += text.split(",")
        elif layout.decimal == ",":
            missing.append(text.replace(",", "."))
        else:
            raise InputError(
                f"--missing {text} could be one number or two: "
                "write it with a decimal point, or repeat the flag"
            )
    return {**given(files), **given(layout), "where": where, "missing": missing}
