"""Timing on inputs that never repeat, and the rows of the results table."""

import re
import resource
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

Work = Callable[[], object]
# One side of a comparison. Given a seed, it makes a new input and returns the work to time on it.
Side = Callable[[int], Work]


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str = ""
    theirs: str = ""
    ratio: str = ""


def side(work: Callable[[Any], object], make_input: Callable[[int], Any]) -> Side:
    """Time `work(make_input(seed))`, without the time to make the input."""
    return lambda seed: partial(work, make_input(seed))


def cpu_time() -> float:
    """Of this process and its finished children. Other work on the machine disturbs it less than the clock's time."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work: Work, device: str = "cpu") -> float:
    """CPU time on the CPU. On a GPU, the clock's time until the device has finished."""
    if device == "cpu":
        start = cpu_time()
        work()
        return cpu_time() - start
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def median_times(ours: Side, theirs: Side, rounds: int, device: str = "cpu") -> tuple[float, float]:
    """The median seconds of each side, with a new seed in every round, after one round that warms up.

    The sides take turns, so that a slow spell of the machine falls on both.
    """
    our_times, their_times = [], []
    for seed in range(rounds + 1):
        our_times.append(seconds(ours(seed), device))
        their_times.append(seconds(theirs(seed), device))
    return statistics.median(our_times[1:]), statistics.median(their_times[1:])


def duration(time_in_seconds: float) -> str:
    return f"{time_in_seconds:.2f} s" if time_in_seconds >= 1 else f"{time_in_seconds * 1000:.3g} ms"


def megabytes(size: float) -> str:
    return f"{size / 10**6:,.0f} MB"


def time_row(work: str, peer: str, ours: float, theirs: float) -> Row:
    """Two times, and ours as a multiple of the peer's: "1.20×", or "30× faster" from twice as fast on."""
    ratio = f"{theirs / ours:,.1f}× faster" if theirs >= 2 * ours else f"{ours / theirs:.2f}×"
    return Row(work, duration(ours), peer, duration(theirs), ratio)


def print_rows(rows: Iterable[Row]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| Work | seqviz | Against | Peer | Ratio |\n|---|---|---|---|---|")
    for row in rows:
        print("|", " | ".join(astuple(row)), "|", flush=True)


def devices() -> list[str]:
    import torch

    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def status_bytes(field: str = "VmHWM", process: int | str = "self") -> int:
    """From Linux's /proc; by default the peak of resident memory. `ru_maxrss` would start from the parent's peak."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text(encoding="utf-8"))
    assert found
    return 1024 * int(found[1])
