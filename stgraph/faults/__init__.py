"""Readings and sensors that are wrong. See docs/faults.md."""

from stgraph.faults.screening import Screen, screen
from stgraph.faults.search import find_faults
from stgraph.faults.table import KINDS, describe, mask_of

__all__ = ["KINDS", "Screen", "describe", "find_faults", "mask_of", "screen"]
