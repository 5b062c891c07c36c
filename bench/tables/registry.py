"""Tables by name, and the stored results that they read."""

from collections.abc import Callable

import pandas as pd

from bench.harness.summary import RESULTS

TABLES: dict[str, Callable[[], pd.DataFrame]] = {}


def table(make: Callable[[], pd.DataFrame]) -> Callable[[], pd.DataFrame]:
    TABLES[make.__name__.replace("_", "-")] = make
    return make


def stored(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")
