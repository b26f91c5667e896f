"""Cutting a forked process off from all that it still shares with its parent.

A fork has its own copy of every Python object, generators included. It shares the parent's open files, pipes, sockets
and shared memory, and it has none of the parent's threads.
"""

import errno
import gc
import logging
import os
import queue
import site
import stat
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from multiprocessing import connection, heap, managers, shared_memory
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any

_NOT_COPIED = {
    (threading.Thread, Executor, queue.Queue, queue.SimpleQueue): "is fed by another thread",
    (connection.Connection, managers.BaseProxy): "is fed by another process",
    (heap.BufferWrapper, shared_memory.SharedMemory): "keeps state in shared memory",
}
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_THIN_WRAPPERS = ("codecs", "gzip", "os", "pathlib", "shutil", "socket", "tempfile")
# A longer list holds samples, which are alike, and a dataset may have billions of values in them.
_MOST_ITEMS = 256


class NotIsolatedError(Exception):
    """Reading in the fork could reach the parent. The message continues "the data …"."""


def open_descriptors() -> list[int]:
    """The file descriptors of this process, without stdout and stderr."""
    descriptors = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing names the descriptor that it was itself read through
            os.fstat(descriptor)
            descriptors.append(descriptor)
    return [descriptor for descriptor in descriptors if descriptor not in (1, 2)]


def detach_descriptors(descriptors: Iterable[int]) -> None:
    """In a fork, replace inherited descriptors, so that using them changes nothing for the parent.

    A file is opened again, read-only and at the same offset. Anything else becomes a dead end, where a read fails
    with an error that `is_detached_read` knows.
    """
    dead_end = os.open(os.devnull, os.O_WRONLY)
    for descriptor in descriptors:
        try:
            replacement = _reopened(descriptor)
        except OSError:
            os.dup2(dead_end, descriptor)
        else:
            os.dup2(replacement, descriptor)
            os.close(replacement)


def _reopened(descriptor: int) -> int:
    import fcntl  # Windows has neither this module nor forks

    mode = os.fstat(descriptor).st_mode
    is_write_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    if is_write_only or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError("Only a file that is being read can be opened again.")
    # Only Linux has /proc. On macOS, /dev/fd would give a descriptor that shares its offset.
    reopened = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    os.lseek(reopened, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return reopened


def is_detached_read(error: object) -> bool:
    """Whether this error comes from using a descriptor that `detach_descriptors` replaced."""
    # A dataloader's worker sends the text of its error, without the number.
    codes = (errno.EBADF, errno.ENOTSOCK)
    return isinstance(error, OSError) and any(f"[Errno {code}]" in str(error) for code in codes)


def refuse_outside_effects() -> None:
    """In a fork, raise NotIsolatedError just before the ways of reading that use data up for every process.

    Those are opening a named pipe, connecting to a server that may be a queue, and changing a file, such as one that
    holds a cursor. Libraries may still write their caches, and download over HTTP.
    """
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.connect":
        address = arguments[1]
        is_web_port = isinstance(address, tuple) and address[1] in (80, 443)
        if not is_web_port and not _package_of(_caller()).startswith(("http", "urllib", "multiprocessing")):
            raise NotIsolatedError("comes from a server, which may give each sample only once")
    elif event in ("open", "os.remove", "os.rename") and isinstance(arguments[0], str | os.PathLike):
        path = Path(arguments[0])
        if event == "open" and path.is_fifo():
            raise NotIsolatedError(f"comes through the pipe {path}")
        is_change = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_change and not _is_library(_caller().f_code.co_filename):
            raise NotIsolatedError(f"changes the file {path} as it is read")


def _caller() -> FrameType:
    """The code that asked for the audited operation, past this module and the standard library's thin wrappers."""
    frame = sys._getframe(2)
    while frame.f_back and _package_of(frame) in _THIN_WRAPPERS:
        frame = frame.f_back
    return frame


def _package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _is_library(file: str) -> bool:
    return file.startswith((*_LIBRARY_FOLDERS, "<frozen"))


def detach_objects(roots: Iterable[Any], ignored: Collection[Any] = ()) -> None:
    """In a fork, give the shared tensors that `roots` lead to a memory of their own.

    Args:
        roots: The objects that are about to be used, such as a dataset and a collator.
        ignored: Objects that are not looked into.

    Raises:
        NotIsolatedError: They lead to something that a fork does not copy, such as a thread.
    """
    import torch

    for thing in _reachable(roots, ignored):
        # `isinstance` would ask for `__class__`, which runs the code of proxies.
        kind = type(thing)
        for kinds, reason in _NOT_COPIED.items():
            if issubclass(kind, kinds):
                raise NotIsolatedError(f"{reason} ({kind.__module__}.{kind.__name__})")
        if issubclass(kind, torch.Tensor) and thing.device.type == "cpu" and thing.is_shared():
            # A Hugging Face stream keeps its epoch in such a tensor.
            thing.data = thing.detach().clone().share_memory_()


def _reachable(roots: Iterable[Any], ignored: Collection[Any]) -> Iterator[Any]:
    waiting = list(roots)
    seen = {id(thing): thing for thing in ignored}
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            yield thing
            waiting += filter(gc.is_tracked, _referents(thing))


def _referents(thing: Any) -> list[Any]:
    """What an object holds. Of code, the globals that it names, unless it is a library's."""
    kind = type(thing)
    if issubclass(kind, ModuleType | FrameType | logging.Logger):
        return []
    if issubclass(kind, type):
        file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
        return [] if _is_library(file) else [*vars(thing).values(), *thing.__bases__]
    if kind is FunctionType:
        held = [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
        if _is_library(thing.__code__.co_filename):
            return held
        return held + [thing.__globals__.get(name) for name in thing.__code__.co_names]
    if kind in (list, tuple):
        return list(thing[:_MOST_ITEMS])
    return gc.get_referents(thing)
