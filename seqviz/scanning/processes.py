"""Tying the life of a scan's child processes to the scan."""

import multiprocessing
import os
import signal
import threading


def follow_parent() -> None:
    """Make this child process end when its parent does, and leave Ctrl-C to the parent.

    A parent that gets SIGKILL cannot stop its children, so each child watches its parent instead.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_after_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_after_parent, name="seqviz-follow-parent", daemon=True).start()
