"""Pausing Python's garbage collector around work that makes many small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the search for reference cycles, and leave the collector as it was found. It also works as a decorator.

    Packing makes several objects for each sample, and no cycles. Those that are alive during a collection count toward
    the next full one, which walks every object of torch. That can take longer than the packing itself.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
