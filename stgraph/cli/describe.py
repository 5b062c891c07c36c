"""`stgraph check` and `stgraph info`."""

import platform
from typing import TYPE_CHECKING, Annotated

import stgraph as sg
from stgraph.cli.options import output
from stgraph.cli.reading import Files, Layout, reader_options

if TYPE_CHECKING:
    import pandas as pd

_MOST_SPANS = 40


def _print_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts))
    for name, text in facts.items():
        print(f"{name:<{width}}  {text}")


def _fault_lines(faults: "pd.DataFrame", most: int) -> list[str]:
    """The table of the `most` longest spans, under a heading."""
    count = faults["sensor"].nunique()
    longest = (faults["start"] - faults["end"]).sort_values(kind="stable").index[:most]
    lines = [f"Warning: {count:,} {'sensors look' if count > 1 else 'sensor looks'} faulty:"]
    lines += faults.loc[longest.sort_values()].to_string(index=False).splitlines()
    if len(faults) > most:
        lines.append(f"... and {len(faults) - most:,} shorter spans, which --per-sensor shows")
    return lines


def check(
    files: Files,
    *,
    per_sensor: Annotated[
        bool, output(None, "Add a row per sensor, and every fault.", "--per-sensor")
    ] = False,
    layout: Layout,
) -> None:
    """Show how the files are understood, and what is suspect, without training."""
    from stgraph.faults import find_faults, screen
    from stgraph.io import summarize

    data = sg.read(**reader_options(files, layout))
    summary, faults = summarize(data), find_faults(data)
    _print_facts(summary.facts)
    if per_sensor:
        print(f"\n{summary.per_sensor.to_string(float_format='{:.4g}'.format)}")
    lines = [f"Note: {note}" for note in summary.notes]
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    lines += [f"Warning: {note}" for note in screen(data).notes]
    if len(faults):
        lines += _fault_lines(faults, len(faults) if per_sensor else _MOST_SPANS)
    print("", *(lines or ["Nothing looks suspect."]), sep="\n")


def info() -> None:
    """Show versions, instruction set, threads, CUDA build and device."""
    from stgraph.native import build_info

    _print_facts({"stgraph": sg.__version__, "Python": platform.python_version(), **build_info()})
