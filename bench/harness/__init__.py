"""Timing ops against their rivals.

An op joins with a bench/<stem>.py that defines `cases(quick, device)`, and `few_cases(dtype,
device)` for the other settings.
"""

from bench.harness.case import Case, Variant

__all__ = ["Case", "Variant"]
