"""What a model really does with a batch. docs/tracing.md describes it."""

from seqviz.tracing.traced import trace

__all__ = ["trace"]
