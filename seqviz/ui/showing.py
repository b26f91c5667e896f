"""`seqviz.show`: the app, opened on something that a running program holds."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqviz.core.batch.series import BatchSeries
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Mask
from seqviz.formats import links
from seqviz.formats.files import File
from seqviz.formats.opening import ContextArgument, as_batch, read_context
from seqviz.formats.storing import batch_bytes

_MOST_APPS = 4
_START_SECONDS = 120
_IDLE_MINUTES = 30


@dataclass(frozen=True)
class Shown:
    """An app that `seqviz.show` started.

    Attributes:
        url: The app's address, with the token that lets a browser in.
    """

    url: str
    _process: "subprocess.Popen[bytes]" = field(repr=False)

    def stop(self) -> None:
        """End the app now."""
        self._process.kill()
        self._process.wait()


_APPS: list[Shown] = []


def show(
    thing: Any, *more: Any, context: ContextArgument = None, length: int | None = None, port: int | None = None
) -> Shown:
    """Open the app on a batch, trace, mask or anything else that `check` takes, and print its address.

    It returns once the app listens. The app runs in a process of its own, on a copy in its memory, so it works while
    this program stands in a debugger and after it ends. It stops after 30 minutes without an open tab. The address
    holds a token, without which the machine's other users cannot open the app.

    At most four such apps run at once: a fifth call stops the oldest.

    Args:
        thing: What to open: a `Batch`, a `Mask`, a mask_mod, a dict of tensors, or the path of a config or dump.
        *more: Further things to open. The Compare page shows the first two side by side.
        context: The model config, or overrides of it, as for `check`.
        length: The number of tokens. Only a mask_mod needs it, since a function has no length.
        port: The port to listen on. By default, any free one.

    Returns:
        The running app. Its `url` is the address that was printed, and its `stop()` ends it.

    Raises:
        SeqvizError: If something cannot be read as a batch, the port is invalid or in use, or the app fails to start.

    Example:
        >>> import seqviz
        >>> app = seqviz.show({"input_ids": [[11, 12, 13, 21, 22]], "position_ids": [[0, 1, 2, 0, 1]]})
        seqviz is at http://127.0.0.1:.../?token=... (process ...)
        >>> app.stop()
    """
    if port is not None and not (isinstance(port, int) and 0 < port < 2**16):
        raise SeqvizError(f"port is {port!r}. Give a number from 1 to 65,535.")
    things = [Mask.from_mask_mod(given, length) if callable(given) and length else given for given in (thing, *more)]
    things = [one for given in things for one in (given.passes if isinstance(given, BatchSeries) else [given])]
    shown = _start_server([_as_file(given, context) for given in things], port)
    # A call inside a loop must not fill the machine with servers.
    _APPS.append(shown)
    while len(_APPS) > _MOST_APPS:
        _APPS.pop(0).stop()
    print(f"seqviz is at {shown.url} (process {shown._process.pid})", flush=True)
    return shown


def _as_file(thing: Any, context: ContextArgument) -> File:
    """Turn a thing into a file for the server. A config is preferred, since Home and Compare can then edit it."""
    batch = as_batch(thing, read_context(context))
    stem = "".join(letter if letter.isalnum() else "-" for letter in Path(batch.name).stem)[:60] or "batch"
    config_says_everything = not (batch.overrides or batch.context.tokenizer or batch.context.attachments)
    if batch.config and config_says_everything:
        with suppress(SeqvizError):
            return File(stem, links.decode_config(links.encode_batch(batch)).read())
    return File(f"{stem}.safetensors", batch_bytes(batch, ".safetensors"))


def _start_server(files: list[File], port: int | None) -> Shown:
    """Start serving.py in a new process, and wait until it listens."""
    # The server must find this seqviz even where it is not installed.
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    # The system removes this file once both processes have closed it, however they end.
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "seqviz.ui.serving"],  # -P: the user's own modules must not hide a library
            cwd=Path(__file__).parents[1],  # not the user's folder, which may be removed or have Streamlit settings
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            # So that Ctrl-C in a debugger leaves it running: the first is for POSIX, and the second for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        try:
            if address := _hand_over(process, files, port):
                return Shown(address, process)
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            if f"Port {port} is not available" in reason:
                raise SeqvizError(f"Port {port} is in use. Give another, or none.")
            raise SeqvizError(f"The app did not start. {reason} Save the batch, and open it with `seqviz app`.")
        except BaseException:
            process.kill()
            process.wait()
            raise


def _hand_over(process: "subprocess.Popen[bytes]", files: list[File], port: int | None) -> str | None:
    """Send the server its files, and return the address that it answers with, or None if it fails to start."""
    assert process.stdin and process.stdout
    # Killing a server that hangs closes its pipes, which ends the waits below.
    deadline = threading.Timer(_START_SECONDS, process.kill)
    deadline.start()
    try:
        with suppress(OSError), process.stdout, process.stdin:
            pickle.dump((files, port or 0, 60 * _IDLE_MINUTES), process.stdin)
            process.stdin.flush()
            # An environment may print lines of its own as Python starts.
            for line in process.stdout:
                if line.startswith(b"http://"):
                    return line.decode().strip()
        return None
    finally:
        deadline.cancel()
