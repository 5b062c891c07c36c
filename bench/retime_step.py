"""One training step of the ReTime paper network, against the same network written plainly.

python -m bench.retime_step [--quick]
"""

import argparse
import math
from collections.abc import Callable

import pandas as pd
import torch
from torch import Tensor, nn

from bench.harness import timing
from bench.harness.summary import RESULTS
from stgraph.models.retime import ReTime
from stgraph.nn.episode import Episode

SHAPES = ((32, 10, 24), (32, 10, 96), (207, 10, 24))  # targets, references, steps
WIDTH, HEADS = 32, 4


class PlainBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.content = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.temporal = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        batch, series, steps, width = x.shape
        x = x.transpose(1, 2).reshape(-1, series, width)
        x = self.norms[0](x + self.content(x, x, x, need_weights=False)[0])
        x = x.view(batch, steps, series, width).transpose(1, 2).reshape(-1, steps, width)
        x = self.norms[1](x + self.temporal(x, x, x, need_weights=False)[0])
        return self.norms[2](x + self.feed(x)).view(batch, series, steps, width)


class PlainReTime(nn.Module):
    """Written from the paper's description, with torch's own layers."""

    def __init__(self) -> None:
        super().__init__()
        self.embed_target, self.embed_references = nn.Linear(2, WIDTH), nn.Linear(2, WIDTH)
        self.target_norm, self.reference_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.blocks = nn.Sequential(PlainBlock(), PlainBlock())
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, episode: Episode) -> Tensor:
        target, references = (
            torch.stack([x.nan_to_num(), x.isfinite().float()], -1)
            for x in (episode.target, episode.references[:, 0, 0])
        )
        steps = torch.arange(target.shape[2], device=target.device)[:, None]
        rates = torch.exp(-math.log(1e4) * torch.arange(0, WIDTH, 2, device=target.device) / WIDTH)
        position = torch.stack([(steps * rates).sin(), (steps * rates).cos()], -1).flatten(1)
        target = self.target_norm(self.embed_target(target) + position)
        references = self.reference_norm(self.embed_references(references) + position)
        return self.head(self.blocks(torch.cat([target, references], 1))[:, 0]).mT


_RENAMED = {
    "project.": "in_proj_",
    ".out.": ".out_proj.",
    "content.norm": "norms.0",
    "temporal.norm": "norms.1",
    ".norm.": ".norms.2.",
}


def plain_copy(model: ReTime) -> PlainReTime:
    weights = model.state_dict()
    for ours, theirs in _RENAMED.items():
        weights = {name.replace(ours, theirs): weight for name, weight in weights.items()}
    plain = PlainReTime()
    plain.load_state_dict(weights)
    return plain


def training_step(model: nn.Module, episode: Episode, truth: Tensor) -> Callable[[], None]:
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        optimiser.zero_grad()
        (model(episode) - truth).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()

    return step


def measure(shape: tuple[int, int, int], device: torch.device, seconds: float) -> list[dict]:
    targets, references, steps = shape
    truth = torch.randn(targets, 1, steps, device=device)
    episode = Episode(
        truth.where(torch.rand_like(truth) < 0.2, torch.nan),
        torch.randn(targets, 1, 1, references, steps, device=device),
        torch.rand(targets, references, device=device) + 0.1,
    )
    paper = ReTime.paper()
    models = {"paper": paper, "plain": plain_copy(paper), "default": ReTime()}
    results = {name: model.to(device)(episode) for name, model in models.items()}
    torch.testing.assert_close(results["paper"], results["plain"], atol=1e-4, rtol=0)
    calls = {name: training_step(model, episode, truth) for name, model in models.items()}
    times = timing.quartiles(calls, device, seconds)
    return [
        {
            "case": f"{targets} targets, {references} references, {steps} steps",
            "variant": name,
            "median_ms": 1e3 * median,
            "q25_ms": 1e3 * low,
            "q75_ms": 1e3 * high,
            "speedup": times["plain"][1] / median,
        }
        for name, (low, median, high) in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check a small shape; store nothing")
    quick = parser.parse_args().quick
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    timing.keep_freed_pages()
    shapes, seconds = (((4, 3, 8),), 0.0) if quick else (SHAPES, 1.2)
    rows = pd.DataFrame(row for shape in shapes for row in measure(shape, device, seconds))
    print(rows.round(2).to_string(index=False))
    if not quick:
        path = RESULTS / f"step-retime-{device.type}.csv"
        rows.assign(**timing.hardware(device)).to_csv(path, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
