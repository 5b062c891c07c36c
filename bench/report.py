"""Draws a plot and a Markdown table from each stored result of `python -m bench`."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.harness.measure import PASSES
from bench.harness.summary import RESULTS, format_cell, summarise


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.map(format_cell).values.tolist()]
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    default = RESULTS.parents[1] / "docs" / "images"
    parser.add_argument("--plots", type=Path, default=default, help="the folder for the plots")
    folder = parser.parse_args().plots
    folder.mkdir(parents=True, exist_ok=True)
    for path in sorted(RESULTS.glob("op-*.csv")):
        rows = pd.read_csv(path)
        op, first, summary = path.stem.split("-")[1], rows.iloc[0], summarise(rows)
        setting = f"{first['hardware']}, {first['threads']} threads, torch {first['torch']}"
        plot(summary, f"{op}: {setting}").savefig(folder / f"{path.stem}.png", dpi=110)
        print(f"### {op}\n\n{setting}.\n\n{markdown(summary)}\n")


if __name__ == "__main__":
    main()
