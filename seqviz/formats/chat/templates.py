"""Render messages with a chat template.

A template is untrusted code, so it runs in a child process (`sandbox.py`) with limits on its time and memory.
"""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqviz.core import limits
from seqviz.core.errors import SeqvizError

TEMPLATE_CHARACTERS = 256 * 1024
RENDERED_CHARACTERS = 32 * 1024**2
SECONDS = 3  # of CPU time. Long messages get one more second for every `_CHARACTERS_PER_SECOND`
MEMORY_BYTES = 1024**3
_CHARACTERS_PER_SECOND = 200_000
_WALL_SECONDS_PER_CPU_SECOND = 10  # allows for a busy machine

# sandbox.py writes these around the text of each `{% generation %}` block.
_MARK_START, _MARK_STOP = "\ufdd0", "\ufdd1"
_MARK = re.compile(f"([{_MARK_START}{_MARK_STOP}])")

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Rendered:
    """What a template made of one conversation."""

    text: str = ""
    marked: tuple[tuple[int, int], ...] = ()  # the start and stop in `text` of each `{% generation %}` block
    error: str = ""  # why the template refused these messages


def render(template: str, messages: Messages, **variables: Any) -> Rendered:
    """Render one conversation, as `apply_chat_template` does. Include the tokenizer's `named_tokens` in `variables`."""
    (rendered,) = render_all(template, [{**variables, "messages": messages}])
    if rendered.error:
        raise SeqvizError(f"The chat template refuses these messages ({rendered.error}). Change them, or the template.")
    return rendered


def render_all(template: str, jobs: Sequence[Mapping[str, Any]]) -> list[Rendered]:
    """Render the template once for each job, which is a mapping of its variables, including `messages`.

    If the template refuses a job, that job's result has an `error`. If the template is not valid Jinja or exceeds a
    limit, this raises SeqvizError.
    """
    limits.require_within(len(template), TEMPLATE_CHARACTERS, "characters of chat template", "Use a shorter one.")
    jobs = [{"add_generation_prompt": False, "tools": None, "documents": None, **job} for job in jobs]
    size = len(json.dumps(jobs, default=str, ensure_ascii=False))
    limits.require_within(size, RENDERED_CHARACTERS, "characters of messages", "Give fewer or shorter ones.")
    seconds = SECONDS + size // _CHARACTERS_PER_SECOND
    answer = _SANDBOX.ask({"template": template, "jobs": jobs, "seconds": seconds, "characters": RENDERED_CHARACTERS})
    if answer is None:
        raise SeqvizError(f"The chat template did not finish within {seconds} seconds. Look for a loop in it.")
    if "syntax" in answer:
        raise SeqvizError(f"The chat template is not valid Jinja ({answer['syntax']}). Fix it, or use the model's own.")
    if "too_large" in answer:
        raise SeqvizError(
            f"The chat template makes more than {RENDERED_CHARACTERS:,} characters, or needs too much memory. "
            "Look for a loop in it."
        )
    return [
        _extract_marks(result["text"]) if "text" in result else Rendered(error=result["error"])
        for result in answer["results"]
    ]


def _extract_marks(text: str) -> Rendered:
    """Remove the generation marks from the sandbox's output, and record the ranges that they enclosed."""
    parts = _MARK.split(text)  # text, mark, text, ..., text
    pieces, marks = parts[::2], parts[1::2]
    marked = []
    start = offset = 0
    for piece, mark in zip(pieces, marks, strict=False):
        offset += len(piece)
        if mark == _MARK_START:
            start = offset
        elif offset > start:
            marked.append((start, offset))
    # A template can write a lone surrogate, which no tokenizer accepts. Encoding replaces it with "?".
    return Rendered("".join(pieces).encode(errors="replace").decode(), tuple(marked))


class _Sandbox:
    """The child process. It starts on first use and serves every request, and restarts if a template kills it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh without killing the process, which after a fork belongs to the parent."""
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """Send a request and wait for its answer. Returns None if the process ran out of time."""
        with self._lock:
            process = self._running_process()
            assert process.stdin and process.stdout
            timer = threading.Timer(request["seconds"] * _WALL_SECONDS_PER_CPU_SECOND, process.kill)
            timer.start()
            line = ""
            try:
                with suppress(OSError):
                    print(json.dumps(request, default=str), file=process.stdin, flush=True)
                    line = process.stdout.readline()
            finally:
                timer.cancel()
                # With no whole answer, as after Ctrl-C, kill the process, or the next request would get this answer.
                if not line.endswith("\n"):
                    self.close()
            return json.loads(line) if line.endswith("\n") else None

    def _running_process(self) -> "subprocess.Popen[str]":
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("sandbox.py")), str(MEMORY_BYTES)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
            )
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


_SANDBOX = _Sandbox()
atexit.register(_SANDBOX.close)
if hasattr(os, "register_at_fork"):
    # A data loader's workers must not share their parent's pipes.
    os.register_at_fork(after_in_child=_SANDBOX.forget)
