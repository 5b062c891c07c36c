"""Redraws the manual's plots and tables from bench/results: `python -m bench.report`."""

import re

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.harness.measure import PASSES
from bench.harness.summary import RESULTS, format_cell, summarise
from bench.tables import TABLES

DOCS = RESULTS.parents[1] / "docs"
_BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(table: pd.DataFrame) -> str:
    lines = [
        list(map(str, table.columns)),
        ["---"] * table.shape[1],
        *table.map(format_cell).values.tolist(),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(summary: pd.DataFrame, title: str) -> Figure:
    names = list(summary["case"].unique())
    figure = Figure(figsize=(8, 1.3 + 0.3 * len(names)), layout="constrained")
    axes = figure.subplots()
    for offset, name, colour in zip((-0.2, 0.2), PASSES, ("#1f6fb2", "#e8963a"), strict=True):
        gain = summary[summary["pass"] == name].set_index("case")["speed-up"].reindex(names)
        if gain.notna().any():
            rows = np.arange(len(names)) + offset
            bars = axes.barh(rows, gain - 1, 0.4, left=1, color=colour, label=name)
            labels = ["" if np.isnan(value) else f"{value:.1f}×" for value in gain]
            axes.bar_label(bars, labels, padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel="speed-up over the best rival")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def refreshed(page: str) -> str:
    """`page` with a new table between each `<!-- table: NAME -->` and `<!-- end -->`."""
    return _BLOCK.sub(lambda old: f"{old[1]}\n{markdown(TABLES[old[2]]())}\n\n{old[3]}", page)


def main() -> None:
    for path in sorted(RESULTS.glob("op-*.csv")):
        rows = pd.read_csv(path)
        (op, *variation), first = path.stem.split("-")[1:-1], rows.iloc[0]
        if variation:  # AVX2 and bfloat16 have a row in the summary, and no plot
            continue
        setting = f"{first['hardware']}, {first['threads']} threads, torch {first['torch']}"
        figure = plot(summarise(rows), f"{op}: {setting}")
        figure.savefig(DOCS / "images" / f"{path.stem}.png", dpi=110)
    for page in (DOCS / "accuracy.md", DOCS / "faults.md", DOCS / "performance.md"):
        page.write_text(refreshed(page.read_text()))


if __name__ == "__main__":
    main()
