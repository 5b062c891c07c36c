"""What the report says of the result and of the readings: flags, totals and faults."""

from typing import NamedTuple

from stgraph.faults import KINDS
from stgraph.plot.series import id_column
from stgraph.plot.space import shown_time
from stgraph.plot.style import heading, stamp
from stgraph.report.request import Request
from stgraph.report.tables import MOST_ROWS, Table, plain

FLAGS = {
    "estimated": "were missing and have been filled",
    "fallback": "had too little to learn or borrow from, and come from a simpler method",
    "stale": "start from readings that ended long before",
    "no-input": "lack an input, such as a price, and were estimated without it",
    "suspect": "stand in for, or would have leaned on, readings that were left out as faulty",
    "partial": "cover only a part of their period or district",
    "unsupported": "are out of the data's reach, and should not be relied on",
    "nodata": "are empty, as a covariate has no value there",
}
_TREATMENT = {
    "warn": "Only blatant faults were left out. The other readings were used, so check them.",
    "drop": "All of these readings were left out.",
    "keep": "All of these readings were used.",
}


class Flag(NamedTuple):
    word: str
    marked: int
    of: int
    meaning: str


def flags(request: Request, has_result: bool) -> list[Flag]:
    """How many of the result's values have each flag."""
    table, totals = request.given, request.asked.totals
    if table is None and has_result and (totals or request.model.job != "krige"):
        table = request.result
    if request.raster is not None:
        counts, total = request.raster.flags, request.raster.values
    elif table is not None:
        counts, total = table["flag"].value_counts().to_dict(), len(table)
    else:
        return []

    def meaning(word: str) -> str:
        inherited = totals and word not in ("partial", "nodata")
        return "include steps that " * inherited + FLAGS.get(word, "are flagged")

    return [Flag(word, n, total, meaning(word)) for word, n in counts.items() if word and n]


def totals(request: Request) -> Table | None:
    """The rows of a result per period or by group; of one period, if they are many."""
    if not request.asked.totals or (table := request.result) is None:
        return None
    caption, key = heading(request.labels["estimate"]), id_column(table)
    if len(table) > MOST_ROWS:
        shown = shown_time(table)
        if len(shown) > 1:
            table, caption = shown, f"{caption}: the rows of {stamp(shown['time'].iloc[0])}"
    names = {name: label.text for name, label in request.labels.items() if name.endswith("_above")}
    if request.asked.level is not None:
        names |= {end: f"{end} ({request.asked.level:g}%)" for end in ("lower", "upper")}
    table = table.sort_values(key, kind="stable")[[key, *table.columns.drop(key)]]
    table = table.assign(**{x: table[x].map("{:.2f}".format) for x in names if "above" in x})
    if (table["flag"] == "").all():
        table = table.drop(columns="flag")
    return plain(table.rename(columns=names), caption, 4)


def faults(request: Request) -> Table | None:
    """The suspect sensors' spans, longest first."""
    found = request.faults
    if found.empty:
        return None
    order = (found["start"] - found["end"]).to_numpy().argsort(kind="stable")[:MOST_ROWS]
    shown = found.iloc[order].assign(kind=lambda rows: rows["kind"].map(KINDS))
    count = found["sensor"].nunique()
    caption = f"{count:,} sensor{'s look' if count > 1 else ' looks'} faulty"
    if len(found) > MOST_ROWS:
        caption += f", in {len(found):,} spans, of which these are the longest"
    shown = shown[["sensor", "kind", "start", "end"]].rename(columns={"kind": "seems to be"})
    return plain(shown, f"{caption}. {_TREATMENT[request.model.faults]}")
