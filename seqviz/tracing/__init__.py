"""Measuring what a model really does with a batch. docs/guides/tracing.md describes it."""

from typing import TYPE_CHECKING

from seqviz.core.lazy import import_on_first_use

if TYPE_CHECKING:
    from seqviz.tracing.recorder.recording import Recording, record
    from seqviz.tracing.traced import trace
else:
    # It loads torch, which a page that only offers to measure does not need.
    __getattr__, __dir__ = import_on_first_use(
        __name__,
        {
            "Recording": "seqviz.tracing.recorder.recording:Recording",
            "record": "seqviz.tracing.recorder.recording:record",
            "trace": "seqviz.tracing.traced:trace",
        },
    )

__all__ = ["Recording", "record", "trace"]
