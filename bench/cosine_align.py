"""cosine_align and cosine_fuse against a batched product and its maxima.

The rivals get the layout that suits them: the observed nodes first, the same at every step.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from bench.harness import Case, Variant
from stgraph.ops import cosine_align, cosine_fuse


def _cosines(unit: Tensor, sensors: int) -> Tensor:
    observed, others = unit.split([sensors, unit.shape[1] - sensors], dim=1)
    return others @ observed.mT


def _best(unit: Tensor, sensors: int, listening: bool) -> tuple[Tensor, Tensor]:
    """The largest cosines and where they are. With listening places, sensors have none."""
    cosines = _cosines(unit, sensors)
    cosine, index = cosines.max(2)
    if listening:
        pad = functools.partial(torch.nn.functional.pad, pad=(sensors, 0))
        return pad(cosine, value=-1), pad(index)
    back, back_index = cosines.max(1)
    return torch.cat([back, cosine], 1), torch.cat([back_index + sensors, index], 1)


def _rows(z: Tensor, index: Tensor) -> Tensor:
    starts = torch.arange(len(z), device=z.device)[:, None] * z.shape[1]
    return z.flatten(0, 1).index_select(0, (index + starts).flatten()).view_as(z)


def _rival(z: Tensor, *, sensors: int, listening: bool, fuse: bool, regather: bool) -> Tensor:
    """With `regather`, the gradient goes through the matched pairs alone, not the whole block."""
    unit = normalize(z, dim=-1)
    cosine, index = _best(unit.detach() if regather else unit, sensors, listening)
    if regather and z.requires_grad:
        pairs = (unit * _rows(unit, index)).sum(-1)
        cosine = pairs.where(cosine > -1, -1) if listening else pairs
    score = (cosine + 1) / 2
    return score[..., None] * _rows(z, index) if fuse else score


def _without_near_ties(z: Tensor, sensors: int) -> Tensor:
    """Redraws each node whose match could turn on rounding, so that all variants agree."""
    items = torch.arange(len(z), device=z.device)
    while len(items):
        cosines = _cosines(normalize(z[items], dim=-1), sensors)
        gaps = torch.cat([side.topk(2).values.diff()[..., 0] for side in (cosines.mT, cosines)], 1)
        item, node = (gaps.abs() < 1e-6).nonzero().T
        z[items[item], node] = torch.randn(len(node), z.shape[2], device=z.device)
        items = items[item.unique()]
    return z


def _case(
    shape: tuple[int, int, int, int],  # batch, sensors, other nodes, channels
    device: torch.device,
    *,
    fuse: bool = False,
    listening: bool = False,
    compiled: bool = False,
) -> Case:
    batch, sensors, others, channels = shape
    z = _without_near_ties(torch.randn(batch, sensors + others, channels, device=device), sensors)
    observed = torch.arange(sensors + others, device=device) < sensors
    op = cosine_fuse if fuse else cosine_align
    ours = functools.partial(op, observed=observed, candidates=observed if listening else None)

    rival = functools.partial(_rival, sensors=sensors, listening=listening, fuse=fuse)
    rivals = {
        "eager": functools.partial(rival, regather=False),
        "eager, regathered": functools.partial(rival, regather=True),
    }
    if compiled:
        torch.compiler.reset()
        rivals["compiled"] = torch.compile(rivals["eager, regathered"], dynamic=False)
    products = 2 * batch * sensors * others * channels
    return Case(
        name=f"{batch} × ({sensors:,} + {others:,}) × {channels}"
        + ", fused" * fuse
        + ", listening" * listening,
        ours=Variant(ours, (z,)),
        rivals={name: Variant(function, (z,)) for name, function in rivals.items()},
        bytes_moved=((1 + fuse) * z.nbytes, (3 + 2 * fuse) * z.nbytes),
        flops=(products, products),
    )


def _in_graphs(graphs: int, nodes: int, channels: int, device: torch.device) -> Case:
    """A PyG batch of equal graphs, which the rivals get as a dense batch."""
    case = _case((graphs, nodes // 2, nodes - nodes // 2, channels), device, fuse=True)
    batch = torch.arange(graphs, device=device).repeat_interleave(nodes)
    observed = (torch.arange(nodes, device=device) < nodes // 2).repeat(graphs)

    def ours(z: Tensor) -> Tensor:
        return cosine_fuse(z.flatten(0, 1), observed, batch=batch).view_as(z)

    name = f"{case.name}, by batch vector"
    return dataclasses.replace(case, name=name, ours=Variant(ours, case.ours.inputs))


def _with_tf32(case: Case) -> Iterator[Case]:
    """Near ties then go either way, so only the scores are compared."""
    check = functools.partial(
        torch.testing.assert_close, expected=case.ours.forward(), rtol=0, atol=1e-3
    )
    torch.set_float32_matmul_precision("high")
    yield dataclasses.replace(case, name=f"{case.name}, TF32", flops=(0, 0), check=check)
    torch.set_float32_matmul_precision("highest")


def cases(quick: bool, device: torch.device) -> Iterator[Case]:
    yield _case((1, 4, 4, 8), device)
    if quick:
        yield _case((8, 40, 30, 32), device, fuse=True)
        yield _case((2, 20, 300, 16), device, fuse=True, listening=True)
        yield _in_graphs(5, 30, 16, device)
        yield _case((8, 40, 30, 32), device).in_dtype(torch.bfloat16)
        return
    shapes = [(768, 104, 104, 64), (96, 442, 442, 64)]
    if device.type == "cuda":
        shapes = [(768, 104, 103, 64), (768, 442, 441, 64), (96, 4300, 4300, 64)]
    for shape in shapes:
        yield _case(shape, device, compiled=True)
    if device.type == "cuda":
        yield from _with_tf32(_case(shapes[1], device, compiled=True))
        yield _case(shapes[0], device, compiled=True).in_dtype(torch.bfloat16)
    yield _case(shapes[0], device, fuse=True, compiled=True)
    yield _in_graphs(256, 200, 64, device)
    yield _case((768, 10, 10, 32), device, fuse=True)
    yield _case((1, 2000, 2000, 64), device)
    yield _case((4, 200, 20_000, 32), device, fuse=True, listening=True)
    rng = np.random.default_rng(0)
    for fuse in (False, True, False):
        sensors, others = (int(10 ** rng.uniform(1.3, 2.7)) for _ in range(2))
        channels = int(2 ** rng.uniform(3, 7))
        yield _case((30_000 // (sensors + others), sensors, others, channels), device, fuse=fuse)


def few_cases(dtype: torch.dtype, device: torch.device) -> Iterator[Case]:
    yield _case((768, 104, 104, 64), device, compiled=True).in_dtype(dtype)
    yield _case((24, 442, 442, 64), device).in_dtype(dtype)
    yield _case((150, 150, 45, 24), device).in_dtype(dtype)
