"""What a saved model is made of: records and networks, each under a tag that never changes."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from stgraph.errors import InputError

T = TypeVar("T")
Module = TypeVar("Module", bound=nn.Module)

_RECORDS: dict[str, Any] = {}
_ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {}
_TAGS: dict[Any, str] = {}


def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be saved. Its tag and the names of its fields belong to the file format."""

    def register(cls: type[T]) -> type[T]:
        _RECORDS[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def architecture(tag: str, make: Callable[..., Module]) -> Callable[..., Module]:
    """`make`, for networks that can be saved: they remember every argument, defaults included."""
    _ARCHITECTURES[tag] = make

    def build(*args: Any, **options: Any) -> Module:
        arguments = inspect.signature(make).bind(*args, **options)
        arguments.apply_defaults()
        network = make(**arguments.arguments)
        vars(network)["saved_as"] = tag, dict(arguments.arguments)
        return network

    return build


def to_tree(root: Any) -> Any:
    """`root` as lists, string-keyed dicts, scalars and arrays. A shared record is stored once."""
    numbers: dict[int, int] = {}

    def pack(node: Any) -> Any:
        if id(node) in numbers:
            return {"same": numbers[id(node)]}
        if isinstance(node, Mapping):
            return {"dict": [[key, pack(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple):
            items = [pack(item) for item in node]
            return items if isinstance(node, list) else {"tuple": items}
        if isinstance(node, nn.Module):
            tag, options = vars(node)["saved_as"]
            packed = {"network": tag, "options": pack(options), "weights": node.state_dict()}
        elif dataclasses.is_dataclass(node):
            names = [field.name for field in dataclasses.fields(node)]
            packed = {
                "record": _TAGS[type(node)],
                "fields": {n: pack(vars(node)[n]) for n in names},
            }
        else:
            return node
        numbers[id(node)] = len(numbers)
        return packed

    return pack(root)


def from_tree(root: Any, device: torch.device) -> Any:
    """Undo `to_tree`, with networks in eval mode on `device`."""
    made: list[Any] = []

    def unpack(node: Any) -> Any:
        if isinstance(node, list):
            return [unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "same" in node:
            return made[node["same"]]
        if "dict" in node:
            return {key: unpack(value) for key, value in node["dict"]}
        if "tuple" in node:
            return tuple(unpack(node["tuple"]))
        if "network" in node:
            build = architecture(node["network"], _known(_ARCHITECTURES, node["network"]))
            network = build(**unpack(node["options"]))
            network.load_state_dict(node["weights"])
            made.append(network.to(device).eval())
        else:
            fields = {name: unpack(value) for name, value in node["fields"].items()}
            made.append(_known(_RECORDS, node["record"])(**fields))
        return made[-1]

    return unpack(root)


def _known(table: Mapping[str, Any], tag: str) -> Any:
    if tag not in table:
        raise InputError(f"the model holds a {tag!r}, which this stgraph does not have")
    return table[tag]
