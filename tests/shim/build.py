"""Builds and loads the host emulation of the CUDA kernels."""

import fcntl
import functools
import importlib.machinery
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "shim"


def _build():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "CCACHE_BASEDIR": str(ROOT)}
    environment.pop("LD_PRELOAD", None)
    configure = [
        *("cmake", "-S", ROOT, "-B", FOLDER, "-G", "Ninja", "-DSTGRAPH_SHIM=ON"),
        "-DSTGRAPH_SANITIZE=OFF",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache') or ''}",
    ]
    for command in (configure, ["cmake", "--build", FOLDER, "--parallel", "2"]):
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the CUDA shim did not build:\n{done.stdout[-6000:]}{done.stderr}")


@functools.cache
def load_shim():
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:  # several pytest workers may come at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        _build()
    spec = importlib.machinery.PathFinder.find_spec("_stgraph_shim", [str(FOLDER)])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
