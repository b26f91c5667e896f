"""Which tokens can have influenced one token after each number of layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqviz.core import limits
from seqviz.core.layout import Layout, Tokens
from seqviz.core.layout.table import NO_SAMPLE
from seqviz.core.masks import Mask
from seqviz.core.masks.mask import Span
from seqviz.core.run_lengths import Bools, Ints

NEVER = -1
_MOST_TOKENS = 20_000_000
_REMEMBERED_STEPS = 256


@dataclass(frozen=True, eq=False)
class Reach:
    """The receptive field of one token.

    `depth[i]` is the fewest layers after which token `start + i` can have influenced `token`. It is 0 for the token
    itself, and NEVER for one that is out of reach after all the layers.
    """

    token: int
    start: int
    depth: NDArray[np.int16]
    layers: int

    def depths(self, indexes: Ints) -> NDArray[np.int16]:
        """Look up the depth of any tokens of the batch."""
        offset = indexes - self.start
        inside = (offset >= 0) & (offset < len(self.depth))
        return np.where(inside, self.depth[np.where(inside, offset, 0)], np.int16(NEVER))

    def within(self, layers: int) -> Ints:
        """List the tokens that are within reach after this many layers."""
        return np.flatnonzero((self.depth != NEVER) & (self.depth <= layers)) + self.start

    @cached_property
    def counts(self) -> Ints:
        """The number of tokens within reach after 0, 1, … L layers."""
        return np.cumsum(np.bincount(self.depth[self.depth != NEVER], minlength=self.layers + 1))

    @property
    def growing(self) -> Ints:
        """The numbers of layers at which tokens are added."""
        return np.flatnonzero(np.diff(self.counts)) + 1


def reach(masks: Sequence[Mask], token: int) -> Reach:
    """Trace a token's receptive field through the layers' masks, which are given first layer first.

    A token that is within reach stays so, because the residual stream carries it past any layer.
    """
    start, stop = _connected_span(set(masks), token)
    limits.require_within(stop - start, _MOST_TOKENS, "connected tokens", "Use a shorter sample.")
    itself = np.arange(start, stop) == token
    depth = np.where(itself, 0, NEVER).astype(np.int16)
    # A set of tokens is held as packed bits, so that it can be a dictionary key. Layer schedules repeat and reach
    # soon stops growing, so most steps have been taken before.
    known_steps: dict[tuple[Mask, bytes], bytes] = {}

    def unpack(tokens: bytes) -> Bools:
        return np.unpackbits(np.frombuffer(tokens, dtype=np.uint8), count=stop - start).view(bool)

    def add_keys_seen(mask: Mask, tokens: bytes) -> bytes:
        if (mask, tokens) not in known_steps:
            if len(known_steps) > _REMEMBERED_STEPS:
                known_steps.clear()
            flags = unpack(tokens)
            known_steps[mask, tokens] = np.packbits(mask.seen_by(flags, start) | flags).tobytes()
        return known_steps[mask, tokens]

    previous = only_itself = np.packbits(itself).tobytes()
    for layers in range(1, len(masks) + 1):
        # Influence is traced back from the last layer: on a mixed schedule the order matters.
        reached = only_itself
        for mask in reversed(masks[:layers]):
            reached = add_keys_seen(mask, reached)
        if reached != previous:
            depth[unpack(reached) & (depth == NEVER)] = layers
            previous = reached
    return Reach(token, start, depth, len(masks))


@dataclass(frozen=True, eq=False)
class Sources:
    """The tokens that reach one token, grouped by their relation to it. Padding is in no group."""

    own: Ints  # those of its sample, which include the next two groups
    later_frames: Ints  # those in later frames of its item or of a copy of it; in text, a frame is a token
    later_parts: Ints  # those in its sample's other items, further on in the sequence
    foreign: Ints  # those of any other sample; if the token is padding, those of any sample at all


def sources(layout: Layout, token: int, reached: Ints) -> Sources:
    """Group the tokens in `reached` by their relation to `token`."""
    segments, target, others = layout.segments, layout.tokens(token), layout.tokens(reached)

    def shares(column: Ints) -> Bools:
        return column[others.segment] == column[target.segment]

    is_real = segments.sample[others.segment] != NO_SAMPLE
    same_sample = is_real & shares(segments.sample)
    # Each camera of a rig is a kind of its own, but together they are one item, and they film at the same time.
    is_camera = np.array([kind.camera is not None for kind in layout.kinds])[segments.kind]
    both_in_rigs = is_camera[target.segment] & is_camera[others.segment]
    same_item = (shares(segments.kind) | both_in_rigs) & shares(segments.item)
    # Text can come in several runs that each count from 0, so only a grid's frame number says what is simultaneous.
    is_grid = (segments.height * segments.width > 1)[target.segment]
    in_later_frame = others.frame > target.frame
    same_frame = same_item & is_grid & (others.frame == target.frame)
    later = same_sample & np.where(both_in_rigs & same_item, in_later_frame, (reached > token) & ~same_frame)

    def time_of(tokens: Tokens) -> NDArray[Any]:
        """Return each token's time, without the offset that puts one camera after another."""
        in_rig = is_camera[tokens.segment]
        if not in_rig.any():
            return layout.positions(tokens)[0]
        of_first_camera = layout.times(tokens.segment, tokens.frame - segments.offset[tokens.segment])
        return np.where(in_rig, of_first_camera, layout.positions(tokens)[0])

    # A clean copy of a clip, as in teacher forcing, comes earlier in the sequence but holds the later frames too.
    in_other_clip = same_sample & (is_grid | both_in_rigs) & shares(segments.modality) & ~same_item & in_later_frame
    later_in_other_clip = in_other_clip & (time_of(others) > time_of(target)) & (reached < token)
    return Sources(
        own=reached[same_sample],
        later_frames=reached[(later & same_item) | later_in_other_clip],
        later_parts=reached[later & ~same_item],
        foreign=reached[is_real & ~same_sample],
    )


def _connected_span(masks: set[Mask], token: int) -> Span:
    """Widen a span around the token until none of its queries sees a key outside it."""
    start, stop = token, token + 1
    while True:
        blocks_by_mask = [mask.blocks.within(start, stop, 0, mask.length) for mask in masks]
        keys_start = min(int(blocks.k0.min(initial=start)) for blocks in blocks_by_mask)
        keys_stop = max(int(blocks.k1.max(initial=stop)) for blocks in blocks_by_mask)
        if (keys_start, keys_stop) == (start, stop):
            return start, stop
        start, stop = keys_start, keys_stop
