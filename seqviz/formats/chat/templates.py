"""Rendering messages with a chat template. A template is code, so it runs in a sandbox, within limits."""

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
SECONDS = 3  # of processor time, and one more for each `_CHARACTERS_A_SECOND` of messages
MEMORY_BYTES = 1024**3
_CHARACTERS_A_SECOND = 200_000
_PATIENCE = 10  # on a busy machine, the clock runs this many times faster than a process
_MARKS = re.compile("([\ufdd0\ufdd1])")  # as sandbox.py writes them

Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Rendered:
    text: str = ""
    marked: tuple[tuple[int, int], ...] = ()  # the characters inside `{% generation %}` marks
    error: str = ""  # why the template refused these messages


def render(template: str, messages: Messages, **variables: Any) -> Rendered:
    """As `apply_chat_template` does. Pass a tokenizer's `named_tokens` among the variables."""
    (rendered,) = render_all(template, [{**variables, "messages": messages}])
    if rendered.error:
        raise SeqvizError(f"The chat template refuses these messages ({rendered.error}). Change them, or the template.")
    return rendered


def render_all(template: str, jobs: Sequence[Mapping[str, Any]]) -> list[Rendered]:
    """Each job holds the variables of one rendering, `messages` among them. One that fails has an `error`."""
    limits.require_within(len(template), TEMPLATE_CHARACTERS, "characters of chat template", "Use a shorter one.")
    jobs = [{"add_generation_prompt": False, "tools": None, "documents": None, **job} for job in jobs]
    size = len(json.dumps(jobs, default=str, ensure_ascii=False))
    limits.require_within(size, RENDERED_CHARACTERS, "characters of messages", "Give fewer or shorter ones.")
    seconds = SECONDS + size // _CHARACTERS_A_SECOND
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
    return [_unmarked(each["text"]) if "text" in each else Rendered(error=each["error"]) for each in answer["results"]]


def _unmarked(text: str) -> Rendered:
    parts = _MARKS.split(text)
    spans, start, place = [], 0, 0
    for before, mark in zip(parts[::2], parts[1::2], strict=False):
        place += len(before)
        if mark == "\ufdd0":
            start = place
        elif place > start:
            spans.append((start, place))
    # A lone surrogate, which a template can write, is no text that a tokenizer takes.
    return Rendered("".join(parts[::2]).encode(errors="replace").decode(), tuple(spans))


class _Sandbox:
    """One process serves every rendering, until a template makes it end."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if the time ran out."""
        with self._lock:
            process = self._running()
            assert process.stdin and process.stdout
            clock = threading.Timer(request["seconds"] * _PATIENCE, process.kill)
            clock.start()
            line = ""
            try:
                with suppress(OSError):
                    print(json.dumps(request, default=str), file=process.stdin, flush=True)
                    line = process.stdout.readline()
            finally:
                clock.cancel()
                # After an interruption too, or the next request would get this one's answer.
                if not line.endswith("\n"):
                    self.close()
            return json.loads(line) if line.endswith("\n") else None

    def _running(self) -> "subprocess.Popen[str]":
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
