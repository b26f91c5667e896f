"""The child process in which chat templates run. `templates.py` starts it, and is its only client.

Jinja's sandbox keeps a template away from files and Python objects, but it does not limit time or memory: one
expression can ask for a terabyte. Only a process can be given such limits, and be killed. This file imports nothing
from seqviz, so that it starts quickly.

Each line on stdin is a JSON request with `template`, `jobs` (the variables of each rendering), and the limits
`seconds` and `characters`. Each line on stdout is a JSON answer in one of three forms:

    {"results": [{"text": ...}, {"error": ...}]}    one entry for each job
    {"syntax": "line 3: ..."}                       the template does not compile
    {"too_large": true}                             it ran out of characters or memory
"""

import json
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

# These surround the text of each `{% generation %}` block. Unicode reserves them for use inside a program.
MARK_START, MARK_STOP = "\ufdd0", "\ufdd1"
_MAX_ERROR_CHARACTERS = 300


class _GenerationMarks(Extension):
    """The `{% generation %}` tag of transformers, with which a template marks the text that the assistant writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("marked"), [], [], body, lineno=line)

    def marked(self, caller: Callable[[], str]) -> str:
        return f"{MARK_START}{caller()}{MARK_STOP}"


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    """Compile a template with the same settings and helper functions that transformers gives it."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationMarks, loopcontrols]
    )
    jinja.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
        value, ensure_ascii=ensure_ascii, **options
    )
    jinja.globals.update(raise_exception=_raise_exception, strftime_now=lambda form: datetime.now().strftime(form))
    return jinja.from_string(source)


def _render_jobs(source: str, jobs: list[dict[str, Any]], characters_left: int) -> dict[str, Any]:
    """Render the template once for each job. Raises MemoryError once all the output exceeds `characters_left`."""
    try:
        template = _compile(source)
    except (TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
        return {"syntax": f"line {getattr(error, 'lineno', 1)}: {error}"[:_MAX_ERROR_CHARACTERS]}
    results = []
    for variables in jobs:
        try:
            chunks = []
            for chunk in template.generate(variables):
                characters_left -= len(chunk)
                if characters_left < 0:
                    raise MemoryError
                chunks.append(chunk)
            results.append({"text": "".join(chunks)})
        except MemoryError:
            raise
        except Exception as error:  # a template can raise anything
            results.append({"error": (str(error) or type(error).__name__)[:_MAX_ERROR_CHARACTERS]})
    return {"results": results}


def _serve(memory_bytes: int) -> None:
    # Ctrl-C reaches the whole process group, and it is the parent that decides what to do about it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Not every operating system has these limits. The parent's timer kills a stuck process in any case.
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    for line in sys.stdin:
        request = json.loads(line)
        if hasattr(signal, "setitimer"):
            # The signal ends this process once the request has used its CPU time.
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
        try:
            answer = json.dumps(_render_jobs(request["template"], request["jobs"], request["characters"]))
        except MemoryError:
            answer = json.dumps({"too_large": True})
        print(answer, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
