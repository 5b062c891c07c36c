"""KITS with a dense adjacency, stacked time steps and a stored similarity matrix."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stgraph.models.kits import KITS

WIDTH = 64


class PlainKITS(nn.Module):
    """The first `sensors` nodes are observed."""

    def __init__(self, ours: KITS, sensors: int) -> None:
        super().__init__()
        self.sensors = sensors
        self.embed, self.output = nn.Linear(1, WIDTH), nn.Linear(WIDTH, 1)
        self.layers = nn.ModuleList(nn.Linear(6 * WIDTH, WIDTH) for _ in range(3))
        self.fuse = nn.Linear(2 * WIDTH, WIDTH)
        for own, source in zip(
            (self.embed, self.fuse, self.output),
            (ours.embed, ours.fusion.fuse, ours.output),
            strict=True,
        ):
            own.load_state_dict(source.state_dict())
        for own, stgc in zip(self.layers, (ours.first, ours.second, ours.third), strict=True):
            weight = torch.cat(stgc.taps.weight.split(WIDTH), 1)
            own.load_state_dict({"weight": weight, "bias": stgc.bias})

    def stgc(self, layer: int, z: Tensor, transitions: list[Tensor]) -> Tensor:
        means = F.pad(torch.cat([p @ z for p in transitions], -1), (0, 0, 0, 0, 1, 1))
        stacked = torch.cat([means[:, :-2], means[:, 1:-1], means[:, 2:]], -1)
        return self.layers[layer](stacked).relu()

    def rff(self, z: Tensor) -> Tensor:
        seen, unseen = z[:, :, : self.sensors], z[:, :, self.sensors :]
        similarity = (F.normalize(seen, dim=-1) @ F.normalize(unseen, dim=-1).mT + 1) / 2
        matches = []
        for dim, others in ((-1, unseen), (-2, seen)):
            score, index = similarity.max(dim)
            matches.append(score[..., None] * others.take_along_dim(index[..., None], 2))
        return self.fuse(torch.cat([z, torch.cat(matches, 2)], -1)).relu()

    def estimate(self, x: Tensor, transitions: list[Tensor]) -> Tensor:
        z = self.stgc(1, self.stgc(0, self.embed(x).relu(), transitions), transitions)
        return self.output(self.stgc(2, self.rff(z), transitions)).float()

    def forward(self, x: Tensor, mask: Tensor, adjacency: Tensor) -> Tensor:
        """The loss, with NCR."""
        adjacency = adjacency * (1 - torch.eye(len(adjacency), device=x.device))
        transitions = [F.normalize(adjacency.T, p=1), F.normalize(adjacency, p=1)]
        first = self.estimate(x * mask, transitions)
        second = self.estimate(first * ~mask, transitions)
        cycle = F.l1_loss(second, torch.where(mask, x, first))
        return ((first - x).abs() * mask).sum() / mask.sum() + cycle
