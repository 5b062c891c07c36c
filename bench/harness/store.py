"""Storing rows of results, so that a run which is cut short loses none."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import stgraph
from bench.harness import timing
from bench.harness.summary import RESULTS


def add_out_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="write each row at once, to this folder instead")


class Store:
    """The file `NAME-DEVICE.csv`: in `out` after each row, or else in bench/results at the end."""

    def __init__(self, name: str, device: torch.device, out: Path | None) -> None:
        self._path, self._out = (out or RESULTS) / f"{name}-{device.type}.csv", out
        self._setting = timing.hardware(device) | {"stgraph": stgraph.__version__}
        self.rows: list[dict[str, Any]] = []

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        if self._out:
            self.write()

    def write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        table = pd.DataFrame(self.rows).assign(**self._setting)
        table.to_csv(self._path, index=False, float_format="%.4g")
