"""Checks each op against its rivals, times them, and stores the results in bench/results."""

import argparse
import importlib
import os
import time
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import torch

import stgraph
from bench.harness import Case, settings, timing
from bench.harness.measure import measure
from bench.harness.store import Store, add_out_option
from bench.harness.summary import format_cell, summarise


def available_ops() -> list[str]:
    """The files here that are named after a module of stgraph.ops."""
    ops = Path(stgraph.__file__).with_name("ops").glob("[a-z]*.py")
    return sorted(path.stem for path in ops if Path(__file__).with_name(path.name).exists())


def cases_of(op: str, options: argparse.Namespace) -> Iterable[Case]:
    module = importlib.import_module(f"bench.{op}")
    if options.setting:
        return module.few_cases(settings.DTYPES[options.setting], options.device)
    return module.cases(options.quick, options.device)


def run(op: str, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    seconds = 0 if options.quick else options.seconds
    store = Store("-".join(filter(None, ["op", op, options.setting])), options.device, options.out)
    for case in cases_of(op, options):
        compiled = [name for name in case.rivals if "compile" in name]
        if options.match not in case.name or (options.only_compile and not compiled):
            continue
        for name in compiled if options.no_compile else ():
            del case.rivals[name]
        try:
            for row in measure(case, options.device, seconds):
                store.add(row)
        except torch.OutOfMemoryError:
            print(f"{case.name}: too large for this GPU", flush=True)
    if not store.rows:
        if options.match:
            raise SystemExit(f"no case of {op} has {options.match!r} in its name")
        return
    summary = summarise(pd.DataFrame(store.rows))
    print(f"\n{op}\n{summary.map(format_cell).to_string(index=False)}", flush=True)
    partial = options.quick or options.match or options.no_compile or options.only_compile
    if not (partial or options.cpu_time):
        store.write()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="op", help=f"of {available_ops()} (default: all)")
    shapes = parser.add_mutually_exclusive_group()
    shapes.add_argument("--quick", action="store_true", help="check small shapes; store nothing")
    shapes.add_argument("--setting", choices=settings.DTYPES, help="a few shapes, for both sides")
    parser.add_argument("--match", default="", help="only cases named so; store nothing")
    parser.add_argument("--seconds", type=float, default=0.2, help="to time each variant for")
    parser.add_argument("--no-compile", action="store_true", help="leave out compiled rivals")
    parser.add_argument("--only-compile", action="store_true", help="only cases that have one")
    add_out_option(parser)
    parser.add_argument(
        "--cpu-time", action="store_true", help="on one thread, for a busy machine; store nothing"
    )
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=torch.device, default=default)
    options = parser.parse_args()
    if unknown := set(options.ops) - set(available_ops()):
        parser.error(f"unknown op {unknown.pop()!r}: choose from {available_ops()}")
    if options.setting == "avx2":
        settings.hold_to_avx2()
    if options.cpu_time:
        torch.set_num_threads(1)
        timing.clock = time.thread_time
    warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    timing.keep_freed_pages()
    for op in options.ops or available_ops():
        run(op, options)


if __name__ == "__main__":
    main()
