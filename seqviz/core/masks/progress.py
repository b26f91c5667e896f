"""Progress of long work, for someone who waits at a terminal or in a notebook."""

import sys
import time
from collections.abc import Callable

Progress = Callable[[float], object]

_QUIET_SECONDS = 2


def printed(what: str) -> Progress:
    """Writes to stderr, once the work has taken a while."""
    start, shown = time.monotonic(), -1

    def report(share: float) -> None:
        nonlocal shown
        percent = int(share * 100)
        if percent > shown and time.monotonic() - start > _QUIET_SECONDS and (shown >= 0 or percent < 100):
            print(f"\r{what}: {percent}%", end="\n" * (percent == 100), file=sys.stderr, flush=True)
            shown = percent

    return report
