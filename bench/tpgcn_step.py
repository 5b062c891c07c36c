"""One training step of the paper's TPGCN against the plain model: forward, backward, clip, Adam."""

import argparse
import copy
import os
from collections.abc import Callable

import pandas as pd
import torch
from torch import Tensor, nn

from bench.harness import timing
from bench.harness.summary import RESULTS
from bench.plain_tpgcn import PlainTPGCN
from stgraph.models.tpgcn import TPGCN
from stgraph.training.precision import fast_bfloat16

SHAPES = {"cpu": ((64, 170), (2, 883)), "cuda": ((64, 170), (64, 883))}  # batch, nodes


def training_step(model: nn.Module, inputs: tuple, truth: Tensor, half: bool) -> Callable[[], None]:
    optimiser = torch.optim.Adam(model.train().parameters(), fused=True)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast(truth.device.type, torch.bfloat16, enabled=half):
            estimate = model(*inputs)
        (estimate - truth).abs().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()

    return step


def measure(batch: int, nodes: int, device: torch.device, seconds: float, compiled: bool) -> list:
    x, truth = torch.randn(2, batch, 12, nodes, 1, device=device)
    inputs = x, None, *(torch.randint(n, (batch, 12), device=device) for n in (288, 7))
    ours, plain = TPGCN(nodes, 12, 12, slots_per_day=288, days_per_week=7), PlainTPGCN(nodes)
    with torch.no_grad():
        for weight in ours.parameters():  # no gain of 1 or bias of 0 may hide a difference
            weight += 0.02 * torch.randn_like(weight)
        plain.copy_weights(ours)
        results = [model.to(device).eval()(*inputs) for model in (ours, plain)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)

    rows = []
    for half in (False, True)[: 1 + (device.type == "cuda" or fast_bfloat16(device))]:
        models = {"stgraph": ours, "plain": plain}
        if compiled:
            models["plain compiled"] = torch.compile(copy.deepcopy(plain), dynamic=False)
        calls = {name: training_step(model, inputs, truth, half) for name, model in models.items()}
        for call in calls.values():
            call()
        times = timing.quartiles(calls, device, seconds)
        rows += [
            {
                "case": f"batch {batch}, {nodes} nodes, {'bfloat16' if half else 'float32'}",
                "variant": name,
                "median_ms": 1e3 * median,
                "q25_ms": 1e3 * low,
                "q75_ms": 1e3 * high,
                "peak_mb": timing.peak_bytes(calls[name], device) / 1e6,
                "speedup": times["plain"][1] / median,
            }
            for name, (low, median, high) in times.items()
        ]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check a small shape; store nothing")
    parser.add_argument("--compile", action="store_true", help="time the compiled plain model too")
    options = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    torch.manual_seed(0)
    timing.keep_freed_pages()
    shapes, seconds = (((2, 9),), 0.0) if options.quick else (SHAPES[device.type], 1.2)
    rows = pd.DataFrame(
        row for shape in shapes for row in measure(*shape, device, seconds, options.compile)
    )
    print(rows.round(2).to_string(index=False))
    if not options.quick:
        path = RESULTS / f"step-tpgcn-{device.type}.csv"
        rows.assign(**timing.hardware(device)).to_csv(path, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
