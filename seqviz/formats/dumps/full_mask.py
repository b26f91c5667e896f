"""A dump's mask of pairs, as blocks, and what it says of each token. No array here is larger than a strip of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.dense import BLOCKS_AT, strip_blocks, strips
from seqviz.core.masks.shapes import between_diagonals, keys_per_query, queries_per_key
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import Array, Field
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.keys import DumpInputs

# A row with more runs of unseen keys than this is striped, unless its ids say that they are padding.
_MOST_GAPS = 32


@dataclass(frozen=True, eq=False)
class FullMask:
    mask: Mask  # over all rows, without cached keys; a pair counts as allowed if any head allows it
    keyless: Bools  # [N]
    inverted: Bools  # [rows]
    not_additive: Bools  # [rows]
    padding: Bools  # [N]
    given: GivenMask | None = None  # unless it was a tensor

    def blocks(self) -> Blocks:
        return self.mask.blocks


def first_own_key(inputs: DumpInputs, keys: int, width: int) -> int:
    """After the keys of a KV cache. A static cache also has empty slots after the batch's own."""
    spare, cached = keys - width, inputs.flat("cache_position")
    past = int(cached[0]) if cached is not None and len(cached) else inputs.model_config.past_length
    return past if past is not None and 0 <= past <= spare else spare


def of_given(inputs: DumpInputs, row_lens: Ints, ids: Ints | None) -> FullMask:
    field, rows, width = inputs["attention_mask"], len(row_lens), int(row_lens[0])
    given: GivenMask = field.raw
    length, first = given.length, given.rows[0].first_query
    # BAGEL's BlockMask also covers padding that is not in its tensors.
    fits = width in (length, length - first) or (inputs.traits.splits and width < length)
    if not fits or (row_lens != width).any() or len(given.rows) not in (1, rows):
        raise SeqvizError(
            f"{field.key}: it has {length - first:,} queries in each of {len(given.rows):,} rows, but the batch is "
            f"[{rows}, {width}]. Build it for this batch."
        )
    inputs.note("attention_mask", given.note)
    top = first if width == length - first else 0
    left = first_own_key(inputs, length, width) if top else 0
    own = [mask.blocks.within(top, top + width, left, left + width).shifted(-top, -left) for mask in given.rows]
    cached = np.arange(top, top + width) < first
    keyless = np.stack([keys_per_query(mask)[top : top + width] == 0 for mask in given.rows]) & ~cached
    return _full_mask(inputs, own, own, keyless, np.zeros(len(own), dtype=bool), rows, ids, given, cached)


def of_tensor(
    inputs: DumpInputs, field: Field, rows: int, ids: Ints | None, keeps_by: Callable[[bool], Callable[[Array], Bools]]
) -> FullMask:
    """`field` is [1 or rows, heads, Q, K]. `keeps_by` gives the reading of values that are, or are not, additive."""
    count, heads, width, keys = field.shape
    count = 1 if field.repeats(0) else count
    limits.require_within(count * width * width, bounds.MASK_CELLS, "pairs in a mask", "Save fewer rows.")
    past = first_own_key(inputs, keys, width)

    def parts(row: int) -> "map[Array]":
        return map(field.part, ((row, head, part) for head in range(heads) for part in strips(width, keys)))

    kind = field.part((0, 0, 0)).dtype.kind
    lowest = (float(part.min()) for row in range(count) for part in parts(row))
    keeps = keeps_by(kind == "f" or (kind != "b" and min(lowest) <= BLOCKS_AT))
    keyless, not_additive = np.zeros((count, width), dtype=bool), np.zeros(count, dtype=bool)

    def blocks_of(row: int, reading: Callable[[Array], Bools]) -> Blocks:
        def strip(queries: slice) -> Bools:
            allowed = np.zeros((queries.stop - queries.start, width), dtype=bool)
            for head in range(heads):
                kept = reading(field.part((row, head, queries)))
                keyless[row, queries] |= ~kept.any(axis=1) & (reading is keeps)
                allowed |= kept[:, past : past + width]
            return allowed

        return strip_blocks(strip, width, width)

    own, meant = [], []
    for row in range(count):
        if kind == "f" and all(((part == 0) | (part == 1)).all() for part in parts(row)):
            not_additive[row] = any(part.any() for part in parts(row))
        own.append(blocks_of(row, keeps))
        meant.append(blocks_of(row, lambda values: values == 1) if not_additive[row] else own[-1])
    return _full_mask(inputs, own, meant, keyless, not_additive, rows, ids, None, np.zeros(width, dtype=bool))


def _end_to_end(rows: Sequence[Blocks], width: int) -> Mask:
    limits.require_within(sum(map(len, rows)), limits.KEY_RUNS, "runs of keys", "Save fewer rows of this mask.")
    return Mask(len(rows) * width, Blocks.join(*(own.shifted(n * width, n * width) for n, own in enumerate(rows))))


def _full_mask(
    inputs: DumpInputs,
    own: list[Blocks],
    meant: list[Blocks],
    keyless: Bools,
    not_additive: Bools,
    rows: int,
    ids: Ints | None,
    given: GivenMask | None,
    cached: Bools,
) -> FullMask:
    """The lists and flags are for each row, or for one that all share. `cached` tokens are keys alone."""
    width = len(cached)
    mask = _end_to_end(meant, width)
    keys, queries = (count(mask).reshape(-1, width) for count in (keys_per_query, queries_per_key))
    itself = keys_per_query(between_diagonals(mask, 0, 0)).reshape(-1, width) > 0

    # Padding is seen by no one. Tokens that others see, but that do not see themselves, tell of an inverted mask.
    blind = ~itself & ~cached
    odd = (blind & (queries > 0)).sum(axis=1)
    inverted = (odd > 0) & (2 * odd >= blind.sum(axis=1))
    if inverted.any():
        inverted &= keys_per_query(between_diagonals(mask, 1, width)).reshape(-1, width).any(axis=1)
        keys, queries = (np.where(inverted[:, None], width - each, each) for each in (keys, queries))
        itself = itself ^ inverted[:, None]

    def each_row(array: Bools) -> Bools:
        return np.broadcast_to(array, (rows, *array.shape[1:]))

    # To keep NaN away, transformers lets the queries of left padding see every key.
    opened = np.logical_and.accumulate(keys == width, axis=1)
    opened &= ~opened[:, -1:]
    hidden = each_row((queries == opened.sum(axis=1, keepdims=True)) & ~cached)
    alone = each_row(itself & (keys == 1) & (queries == 1))
    padding = _padding(hidden, alone.ravel(), ids, inputs.model_config.pad_token_id)
    whole = _end_to_end(own * (rows // len(own)), width)
    return FullMask(whole, each_row(keyless).ravel(), each_row(inverted), each_row(not_additive), padding, given)


def _padding(hidden: Bools, alone: Bools, ids: Ints | None, pad: int | None) -> Bools:
    """From [rows, Q] keys that no real query sees, and [N] tokens that see and are seen by only themselves."""
    width = hidden.shape[1]
    striped = np.count_nonzero(np.diff(hidden, axis=1), axis=1) > 2 * _MOST_GAPS
    padding = hidden.flatten()
    if striped.any():
        inner = (
            ~np.logical_and.accumulate(hidden, axis=1) & ~np.logical_and.accumulate(hidden[:, ::-1], axis=1)[:, ::-1]
        )
        doubtful = (inner & hidden & striped[:, None]).ravel()
        padding[doubtful] = ids is not None and (ids[doubtful] == (ids[doubtful][0] if pad is None else pad)).all()
    if ids is None:
        return padding
    repeated = (np.roll(alone, 1) & (np.roll(ids, 1) == ids)) | (np.roll(alone, -1) & (np.roll(ids, -1) == ids))
    # Without the pad's id, a lone token counts as padding only beside its like, or at the start of a row.
    repeated[::width] = True
    return padding | (alone & (repeated if pad is None else ids == pad))
