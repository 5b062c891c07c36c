"""Loading the compiled modules: a missing one leaves the twins, and a stale one is an error."""

import functools
import hashlib
import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

SOURCES = Path(__file__).parents[2] / "csrc"
REBUILD = "run `pip install .` in stgraph's source folder"
CUDA_BUILT = importlib.util.find_spec("_stgraph_cuda") is not None


class StaleModule(ImportError):
    """A compiled module does not match the sources beside it."""


def source_stamp() -> str:
    """The digest of csrc/ that CMakeLists.txt compiles into each module."""
    files = (path for path in SOURCES.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu"))
    digests = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
    return hashlib.sha256("".join(digests).encode()).hexdigest()


@functools.cache
def load_module(device_type: str) -> ModuleType:
    """The compiled module for "cpu" or "cuda"."""
    name = f"_stgraph_{device_type}"
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        message = f"stgraph's compiled module {name} did not load ({error}): {REBUILD}"
        raise ImportError(message) from error
    # An installed package has no sources beside it, and came in one wheel with its modules.
    if (SOURCES / "common" / "registry.cpp").exists() and module.stamp != source_stamp():
        raise StaleModule(f"{module.__file__} was built from other sources than these: {REBUILD}")
    return module


def why_missing(device_type: str) -> str | None:
    """Why there are no kernels for this kind of device, and how to get them; None if there are."""
    if device_type not in ("cpu", "cuda"):
        return f"stgraph has no {device_type} kernels"
    if importlib.util.find_spec("_stgraph_cpu") is None:
        return f"stgraph was installed without its kernels (with GCC or Clang, {REBUILD})"
    if device_type == "cuda" and not CUDA_BUILT:
        return (
            "stgraph was installed without its CUDA kernels "
            f"(with nvcc 11.8 or later on the PATH and STGRAPH_CUDA=ON, {REBUILD})"
        )
    try:
        load_module(device_type)
    except StaleModule:
        raise
    except ImportError as error:
        return str(error)
    return None
