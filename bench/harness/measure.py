"""Turning a case into rows of results."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from bench.harness import timing
from bench.harness.case import Case, Variant

OURS = "stgraph"
PASSES = ("forward", "forward+backward")


def _call(variant: Variant, backward: bool) -> timing.Call:
    if not backward:
        return variant.forward
    return functools.partial(variant.with_backward, torch.randn_like(variant.forward()))


def measure(case: Case, device: torch.device, seconds: float) -> Iterator[dict[str, Any]]:
    """One row per pass and variant, after checking the results, which also warms them up."""
    case.verify()
    bandwidth, flop_rate = timing.machine_rates(device)
    for backward, name in enumerate(PASSES[: 1 + case.has_backward]):
        variants = {OURS: case.ours} | case.rivals
        calls = {k: _call(v, bool(backward)) for k, v in variants.items() if v.backward >= backward}
        peaks = {k: timing.peak_bytes(call, device) for k, call in calls.items()}
        graphs = {
            k: timing.replayed(call, device)
            for k, call in calls.items()
            if device.type == "cuda" and variants[k].capturable
        }
        floor = max(case.bytes_moved[backward] / bandwidth, case.flops[backward] / flop_rate)
        timed = calls | graphs
        for variant, (low, median, high) in timing.quartiles(timed, device, seconds).items():
            yield {
                "case": case.name,
                "pass": name,
                "variant": variant,
                "median_ms": 1e3 * median,
                "q25_ms": 1e3 * low,
                "q75_ms": 1e3 * high,
                "floor_ms": 1e3 * floor or None,
                "peak_mb": peaks[variant] / 1e6,
                **({"replayed": timed[variant] is not calls[variant]} if graphs else {}),
            }
