"""ReTime with torch's own attention layers."""

import math

import torch
from torch import Tensor, nn

from stgraph.models.retime import ReTime
from stgraph.nn.episode import Episode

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
