"""Optional libraries, imported when a format needs them."""

from importlib import import_module
from typing import Any

from stgraph.errors import InputError


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra of stgraph installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}, from the extra '{extra}': pip install 'stgraph[{extra}]'"
        ) from None
