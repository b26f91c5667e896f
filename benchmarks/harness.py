"""Timing, and the rows of the results table."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: str
    theirs: str
    ratio: str
    goal: str
    met: bool


def best_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """The fastest of some runs: the one least disturbed by the rest of the machine."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def alternately(ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> tuple[float, float]:
    """The best time of each, taking turns so that a slow spell of the machine falls on both."""
    times = [(best_seconds(ours), best_seconds(theirs)) for _ in range(rounds)]
    return min(mine for mine, _ in times), min(other for _, other in times)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def within(work: str, peer: str, ours: float, theirs: float, goal: float) -> Row:
    ratio = ours / theirs
    return Row(work, peer, duration(ours), duration(theirs), f"{ratio:.2f}×", f"within {goal:g}×", ratio <= goal)


def faster(work: str, peer: str, ours: float, theirs: float, goal: float) -> Row:
    ratio = theirs / ours
    return Row(work, peer, duration(ours), duration(theirs), f"{ratio:.1f}× faster", f"{goal:g}× faster", ratio >= goal)


def print_rows(rows: Iterable[Row]) -> None:
    """As a Markdown table, row by row as each is measured."""
    print("| Work | Against | seqviz | Peer | Ratio | Goal | Result |\n|---|---|---|---|---|---|---|")
    for row in rows:
        print("|", " | ".join([*astuple(row)[:-1], row.goal and ("met" if row.met else "**missed**")]), "|", flush=True)


def devices() -> list[str]:
    import torch

    return ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def finished(function: Callable[[], object], device: str) -> Callable[[], object]:
    """`function`, waiting for the device to finish what it was given."""
    import torch

    def waiting() -> None:
        function()
        torch.cuda.synchronize()

    return function if device == "cpu" else waiting


def status_bytes(field: str = "VmHWM", process: int | str = "self") -> int:
    """From Linux's /proc; by default the peak of resident memory. `ru_maxrss` would start from the parent's peak."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text(encoding="utf-8"))
    assert found
    return 1024 * int(found[1])
