"""Which tokens can have influenced one token after each number of layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.layout import Layout
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Bools, Ints

NEVER = -1
_MOST_TOKENS = 20_000_000
_REMEMBERED_STEPS = 256


@dataclass(frozen=True, eq=False)
class Reach:
    """`depth[i]` is the fewest layers after which token `start + i` has influence; 0 for the token itself."""

    token: int
    start: int
    depth: NDArray[np.int16]
    layers: int

    def depths(self, indexes: Ints) -> NDArray[np.int16]:
        place = indexes - self.start
        inside = (place >= 0) & (place < len(self.depth))
        return np.where(inside, self.depth[np.where(inside, place, 0)], np.int16(NEVER))

    def within(self, layers: int) -> Ints:
        return np.flatnonzero((self.depth != NEVER) & (self.depth <= layers)) + self.start

    @cached_property
    def counts(self) -> Ints:
        """Tokens within reach after 0, 1, … L layers."""
        return np.cumsum(np.bincount(self.depth[self.depth != NEVER], minlength=self.layers + 1))

    @property
    def growing(self) -> Ints:
        """The numbers of layers at which tokens are added."""
        return np.flatnonzero(np.diff(self.counts)) + 1


def reach(masks: Sequence[Mask], token: int) -> Reach:
    """`masks` are the layers' own, first layer first. The residual stream carries a token past any layer."""
    start, stop = _connected_span(set(masks), token)
    limits.require_within(stop - start, _MOST_TOKENS, "connected tokens", "Use a shorter sample.")
    itself = np.arange(start, stop) == token
    depth = np.where(itself, 0, NEVER).astype(np.int16)
    # Schedules repeat and reach soon fills up, so most steps have been taken before.
    known: dict[tuple[Mask, bytes], bytes] = {}

    def marked(bits: bytes) -> Bools:
        return np.unpackbits(np.frombuffer(bits, dtype=np.uint8), count=stop - start).view(bool)

    def step(mask: Mask, bits: bytes) -> bytes:
        if (mask, bits) not in known:
            if len(known) > _REMEMBERED_STEPS:
                known.clear()
            known[mask, bits] = np.packbits(mask.seen_by(marked(bits), start) | marked(bits)).tobytes()
        return known[mask, bits]

    before = first = np.packbits(itself).tobytes()
    for layers in range(1, len(masks) + 1):
        # Influence is traced back from the last layer: on a mixed schedule the order matters.
        bits = first
        for mask in reversed(masks[:layers]):
            bits = step(mask, bits)
        if bits != before:
            depth[marked(bits) & (depth == NEVER)], before = layers, bits
    return Reach(token, start, depth, len(masks))


@dataclass(frozen=True, eq=False)
class Sources:
    """Tokens that reach one token, by how they stand to it. Padding is in none."""

    own: Ints  # of its sample
    later_frames: Ints  # of its own item; in text, a frame is a token
    later_parts: Ints  # of its sample's other items, further on in the sequence
    foreign: Ints  # of any other sample; for padding, of any sample at all


def sources(layout: Layout, token: int, reached: Ints) -> Sources:
    table, this, others = layout.segments, layout.tokens(token), layout.tokens(reached)
    sample, kind, item = (each[others.segment] == each[this.segment] for each in (table.sample, table.kind, table.item))
    real = table.sample[others.segment] != NO_SAMPLE
    own, same_item = real & sample, kind & item
    # Text can come in several runs that each count from 0, so only a grid's frame number says what is simultaneous.
    together = (others.frame == this.frame) & (table.height * table.width > 1)[this.segment]
    later = own & (reached > token) & ~(same_item & together)
    return Sources(reached[own], reached[later & same_item], reached[later & ~same_item], reached[real & ~sample])


def _connected_span(masks: set[Mask], token: int) -> Span:
    """A span around the token whose queries see nothing outside it."""
    start, stop = token, token + 1
    while True:
        rows = [mask.blocks.within(start, stop, 0, mask.length) for mask in masks]
        wider = min(int(row.k0.min(initial=start)) for row in rows), max(int(row.k1.max(initial=stop)) for row in rows)
        if wider == (start, stop):
            return wider
        start, stop = wider
