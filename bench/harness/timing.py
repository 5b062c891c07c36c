"""Measuring time, memory, and what the machine can do at best."""

import ctypes
import functools
import itertools
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stgraph.native import build_info
from stgraph.training.replay import REHEARSALS, Replay

Call = Callable[[], Any]

clock = time.perf_counter  # of CPU calls


def keep_freed_pages() -> None:
    """Stops glibc from returning memory, so that no variant is timed on its page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@functools.cache
def _cache_filler(device: torch.device) -> torch.Tensor:
    return torch.empty(256 << 20, dtype=torch.uint8, device=device)


def _time_once(call: Call, device: torch.device) -> float:
    if device.type == "cpu":
        start = clock()
        call()
        return clock() - start
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    _cache_filler(device).zero_()
    begin.record()
    call()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3


def replayed(call: Call, device: torch.device) -> Call:
    """The call as a CUDA graph, so that launches cost the same for every variant.

    One that cannot be captured comes back as it is.
    """
    replay = Replay(device)
    for _ in range(REHEARSALS + 1):
        replay(lambda _: call(), ())
    return replay.recordings[()].graph.replay if replay.recordings else call


def quartiles(
    calls: dict[str, Call], device: torch.device, seconds: float, rounds: int = 3
) -> dict[str, np.ndarray]:
    """Each call's quartiles in seconds. They take turns, so that drift falls on all alike.

    A turn opens with a call that is not counted, unless that one call outlasts the turn.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        deadline = time.perf_counter() + seconds / rounds
        turn = [_time_once(call, device)]
        while time.perf_counter() < deadline:
            turn.append(_time_once(call, device))
        samples[name] += turn[1:] or turn
    return {name: np.quantile(times, [0.25, 0.5, 0.75]) for name, times in samples.items()}


def peak_bytes(call: Call, device: torch.device) -> int:
    """The most memory that torch holds for the call, beyond its inputs."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return max(itertools.accumulate(changes, initial=0))


@functools.cache
def machine_rates(device: torch.device) -> tuple[float, float]:
    """Bytes a second in a large copy, and float32 operations a second in a large product."""
    source = torch.ones(2**28 if device.type == "cuda" else 2**23, device=device)
    target = torch.empty_like(source)
    size = 4096 if device.type == "cuda" else 768
    matrix = torch.randn(size, size, device=device)
    calls: dict[str, Call] = {"copy": lambda: target.copy_(source), "mm": lambda: matrix @ matrix}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        blocked = matrix.to_mkldnn()  # much the faster library on some processors
        calls["onednn"] = lambda: torch.nn.functional.linear(blocked, blocked)
    times = {name: value[0] for name, value in quartiles(calls, device, 0.1).items()}
    return 2 * source.nbytes / times.pop("copy"), 2 * size**3 / min(times.values())


def hardware(device: torch.device) -> dict[str, str]:
    info, name = build_info(), platform.machine()
    if Path("/proc/cpuinfo").exists():
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((x.partition(": ")[2] for x in lines if x.startswith("model name")), name)
    cpu = f"{name}, {info['instruction set']}"
    return {
        "hardware": info["device"] if device.type == "cuda" else cpu,
        "threads": info["threads"],
        "torch": info["torch"],
    }
