"""Running a test on the stand-in device, which takes over torch and so needs its own process.

The stand-in shows that code obeys CUDA's rules, and counts its launches and waits. CPU kernels do
the arithmetic, so it is no GPU run: it says nothing of streams, cuDNN, cuSOLVER, NCCL or speed.
"""

import ctypes
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("guard.cpp")
FOLDER = Path(__file__).parents[2] / "build" / "standin"


def _build_guard():
    home = Path(importlib.util.find_spec("torch").origin).parent
    identity = f"{home} {importlib.metadata.version('torch')} {SOURCE.read_text()}"
    library = FOLDER / f"guard-{hashlib.sha256(identity.encode()).hexdigest()[:12]}.so"
    if not library.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")  # several workers may come at once
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib"]
        links = ["-lc10", "-ltorch_cpu", f"-Wl,-rpath,{home}/lib"]
        subprocess.run(["c++", SOURCE, *flags, *links, "-o", partial], check=True)
        partial.replace(library)
    return library


def install():
    """Call this before anything imports torch, which looks for its CUDA hooks only once."""
    ctypes.CDLL(str(_build_guard()))
    importlib.import_module("tests.standin.runtime").take_over()


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), install)


def _run(module, name, arguments):
    importlib.import_module("tests.standin.runtime").reset()
    getattr(importlib.import_module(module), name).__wrapped__(**arguments)


def on_stand_in(test):
    """Decorates a test whose arguments can be pickled. Its asserts must explain themselves."""

    @functools.wraps(test)
    def forward(**arguments):
        import torch

        if sys.platform != "linux" or torch.backends.cuda.is_built():
            pytest.skip("the stand-in needs Linux and a CPU build of torch")
        _worker().submit(_run, test.__module__, test.__name__, arguments).result()

    return forward


if __name__ == "__main__":  # python -m tests.standin.process forecast readings.csv ...
    install()
    sys.exit(importlib.import_module("stgraph.cli").main(sys.argv[1:]))
