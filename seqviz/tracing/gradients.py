"""Who reads whom, from backward passes. A gradient is exactly zero or it is not, so there is no tolerance."""

from collections.abc import Sequence

import numpy as np
import torch

from seqviz.core.run_lengths import Bools
from seqviz.tracing.recording import Recording
from seqviz.tracing.steps import AutogradEdge, ForwardStep


class NoGradientError(Exception):
    """It says why."""


class Gradients:
    def __init__(self, recording: Recording) -> None:
        self.rows = recording.rows
        output = AutogradEdge.of(*recording.output) if recording.output else None
        # Images take their tokens' places after the embedding, so the first layer's input is a source too.
        first = next((step.start for step in recording.steps if step.is_block and step.start), None)
        self.sources = [*recording.sources, *filter(None, [first])]
        if output is None or not self.sources:
            raise NoGradientError("no gradient leads from an output for each token to the tokens' embeddings")
        self.output = output
        self._generator = torch.Generator().manual_seed(0)

    def read_by(self, queries: Bools, up_to: ForwardStep | None = None) -> Bools:
        """The tokens on which the model's output at these depends, or else that step's."""
        if up_to is not None:
            return self._reached(up_to.end, self.sources, queries)
        reached = self._reached(self.output, self.sources, queries)
        if queries.any() and not reached.any():
            raise NoGradientError("no gradient reaches the tokens' embeddings")
        return reached

    def read_within(self, step: ForwardStep, queries: Bools) -> Bools:
        """The same from one step's output to its own input."""
        return self._reached(step.end, [*filter(None, [step.start])], queries)

    def _reached(self, end: AutogradEdge | None, starts: Sequence[AutogradEdge], queries: Bools) -> Bools:
        reached = np.zeros(self.rows.total, dtype=bool)
        if end is None or not starts:
            return reached
        # Random weights, since a plain sum cancels in a normalisation.
        features = [1 if axis in end.axes else size for axis, size in enumerate(end.shape)]
        weights = torch.randn(features, generator=self._generator).to(end.device, end.dtype)
        seed = weights * self.rows.along(queries, end.shape, end.axes).to(end.device)
        try:
            found = torch.autograd.grad(
                [end.edge], [start.edge for start in starts], [seed], retain_graph=True, allow_unused=True
            )
        except (RuntimeError, NotImplementedError) as error:
            raise NoGradientError(first_words(error)) from error
        for start, gradient in zip(starts, found, strict=True):
            if gradient is not None:
                largest = self.rows.by_token(gradient, start.axes).abs().amax(1)
                if not largest.isfinite().all():
                    raise NoGradientError("the gradients hold NaN or infinity")
                reached |= (largest != 0).cpu().numpy()
        return reached


def first_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
