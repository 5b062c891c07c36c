"""The model file: one safetensors file whose metadata holds a JSON tree. Nothing is pickled."""

import json
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from stgraph import __version__
from stgraph.errors import InputError
from stgraph.io.atomic import PathLike, atomic_path

FORMAT = 2

Tree = dict[str, Any]
"""String keys, lists, JSON scalars, numpy arrays and tensors. Tuples come back as lists."""


def _pack(node: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(node, torch.Tensor):
        tensors[name] = node.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": name}
    if isinstance(node, np.ndarray) and node.dtype.kind not in "OU":
        tensors[name] = torch.from_numpy(node.copy())
        return {"$array": name}
    if isinstance(node, Mapping):
        return {key: _pack(value, f"{name}/{key}", tensors) for key, value in node.items()}
    if isinstance(node, Collection) and not isinstance(node, str):
        return [_pack(value, f"{name}/{i}", tensors) for i, value in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


def write_tree(path: PathLike, tree: Tree, *, kind: str = "model") -> None:
    """Write `tree` atomically."""
    tensors: dict[str, torch.Tensor] = {}
    text = json.dumps(_pack(tree, "", tensors))
    metadata = {
        "stgraph": kind,
        "format": str(FORMAT),
        "version": __version__,
        "tree": text,
        "crc32": _checksum(text, tensors),
    }
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tree(path: PathLike, *, kind: str = "model") -> Tree:
    """Read what `write_tree` wrote, with tensors on the CPU."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("stgraph") != kind or not metadata.get("format", "").isdigit():
                raise InputError(f"{path} is not a stgraph {kind}")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is cut short or is not a stgraph {kind} ({error})") from error
    if int(metadata["format"]) > FORMAT:
        raise InputError(
            f"{path} has format {metadata['format']}, from stgraph {metadata.get('version')}; "
            f"stgraph {__version__} reads up to format {FORMAT}: upgrade stgraph"
        )
    if metadata.get("crc32") != _checksum(metadata.get("tree", ""), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match")

    def unpack(node: Tree) -> Any:
        if "$array" in node:
            return tensors[node["$array"]].numpy()
        return tensors[node["$tensor"]] if "$tensor" in node else node

    return json.loads(metadata["tree"], object_hook=unpack)
