"""`stgraph check` and `stgraph info`."""

import platform
from typing import Annotated

import stgraph as sg
from stgraph.cli.messages import as_flags
from stgraph.cli.options import output
from stgraph.cli.reading import Files, Layout, reader_options


def _print_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts))
    for name, text in facts.items():
        print(f"{name:<{width}}  {text}")


def check(
    files: Files,
    *,
    per_sensor: Annotated[bool, output(None, "Add a row per sensor.", "--per-sensor")] = False,
    layout: Layout,
) -> None:
    """Show how the files are understood, and what is suspect, without training."""
    from stgraph.io import summarize

    summary = summarize(sg.read(**reader_options(files, layout)))
    _print_facts(summary.facts)
    if per_sensor:
        print(f"\n{summary.per_sensor.to_string(float_format='{:.4g}'.format)}")
    lines = [f"Note: {as_flags(note)}" for note in summary.notes]
    lines += [f"Warning: {as_flags(warning)}" for warning in summary.warnings]
    print("", *(lines or ["Nothing looks suspect."]), sep="\n")


def info() -> None:
    """Show versions, instruction set, threads, CUDA build and device."""
    from stgraph.native import build_info

    _print_facts({"stgraph": sg.__version__, "Python": platform.python_version(), **build_info()})
