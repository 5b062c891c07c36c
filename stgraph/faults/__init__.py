"""Readings and sensors that are wrong. See docs/faults.md."""

from stgraph.faults.screening import Screen, screen

__all__ = ["Screen", "screen"]
