"""Reference-based feature fusion (KITS)."""

from torch import Tensor, nn

from stgraph.nn.linear import linear
from stgraph.ops.cosine_align import cosine_fuse


class RFF(nn.Module):
    """`ReLU(FC([Z, score * Z[index]]))`, pairing each node with its likest in the other group."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fuse = nn.Linear(2 * channels, channels)

    def forward(
        self,
        z: Tensor,
        observed: Tensor,
        candidates: Tensor | None = None,
        *,
        batch: Tensor | None = None,
    ) -> Tensor:
        """`z` is `[..., N, C]`; the masks broadcast to `[..., N]`. Only `candidates` are picked.

        `batch` `[N]` is the graph of each node, as in PyG. Pairs stay within a graph.
        """
        own, other = self.fuse.weight.chunk(2, dim=1)
        match = cosine_fuse(z, observed, candidates=candidates, batch=batch)
        return (linear(z, own, self.fuse.bias) + linear(match, other)).relu_()
