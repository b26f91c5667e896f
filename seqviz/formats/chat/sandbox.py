"""The process in which chat templates run. It answers each line of JSON on its input with one on its output.

Jinja's sandbox keeps a template from files and objects, but not from time or memory: one expression can ask for a
terabyte. Only a process can be held to limits and ended. It imports nothing of seqviz, so that it starts quickly.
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

# Unicode keeps these two for a program's own use.
MARK_START, MARK_STOP = "\ufdd0", "\ufdd1"


class _GenerationMarks(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("marked"), [], [], body, lineno=line)

    def marked(self, caller: Callable[[], str]) -> str:
        return f"{MARK_START}{caller()}{MARK_STOP}"


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    """With the settings and helpers that transformers gives a template."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationMarks, loopcontrols]
    )
    jinja.filters["tojson"] = lambda value, ensure_ascii=False, **options: json.dumps(
        value, ensure_ascii=ensure_ascii, **options
    )
    jinja.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return jinja.from_string(source)


def _answers(source: str, jobs: list[dict[str, Any]], room: int) -> dict[str, Any]:
    try:
        template = _compiled(source)
    except (TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
        return {"syntax": f"line {getattr(error, 'lineno', 1)}: {error}"[:300]}
    results = []
    for variables in jobs:
        try:
            chunks = []
            for chunk in template.generate(variables):
                if (room := room - len(chunk)) < 0:
                    raise MemoryError
                chunks.append(chunk)
            results.append({"text": "".join(chunks)})
        except MemoryError:
            raise
        except Exception as error:  # a template can raise anything
            results.append({"error": (str(error) or type(error).__name__)[:300]})
    return {"results": results}


def _serve(memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Not every system has these limits. The caller's clock still ends the process.
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    for line in sys.stdin:
        request = json.loads(line)
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
        try:
            answer = json.dumps(_answers(request["template"], request["jobs"], request["characters"]))
        except MemoryError:
            answer = json.dumps({"too_large": True})
        print(answer, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
