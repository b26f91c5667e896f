"""Finding out which tokens read which, from backward passes. A gradient is exactly zero or not, with no tolerance."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from seqviz.core.run_lengths import Bools
from seqviz.tracing.recording import Recording
from seqviz.tracing.steps import AutogradEdge, ForwardStep

# In fp16, a gradient under 6e-8 becomes zero, and its path would pass for none. So gradients are scaled up as far as
# they go without overflowing, as in mixed-precision training. Powers of two change no digit in any dtype.
_SCALES = (2.0**13, 2.0**9, 2.0**5, 2.0, 2.0**-3, 2.0**-7)
_LARGEST_WEIGHT = 4  # times the first scale, this still fits in fp16


class NoGradientError(Exception):
    """No usable gradient could be had. The message says why."""


class Gradients:
    """Backward passes through the graph of one recorded forward pass."""

    def __init__(self, recording: Recording) -> None:
        self.rows = recording.rows
        self.sources = list(recording.sources)
        # Images take their tokens' places after the embedding, so the first layer's input is a source too.
        first_input = next((step.start for step in recording.steps if step.is_block and step.start), None)
        if first_input is not None:
            self.sources.append(first_input)
        output = AutogradEdge.of(*recording.output) if recording.output else None
        if output is None or not self.sources:
            raise NoGradientError("no gradient leads from an output for each token to the tokens' embeddings")
        self.output = output
        self._generator = torch.Generator().manual_seed(0)
        self._scales = list(_SCALES)  # those that have not overflowed yet

    def read_by(self, queries: Bools, up_to: ForwardStep | None = None) -> Bools:
        """Flag the tokens on which the model's output at `queries` depends, or else the output of the step `up_to`."""
        if up_to is not None:
            return self._reached(up_to.end, self.sources, queries)
        reached = self._reached(self.output, self.sources, queries)
        if queries.any() and not reached.any():
            raise NoGradientError("no gradient reaches the tokens' embeddings")
        return reached

    def read_within(self, step: ForwardStep, queries: Bools) -> Bools:
        """Flag the tokens of one step's input on which its output at `queries` depends."""
        return self._reached(step.end, [step.start] if step.start else [], queries)

    def _reached(self, end: AutogradEdge | None, starts: Sequence[AutogradEdge], queries: Bools) -> Bools:
        if end is None or not starts:
            return np.zeros(self.rows.total, dtype=bool)
        # The features get random weights, since a plain sum cancels in a normalisation.
        features = [1 if axis in end.axes else size for axis, size in enumerate(end.shape)]
        weights = torch.randn(features, generator=self._generator, device="cpu").clamp(
            -_LARGEST_WEIGHT, _LARGEST_WEIGHT
        )
        at_queries = self.rows.along(queries, end.shape, end.axes).to(end.device)
        while self._scales:
            seed = (weights * self._scales[0]).to(end.device, end.dtype) * at_queries
            largest = self._largest_gradients(end, starts, seed)
            if largest.isfinite().all():
                return (largest != 0).numpy()
            del self._scales[0]
        raise NoGradientError("the gradients hold NaN or infinity")

    def _largest_gradients(self, end: AutogradEdge, starts: Sequence[AutogradEdge], seed: Tensor) -> Tensor:
        """Run one backward pass, and return each token's largest gradient at any of the starts.  [tokens]"""
        largest = torch.zeros(self.rows.total, dtype=torch.float64, device="cpu")
        try:
            gradients = torch.autograd.grad(
                [end.edge], [start.edge for start in starts], [seed], retain_graph=True, allow_unused=True
            )
            for start, gradient in zip(starts, gradients, strict=True):
                if gradient is not None:
                    largest = largest.maximum(self.rows.by_token(gradient, start.axes).abs().amax(1).cpu())
        except RuntimeError as error:
            raise NoGradientError(first_words(error)) from error
        return largest


def first_words(error: BaseException) -> str:
    """An exception's type and the start of its message, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
