"""What a model really does with a batch. docs/guides/tracing.md describes it."""

from typing import Any

from seqviz.core.registry import resolve


def __getattr__(name: str) -> Any:
    # It loads torch, which a page that only offers to measure has no need of.
    if name == "trace":
        return resolve("seqviz.tracing.traced:trace")
    raise AttributeError(f"module 'seqviz.tracing' has no attribute {name!r}")
