"""Sends each kernel call to runner.cpp under an emulator; tests/portability.sh builds it."""

import ctypes
import functools
import os
import shlex
import struct
import subprocess

from stgraph.native import kernel, modules
from stgraph.native.selection import selection

COMMAND = shlex.split(os.environ.get("STGRAPH_ARM_RUNNER", ""))


@functools.cache
def _runner():
    return subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _counted(data):
    return struct.pack("q", len(data)) + data


def _receive():
    (size,) = struct.unpack("q", _runner().stdout.read(8))
    return _runner().stdout.read(size)


def call_emulated(self, device, /, **fields):
    """Takes the place of `Kernel.__call__`."""
    target = "host" if self.host else "baseline"
    _, signature = kernel._signature(modules.load_module("cpu"), self.name, target)
    request, buffers = [_counted(self.name.encode()), _counted(target.encode())], []
    values = self._values(signature, fields, device)
    for (name, kind, _), value in zip(signature, values, strict=True):
        if kind != "pointer":
            request.append(struct.pack("d" if kind == "real" else "q", value))
        elif not value:
            request.append(struct.pack("q", -1))
        else:
            buffers.append((value, ctypes.string_at(value, fields[name].nbytes)))
            request += [struct.pack("q", value % 64), _counted(buffers[-1][1])]
    _runner().stdin.write(b"".join(request))
    _runner().stdin.flush()
    failure = _receive()
    for address, before in buffers:
        if (after := _receive()) != before:
            ctypes.memmove(address, after, len(after))
    if failure:
        raise ValueError(failure.decode())
    if selection.log is not None:
        selection.log.append((self.name, "host" if self.host else "aarch64"))
