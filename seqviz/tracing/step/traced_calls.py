"""The part of a batch that holds a step's calls of the model in other shapes. Importing this loads no torch."""

from dataclasses import dataclass

from seqviz.core.batch import Batch


@dataclass(frozen=True, eq=False)
class TracedCalls:
    """The calls on some of a batch's tokens, or on all in another order. Each is a batch with measured masks."""

    batches: tuple[Batch, ...]
