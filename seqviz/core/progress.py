"""How long work says how far it has come, and how a terminal shows that."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seqviz.core.escaping import visible

Progress = Callable[[float, str], object]
"""Called now and then with the share that is done, from 0 to 1, and a name for the work: `progress(0.5, "Packing")`.

Work of unknown size reports a share of 0. Some public functions document a callback with other arguments. They adapt
it to this type at once.
"""

_BAR_DELAY_SECONDS = 2
_SECONDS_BETWEEN_LINES = 10

# Long work can start other long work, as when a scan opens a BlockMask. Only the outer one is shown.
_terminal_in_use = threading.Lock()


def no_progress(share: float, work: str) -> None:
    """The `Progress` that tells nobody."""


def progress_of_part(progress: Progress, index: int, count: int, name: str | None = None) -> Progress:
    """The `Progress` for part `index` of `count` equal parts. Half of part 1 of 2 is reported as 0.75.

    Args:
        progress: Is told about the whole work.
        index: Which part this is, from 0.
        count: The number of parts.
        name: Replaces the names that the part gives to its work.
    """
    return lambda share, work: progress((index + share) / count, name or work)


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    """Show progress on stderr: a bar at a terminal, and elsewhere a line every 10 seconds. Quick work shows nothing."""
    if not _terminal_in_use.acquire(blocking=False):
        yield no_progress
        return
    try:
        if sys.stderr is not None and sys.stderr.isatty():
            with _progress_bar() as progress:
                yield progress
        else:
            yield _progress_lines()
    finally:
        _terminal_in_use.release()


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import progress as rich_progress
    from rich.console import Console

    bar = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task("", total=None)
    show_from = time.monotonic() + _BAR_DELAY_SECONDS

    def report(share: float, work: str) -> None:
        # The bar pulses until it is given a total, which suits work of unknown size.
        bar.update(task, description=visible(work), completed=share, total=1 if share else None)
        if not bar.live.is_started and time.monotonic() >= show_from:
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def _progress_lines() -> Progress:
    is_due = once_every(_SECONDS_BETWEEN_LINES)

    def report(share: float, work: str) -> None:
        if is_due():
            percentage = f": {share:.0%}" if share else ""
            print(f"{visible(work)}{percentage}", file=sys.stderr, flush=True)

    return report


def once_every(seconds: float) -> Callable[[], bool]:
    """A function that returns true when `seconds` have passed since it last did, or since it was made."""
    due = time.monotonic() + seconds

    def is_due() -> bool:
        nonlocal due
        if time.monotonic() < due:
            return False
        due = time.monotonic() + seconds
        return True

    return is_due
