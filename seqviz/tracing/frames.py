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


def kernel_call(frame: FrameType) -> tuple[str, dict[str, Any]] | None:
    """The kind and the arguments of the attention kernel that starts in this frame, or None for any other function."""
    kind = _kind(frame.f_code)
    is_dispatched = frame.f_back is not None and frame.f_back.f_code.co_name == _DISPATCH
    if kind == "fused" or not (kind or is_dispatched):
        return None
    given = _arguments(frame)
    if given and (kind or "causal" in given):
        return kind or "flash", given
    return None


def fused_package(frame: FrameType) -> str | None:
    """The package of fused recurrent or convolution kernels that this frame's function belongs to, if any."""
    if _kind(frame.f_code) != "fused":
        return None
    return _FUSED.findall(frame.f_code.co_filename)[0]


def starts_compiled_code(frame: FrameType) -> bool:
    """Whether this frame is the wrapper that `torch.compile` puts around a function or a module."""
    return frame.f_code.co_qualname.startswith("_TorchDynamoContext.__call__.<locals>.") and "args" in frame.f_locals


def compiled_kernel_call(frame: FrameType) -> tuple[str, dict[str, Any]] | None:
    """As `kernel_call`, for the wrapper of `torch.compile(flex_attention)`, which is how FlexAttention is used."""
    values = frame.f_locals
    function = inspect.unwrap(values["fn"])
    if not inspect.isfunction(function) or _kind(function.__code__) != "flex":
        return None
    return "flex", dict(inspect.signature(function).bind(*values["args"], **values["kwargs"]).arguments)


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
            if package := fused_package(frame):
                fused(package)
            elif kernel := kernel_call(frame):
                inside.append(frame)
                enter(*kernel)

    before: Any = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        # cProfile installs itself from C, and is no function.
        sys.setprofile(before if callable(before) else None)
        if not callable(before) and hasattr(before, "enable"):
            before.enable()
