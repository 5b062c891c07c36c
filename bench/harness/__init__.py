"""Timing ops against their rivals. An op joins with a bench/<stem>.py that defines `cases`."""

from bench.harness.case import Case, Variant

__all__ = ["Case", "Variant"]
