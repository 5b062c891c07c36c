"""One training step of each paper network, as `fit` runs it, against the plain model.

A step is forward, backward, clipping and Adam. Both sides get the same weights and precision;
on a GPU, float32 is timed with TF32 allowed.
"""

import argparse
import copy
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bench.harness import timing
from bench.harness.store import Store, add_out_option
from bench.plain.kits import PlainKITS
from bench.plain.retime import plain_copy
from bench.plain.tpgcn import PlainTPGCN
from stgraph.graph import Graph
from stgraph.jobs.kriging.methods.paper_batches import PaperBatches, PaperSettings, pad_nodes
from stgraph.models import KITS, TPGCN, ReTime
from stgraph.nn import Episode
from stgraph.training.batch import Pieces, to_device
from stgraph.training.learner import Learner
from stgraph.training.precision import fast_bfloat16
from stgraph.training.run import Run
from stgraph.training.schedule import Schedule


class Side(NamedTuple):
    model: nn.Module
    loss: Callable[[Any, Any], Tensor]
    batch: Any

    def value(self) -> Tensor:
        pieces = self.batch if isinstance(self.batch, Pieces) else [self.batch]
        with torch.no_grad():
            return sum(self.loss(self.model.eval(), piece) for piece in pieces)


def kits(batch: int, nodes: int, device: torch.device) -> Iterator[Side]:
    graph = Graph.from_coordinates(torch.rand(nodes, 2), geographic=False, k=8)
    series = torch.randn(200, nodes, 1, device=device)
    batches = PaperBatches(series, graph, PaperSettings(batch_size=batch))
    pieces = batches.draw(0, np.random.default_rng(0))
    first, ours = pieces[0], KITS().to(device)
    real = first.graph.num_nodes if first.real is None else int(first.real.sum())
    yield Side(ours, batches.loss, to_device(pieces, device))
    x = pad_nodes(series[torch.cat([piece.rows for piece in pieces])], first.graph)[:, :, :real]
    dense = x.nan_to_num(), ~x.isnan(), first.graph.to_dense()[:real, :real].to(device)
    plain = PlainKITS(ours, nodes).to(device)
    yield Side(plain, lambda model, b: model(*b), dense)


def tpgcn(batch: int, nodes: int, device: torch.device) -> Iterator[Side]:
    x, truth = torch.randn(2, batch, 12, nodes, 1, device=device)
    inputs = x, None, *(torch.randint(n, (batch, 12), device=device) for n in (288, 7))
    ours = TPGCN(nodes, 12, 12, slots_per_day=288, days_per_week=7)
    with torch.no_grad():
        for weight in ours.parameters():  # no gain of 1 or bias of 0 may hide a difference
            weight += 0.02 * torch.randn_like(weight)

    def loss(model: nn.Module, batch: tuple) -> Tensor:
        return (model(*batch) - truth).abs().mean()

    yield Side(ours.to(device), loss, inputs)
    plain = PlainTPGCN(nodes).to(device)
    with torch.no_grad():
        plain.copy_weights(ours)
        results = [model.eval()(*inputs) for model in (ours, plain)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)
    yield Side(plain, loss, inputs)


def retime(batch: int, steps: int, device: torch.device) -> Iterator[Side]:
    truth = torch.randn(batch, 1, steps, device=device)
    episode = Episode(
        truth.where(torch.rand_like(truth) < 0.2, torch.nan),
        torch.randn(batch, 1, 1, 10, steps, device=device),
        torch.rand(batch, 10, device=device) + 0.1,
    )
    ours = ReTime.paper().to(device)
    plain = plain_copy(ours).to(device)
    torch.testing.assert_close(ours(episode), plain(episode), atol=1e-4, rtol=0)

    def loss(model: nn.Module, batch: Episode) -> Tensor:
        return (model(batch) - truth).square().mean()

    yield Side(ours, loss, episode)
    yield Side(plain, loss, episode)


# What builds ours and then the plain model, what its size counts, and (batch, size) on the CPU and
# on a GPU.
MODELS = {
    "kits": (kits, "sensors", [(32, 207), (32, 36)], [(32, 207), (32, 883)]),
    "tpgcn": (tpgcn, "nodes", [(64, 170), (2, 883)], [(64, 170), (64, 883)]),
    "retime": (retime, "steps", [(32, 24), (32, 96)], [(32, 24), (207, 24)]),
}
SCALE = {"kits": [(32, 11_160)], "tpgcn": [(16, 8_600)]}  # far beyond the plain models


def allow_tf32(allowed: bool) -> None:
    for backend in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
        backend.fp32_precision = "tf32" if allowed else "ieee"


def _step(side: Side, run: Run, *, replay: bool) -> timing.Call:
    schedule = Schedule(steps=1, learning_rate=1e-5, replay=replay)
    learner = Learner(side.model.train(), side.loss, schedule, run)
    step = functools.partial(learner.step, side.batch, 0, 0.0)
    for _ in range(5 if run.device.type == "cuda" else 1):
        step()
    return step


def measure(
    ours: Side, plain: Side | None, run: Run, seconds: float, compiled: bool
) -> Iterator[dict[str, Any]]:
    # A replay allocates nothing: its memory is that of the step which it captured.
    peaks = {"stgraph": timing.peak_bytes(_step(ours, run, replay=False), run.device)}
    calls = {"stgraph": _step(ours, run, replay=True)}
    rivals = {} if plain is None else {"plain": plain}
    if plain is not None and compiled:
        model = torch.compile(copy.deepcopy(plain.model), dynamic=False)
        rivals["compiled"] = plain._replace(model=model)
    for name, rival in rivals.items():
        try:
            step = _step(rival, run, replay=False)
            calls[name], peaks[name] = step, timing.peak_bytes(step, run.device)
        except torch.OutOfMemoryError:
            print(f"{name}: too large for this GPU", flush=True)
    for name, (low, median, high) in timing.quartiles(calls, run.device, seconds).items():
        yield {
            "variant": name,
            "median_ms": 1e3 * median,
            "q25_ms": 1e3 * low,
            "q75_ms": 1e3 * high,
            "peak_mb": peaks[name] / 1e6,
        }


def run_model(name: str, options: argparse.Namespace) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precisions = ("float32", "bfloat16")[: 1 + fast_bfloat16(device)]
    build, unit, on_cpu, on_gpu = MODELS[name]
    shapes = SCALE.get(name, []) if options.scale else on_cpu if device.type == "cpu" else on_gpu
    store = Store(f"{'scale' if options.scale else 'step'}-{name}", device, options.out)
    for batch, size in [(2, 12)] if options.quick else shapes:
        torch.manual_seed(0)
        allow_tf32(False)
        sides = build(batch, size, device)
        ours, plain = next(sides), None if options.scale else next(sides)
        if plain is not None:
            torch.testing.assert_close(ours.value(), plain.value(), rtol=1e-3, atol=0)
        allow_tf32(True)
        for precision in precisions:
            run = Run(device=device, precision=precision)
            compiled = options.compile and not store.rows
            case = {"case": f"batch {batch}, {size} {unit}", "precision": precision}
            for row in measure(ours, plain, run, 0 if options.quick else 1.2, compiled):
                store.add(case | row)
    print(f"\n{name}\n{pd.DataFrame(store.rows).round(1).to_string(index=False)}", flush=True)
    if store.rows and not options.quick:
        store.write()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.steps", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--quick", action="store_true", help="check a small shape; store nothing")
    parser.add_argument("--compile", action="store_true", help="compile the first plain model too")
    parser.add_argument("--scale", action="store_true", help="ours alone, on a very large network")
    add_out_option(parser)
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    timing.keep_freed_pages()
    for name in options.model:
        run_model(name, options)


if __name__ == "__main__":
    main()
