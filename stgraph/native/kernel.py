"""Calling a compiled kernel with tensors."""

import functools
from types import ModuleType
from typing import Any

import torch

from stgraph.native.modules import load_module
from stgraph.native.selection import current_instruction_set, selection

FLOAT_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)  # as enum Dtype

Field = tuple[str, str, torch.dtype | None]  # name, kind, and a typed pointer's dtype


@functools.cache
def _signature(module: ModuleType, name: str, target: str) -> tuple[int, list[Field]]:
    index, names, types = module.kernels[name, target]
    return index, [
        (field.strip(), kind, getattr(torch, element) if element else None)
        for field, (kind, element) in zip(names.split(","), types, strict=True)
    ]


class Kernel:
    """A kernel declared in an args.h, called as `kernel(device, field=value, ...)`.

    A pointer takes a contiguous tensor on that device, or None. Shapes, and the dtype behind a
    void pointer, are for the caller to check.
    """

    def __init__(self, name: str, *, host: bool = False) -> None:
        self.name = name
        self.host = host

    def __call__(self, device: torch.device, /, **fields: Any) -> None:
        # A traced call could outlive the tensors that it points to.
        if torch.compiler.is_dynamo_compiling():
            torch.compiler.disable(self.__call__)(device, **fields)
            return
        module, target = self._select(device)
        index, signature = _signature(module, self.name, target)
        values = self._values(signature, fields, device)
        if selection.log is not None:
            selection.log.append(
                (self.name, "shim" if module is selection.cuda_stand_in else target)
            )
        if device.type == "cuda":
            with torch.cuda.device(device):
                module.call(index, values, 1, torch.cuda.current_stream().cuda_stream)
        else:
            module.call(index, values, torch.get_num_threads(), 0)

    def _select(self, device: torch.device) -> tuple[ModuleType, str]:
        kind = device.type
        if kind == "cuda" and not self.host:
            return load_module("cuda"), "cuda"
        if kind != "cpu":
            raise ValueError(f"{self.name} has no kernel for tensors on {device}")
        if self.host:
            return load_module("cpu"), "host"
        if selection.cuda_stand_in is not None:
            return selection.cuda_stand_in, "cuda"
        return load_module("cpu"), current_instruction_set()

    def _values(self, signature: list[Field], fields: dict[str, Any], device: torch.device) -> list:
        if len(fields) != len(signature):
            expected = [name for name, _, _ in signature]
            raise TypeError(f"{self.name} takes the fields {expected}, got {list(fields)}")
        values = []
        for name, kind, dtype in signature:
            value = fields[name]
            if kind == "pointer":
                if value is None:
                    value = 0
                elif value.device != device:
                    raise ValueError(f"{name} must be on {device}, got {value.device}")
                elif dtype is not None and value.dtype is not dtype:
                    raise TypeError(f"{name} must be {dtype}, got {value.dtype}")
                elif not value.is_contiguous():
                    raise ValueError(f"{name} must be contiguous")
                else:
                    value = value.data_ptr()
            elif kind == "dtype":
                value = FLOAT_DTYPES.index(value)
            values.append(value)
        return values
