"""Where tokens come from.

A *source* is a tensor whose elements may become tokens: an input of the model, or something made on the way, such as
a class token. A *label* is one integer that names a source and one of its elements.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

import torch
from torch import Tensor

from seqviz.core.run_lengths import Ints

ELEMENT_BITS = 36  # a label is `source number << ELEMENT_BITS | flat index of the element`
NO_TOKEN = 0  # the label of what comes from no input, such as a parameter
UNWRITTEN = -1  # the label of a slot of a buffer that nothing was written to, as in a static cache


class Made(Enum):
    """How a source came about."""

    INPUT = auto()
    LOOKED_UP = auto()  # ids that the model built itself, such as a decoder's from the labels
    MERGED = auto()  # several tokens became one, as behind a vision tower
    ADDED = auto()  # rows that stand for no input of their own: class tokens, registers, copies of one vector
    EMPTY_SLOTS = auto()  # unwritten slots that attention read all the same


@dataclass(eq=False)
class Source:
    number: int
    name: str  # such as `hidden_states`, or `vision_tokens.1` for the second tensor of a list
    shape: tuple[int, ...]
    made: Made = Made.INPUT
    ids: Ints | None = None  # flat, once the source has been looked up in an embedding table
    replaced: Ints | None = None  # the labels of tokens that the model overwrote with a learnt vector
    was_attended: bool = False
    # Pairs of flat arrays: this source's elements, and the labels of the tokens that they were merged or written into.
    destinations: list[tuple[Ints, Ints]] = field(default_factory=list)
    received: set["Source"] = field(default_factory=set)  # the sources that went into this one, however indirectly

    @property
    def first_label(self) -> int:
        return self.number << ELEMENT_BITS

    def labels(self) -> Tensor:
        return torch.arange(math.prod(self.shape), device="cpu").add_(self.first_label).reshape(self.shape)


class Sources:
    """All the sources of one recording, by number."""

    def __init__(self) -> None:
        self.by_number: dict[int, Source] = {}
        self.next_number = 1

    def add(self, name: str, shape: tuple[int, ...], made: Made = Made.INPUT) -> Source:
        source = Source(self.next_number, name, shape, made)
        self.by_number[source.number] = source
        self.next_number += 1
        return source

    def of(self, label: int) -> Source | None:
        return self.by_number.get(label >> ELEMENT_BITS)

    def among(self, labels: Tensor) -> list[Source]:
        """The sources that these labels name."""
        numbers = labels >> ELEMENT_BITS
        if not numbers.numel():
            return []
        lowest, highest = (int(number) for number in numbers.aminmax())
        present = [lowest] if lowest == highest else numbers.unique_consecutive().unique().tolist()
        return [self.by_number[number] for number in present if number in self.by_number]

    def send(self, labels: Tensor, destinations: Tensor) -> None:
        """Note that each of these tokens went into the token that has the label at the same place of `destinations`."""
        pairs = torch.stack(torch.broadcast_tensors(labels, destinations)).flatten(1)
        pairs = pairs[:, (pairs > NO_TOKEN).all(0)]
        # A token's features all carry the same pair of labels.
        is_new = torch.ones(pairs.shape[1], dtype=torch.bool, device="cpu")
        is_new[1:] = (pairs[:, 1:] != pairs[:, :-1]).any(0)
        sent, received = pairs[:, is_new]
        for source in self.among(sent):
            is_from_source = sent >> ELEMENT_BITS == source.number
            elements = sent[is_from_source] - source.first_label
            source.destinations.append((elements.numpy(), received[is_from_source].numpy()))
            for destination in self.among(received[is_from_source]):
                destination.received |= {source, *source.received}
