"""Showing how far a scan has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int | None], object]
"""Told how many batches are done, and of how many if that is known."""

_LINE_SECONDS = 10


@contextmanager
def shown_progress(wanted: bool | Progress) -> Iterator[Progress]:
    """On stderr: a bar at a terminal, and elsewhere a line now and then."""
    if callable(wanted) or not wanted:
        yield wanted if callable(wanted) else lambda done, total: None
    elif sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = ("Scanning", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
    else:
        is_due = every(_LINE_SECONDS)

        def line(done: int, total: int | None) -> None:
            if is_due():
                print(f"Scanned {done:,}{f' of {total:,}' if total else ''} batches.", file=sys.stderr, flush=True)

        yield line


def every(seconds: float) -> Callable[[], bool]:
    """A function that is true once in so many seconds."""
    due = time.monotonic() + seconds

    def is_due() -> bool:
        nonlocal due
        if passed := time.monotonic() >= due:
            due = time.monotonic() + seconds
        return passed

    return is_due
