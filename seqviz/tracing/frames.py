"""Noticing the kernels that are plain Python functions, which a torch function mode does not see."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from torch import Tensor

_FLASH = re.compile(r"flash_attn(_varlen)?(_(qkv|kv)packed)?_func$")
_DISPATCH = "_flash_attention_forward"  # transformers' own, which calls whichever kernel it has loaded
_FUSED = re.compile(r"[/\\](mamba_ssm|causal_conv1d|fla|[^/\\]*--(?:mamba-ssm|causal-conv1d|fla))[/\\]")


@lru_cache(maxsize=8192)
def _kind(code: CodeType) -> str:
    in_torch = "/torch/nn/attention/" in code.co_filename.replace("\\", "/")
    if in_torch and code.co_name in ("flex_attention", "varlen_attn"):
        return "flex" if code.co_name == "flex_attention" else "varlen"
    if _FLASH.search(code.co_name):
        return "flash"
    return "fused" if _FUSED.search(code.co_filename) else ""


def _arguments(frame: FrameType) -> dict[str, Any]:
    """With the first two tensors under `query` and `key`. A packed tensor stands for both."""
    names, rest, keywords, values = inspect.getargvalues(frame)
    given = {name: values[name] for name in names} | (values[keywords] if keywords else {})
    tensors = [each for each in (*(values[rest] if rest else ()), *given.values()) if isinstance(each, Tensor)]
    floats = [each for each in tensors if each.is_floating_point() and each.ndim > 2]
    return given | {"query": floats[0], "key": floats[:2][-1]} if floats else {}


@contextmanager
def watching(
    enter: Callable[[str, dict[str, Any]], None], leave: Callable[[Any], None], fused: Callable[[str], None]
) -> Iterator[None]:
    """In this thread, report each outermost call of an attention kernel, and each call into a package of fused ones."""
    inside: list[FrameType] = []

    def profile(frame: FrameType, event: str, result: Any) -> None:
        if inside:
            if event == "return" and frame is inside[0]:
                inside.clear()
                leave(result)
        elif event == "call":
            kind = _kind(frame.f_code)
            if kind == "fused":
                fused(_FUSED.findall(frame.f_code.co_filename)[0])
            elif kind or (frame.f_back and frame.f_back.f_code.co_name == _DISPATCH):
                given = _arguments(frame)
                if given and (kind or "causal" in given):
                    inside.append(frame)
                    enter(kind or "flash", given)

    before: Any = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        # cProfile installs itself from C, and is no function.
        sys.setprofile(before if callable(before) else None)
        if not callable(before) and hasattr(before, "enable"):
            before.enable()
