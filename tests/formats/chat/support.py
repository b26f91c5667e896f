"""Real tokenizers and templates, and what the tests of chat ask of a batch."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import seqviz

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TRL = find_spec("trl")
TEMPLATES = (
    {path.stem: path for path in sorted(Path(_TRL.origin).parent.glob("chat_templates/*.jinja"))} if _TRL else {}
)


@cache
def smollm2():
    transformers = pytest.importorskip("transformers")
    try:
        return transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    except OSError:
        pytest.skip(f"{SMOLLM2} cannot be fetched")


def said(*contents, system=None):
    """Questions and answers in turn."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": each} for n, each in enumerate(contents)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def alarms(findings):
    return {each.rule for each in findings if each.severity != "note"}


def checked(batch, tokenizer, **context):
    return seqviz.check(dict(batch), context, tokenizer=tokenizer)
