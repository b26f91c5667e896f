"""Keeping the panics of `tokenizers` off the screen. It is written in Rust, and some damaged files make it panic."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from seqviz.core.errors import SeqvizError

_STDERR = 2
_REDIRECTING = threading.Lock()


@contextmanager
def without_panic_report() -> Iterator[None]:
    """Keep Rust's own report of a panic off the screen, where the block ends in a message that gives the cause.

    Rust writes straight to the process's stderr, so that is held back during the block. After any other ending, what
    was written meanwhile is passed on. This is too slow to put around every call to encode.
    """
    if sys.__stderr__ is None:
        yield
        return
    with _REDIRECTING, tempfile.TemporaryFile() as held, open(os.dup(_STDERR), "wb") as stderr:
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        except SeqvizError:
            held.truncate(0)
            raise
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            held.seek(0)
            stderr.write(held.read())
