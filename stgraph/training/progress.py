"""Showing how far training is: a bar where one can be drawn, and else a line now and then."""

import contextlib
import datetime
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich import progress as bars
from rich.console import Console

from stgraph.training.console import SafeStream, say

SECONDS_TO_FIRST_LINE = 10.0
SECONDS_BETWEEN_LINES = 30.0

# Takes the share of training that is done, and a note to show after it.
Report = Callable[[float, str], None]


@contextlib.contextmanager
def showing_progress(stage: str, start: float, *, visible: bool) -> Iterator[Report]:
    """Yields the function to call after each step. `start` is the share that is done already."""
    if not visible:
        yield lambda done, note: None
        return
    stream: Any = SafeStream(sys.stderr)
    console = Console(file=stream)
    widgets = console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None
    if not (console.is_interactive or widgets):
        yield _lines(stage, start)
        return
    with bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left{task.fields[note]}"),
        console=console,
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(stage, total=1.0, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)


def _lines(stage: str, start: float) -> Report:
    began = time.monotonic()
    due = began + SECONDS_TO_FIRST_LINE

    def report(done: float, note: str) -> None:
        nonlocal due
        now = time.monotonic()
        if now >= due and start < done < 1:
            left = datetime.timedelta(seconds=round((now - began) * (1 - done) / (done - start)))
            say(f"{stage} {done:.0%}, {left} left{note}")
            due = now + SECONDS_BETWEEN_LINES

    return report
