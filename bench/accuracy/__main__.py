"""The defaults on every accuracy test, for several seeds; then the manual's tables.

python -m bench.accuracy [--seed N ...] [--rivals]. The rivals' rows are stored, and run again only
with `--rivals`, which needs `pip install chronos-forecasting`.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator

from bench.accuracy.forecasting import DEFAULT_RUNS, SEEDED_RUNS

RIVALS = ("lightgbm_rival", "lightgbm_gaps", "chronos")


def commands(seeds: list[str], rivals: bool) -> Iterator[list[str]]:
    """Modules of this package, with their arguments."""
    for seed in seeds:
        yield ["forecasting", *(SEEDED_RUNS if int(seed) else DEFAULT_RUNS), "--seed", seed]
    yield ["kriging", "--seed", *seeds]
    yield ["imputation", "--row", "default", "all-rows", "--seed", *seeds]
    yield ["launches", "--seed", *seeds]
    yield ["coldstart", "--row", "default", "classical"]
    yield from ([name] for name in RIVALS if rivals)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--seed", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rivals", action="store_true")
    options = parser.parse_args()
    for name, *arguments in commands(list(map(str, options.seed)), options.rivals):
        subprocess.run([sys.executable, "-m", f"bench.accuracy.{name}", *arguments], check=True)
    subprocess.run([sys.executable, "-m", "bench.report"], check=True)


if __name__ == "__main__":
    main()
