"""`seqviz.show`: the app, opened on something that a running program holds."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqviz.errors import SeqvizError
from seqviz.inputs import links
from seqviz.inputs.opening import Given, as_batch, read_context
from seqviz.inputs.storing import save
from seqviz.masks import Mask
from seqviz.resources import FILES_VARIABLE

_HOST = "127.0.0.1"
_MOST_APPS = 4
_START_SECONDS = 120
_IDLE_MINUTES = 30


@dataclass(frozen=True)
class Shown:
    url: str
    _process: "subprocess.Popen[bytes]" = field(repr=False)
    _folder: Path = field(repr=False)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


_APPS: list[Shown] = []


def show(thing: Any, *more: Any, context: Given = None, length: int | None = None, port: int | None = None) -> Shown:
    """Open the app on a batch, trace, mask or anything else that `check` takes, and print its address.

    It returns once the app listens. The app runs in a process of its own, on a copy, so it works while this program
    stands in a debugger and after it ends. It stops after 30 minutes without an open tab. A mask_mod needs `length`.
    """
    if port is not None and not (isinstance(port, int) and 0 < port < 2**16):
        raise SeqvizError(f"port is {port!r}. Give a number from 1 to 65,535.")
    folder = Path(tempfile.mkdtemp(prefix="seqviz-"))
    try:
        things = [Mask.from_mask_mod(each, length) if callable(each) and length else each for each in (thing, *more)]
        files = [_written(each, context, folder / str(number)) for number, each in enumerate(things)]
        shown = _started(files, folder, _free_port(port))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    # A call inside a loop must not fill the machine with servers.
    _APPS.append(shown)
    while len(_APPS) > _MOST_APPS:
        _APPS.pop(0).stop()
    print(f"seqviz is at {shown.url} (process {shown._process.pid})", flush=True)
    return shown


def _written(thing: Any, context: Given, folder: Path) -> Path:
    """As its config where that says everything, since Home and Compare can then change it."""
    batch = as_batch(thing, read_context(context))
    folder.mkdir()
    stem = "".join(letter if letter.isalnum() else "-" for letter in Path(batch.name).stem)[:60] or "batch"
    if batch.config and not (batch.corrections or batch.context.tokenizer or batch.context.attachments):
        with suppress(SeqvizError):
            file = links.decode_config(links.encode_batch(batch))
            (path := folder / stem).write_bytes(file.read())
            return path
    save(batch, path := folder / f"{stem}.safetensors")
    return path


def _free_port(wanted: int | None) -> int:
    with socket.socket() as probe:
        try:
            probe.bind((_HOST, wanted or 0))
        except OSError:
            raise SeqvizError(f"Port {wanted} is in use. Give another, or none.") from None
        return probe.getsockname()[1]


def _started(files: list[Path], folder: Path, port: int) -> Shown:
    # The server must find this seqviz even where it is not installed.
    paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {FILES_VARIABLE: json.dumps(list(map(str, files))), "PYTHONPATH": os.pathsep.join(paths)}
    with (log := folder / "log").open("wb") as stream:
        process = subprocess.Popen(
            [sys.executable, "-m", "seqviz.ui.serving", _HOST, str(port), str(60 * _IDLE_MINUTES), str(folder)],
            cwd=folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,  # so that Ctrl-C in a debugger leaves it running
        )
    deadline = time.monotonic() + _START_SECONDS
    try:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
                return Shown(f"http://{_HOST}:{port}", process, folder)
            time.sleep(0.05)
        said = log.read_text(errors="replace", encoding="utf-8").strip().rpartition("\n")[2] if log.exists() else ""
        raise SeqvizError(f"The app did not start. {said} Save the batch, and open it with `seqviz app`.")
    except BaseException:
        process.kill()
        process.wait()
        raise
