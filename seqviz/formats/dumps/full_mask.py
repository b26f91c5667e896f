"""Reading a mask of query-key pairs into blocks, and finding the padding and the faults that it shows.

A dense mask can be huge, so it is read in strips of queries. No array here is larger than one strip.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Blocks, Mask
from seqviz.core.masks.dense import BLOCKS_AT, strip_blocks, strips
from seqviz.core.masks.shapes import between_diagonals, keys_per_query, queries_per_key
from seqviz.core.run_lengths import Bools, Ints
from seqviz.formats.dumps import bounds
from seqviz.formats.dumps.fields import Array, DumpField
from seqviz.formats.dumps.given_masks import GivenMask
from seqviz.formats.dumps.keys import DumpInputs

# A row with more runs of unseen keys than this is striped, unless its ids say that they are padding.
_MOST_GAPS = 32


@dataclass(frozen=True, eq=False)
class FullMask:
    """A mask with a value for each query-key pair: a 4D tensor, a BlockMask or a mask_mod."""

    mask: Mask  # over all rows, without cached keys; a pair counts as allowed if any head allows it
    keyless: Bools  # [N]: the queries that may attend to no key at all
    inverted: Bools  # [rows]: the rows that seem to allow what they should block
    not_additive: Bools  # [rows]: the rows of float ones and zeros, which block nothing when added to the scores
    padding: Bools  # [N]
    given: GivenMask | None = None  # None if the mask was a tensor
    every_head: Mask | None = None  # like `mask`, the pairs that all heads allow; None if the heads agree

    def blocks(self) -> Blocks:
        return self.mask.blocks


def first_batch_key(inputs: DumpInputs, keys: int, width: int) -> int:
    """Return the index of the batch's first token among a mask's keys, which may start with those of a KV cache.

    A static cache also has empty slots after the batch's tokens, so the cache's length is used where it is known.
    """
    extra_keys = keys - width
    cache_position = inputs.flat("cache_position")
    if cache_position is not None and len(cache_position):
        past: int | None = int(cache_position[0])
    else:
        past = inputs.model_config.past_length
    return past if past is not None and 0 <= past <= extra_keys else extra_keys


def read_given_mask(inputs: DumpInputs, row_lens: Ints, ids: Ints | None) -> FullMask:
    """Cut a `GivenMask` to the batch's tokens."""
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
    left = first_batch_key(inputs, length, width) if top else 0

    def cut_to_batch(masks: Sequence[Mask]) -> list[Blocks]:
        return [mask.blocks.within(top, top + width, left, left + width).shifted(-top, -left) for mask in masks]

    applied = cut_to_batch(given.rows)
    cached = np.arange(top, top + width) < first
    keyless = np.stack([keys_per_query(mask)[top : top + width] == 0 for mask in given.rows]) & ~cached
    full = _full_mask(inputs, applied, applied, keyless, np.zeros(len(applied), dtype=bool), rows, ids, given, cached)
    return _with_every_head(full, cut_to_batch(given.every_head), width) if given.every_head else full


def _with_every_head(full: FullMask, by_row: list[Blocks], width: int) -> FullMask:
    """Add the pairs that all heads allow, which `by_row` has for each row or once for all rows."""
    every_head = _end_to_end(by_row * (full.mask.length // width // len(by_row)), width)
    return full if every_head.count() == full.mask.count() else replace(full, every_head=every_head)


def read_dense_mask(
    inputs: DumpInputs,
    field: DumpField,
    rows: int,
    ids: Ints | None,
    keeps_by: Callable[[bool], Callable[[Array], Bools]],
) -> FullMask:
    """Read a dense mask.

    Args:
        inputs: The dump.
        field: The mask, [1 or rows, heads, Q, K].
        rows: The number of rows in the batch.
        ids: The token ids, [N], which help to recognise padding.
        keeps_by: Told whether the mask is additive, it returns the function that flags the allowed pairs.
    """
    mask_rows, heads, width, keys = field.shape
    mask_rows = 1 if field.repeats(0) else mask_rows
    limits.require_within(mask_rows * width * width, bounds.MASK_CELLS, "pairs in a mask", "Save fewer rows.")
    field = field.on_host()
    past = first_batch_key(inputs, keys, width)

    def parts(row: int) -> "map[Array]":
        return map(field.part, ((row, head, part) for head in range(heads) for part in strips(width, keys)))

    kind = field.part((0, 0, 0)).dtype.kind
    lowest = (float(part.min()) for row in range(mask_rows) for part in parts(row))
    additive = kind == "f" or (kind != "b" and min(lowest) <= BLOCKS_AT)
    keeps = keeps_by(additive)
    keyless, not_additive = np.zeros((mask_rows, width), dtype=bool), np.zeros(mask_rows, dtype=bool)

    def blocks_of(row: int, reading: Callable[[Array], Bools]) -> Blocks:
        def strip(queries: slice) -> Bools:
            allowed = np.zeros((queries.stop - queries.start, width), dtype=bool)
            for head in range(heads):
                kept = reading(field.part((row, head, queries)))
                if reading is keeps:
                    keyless[row, queries] |= ~kept.any(axis=1)
                allowed |= kept[:, past : past + width]
            return allowed

        return strip_blocks(strip, width, width)

    def in_every_head(row: int) -> Blocks:
        def strip(queries: slice) -> Bools:
            allowed = np.ones((queries.stop - queries.start, width), dtype=bool)
            for head in range(heads):
                allowed &= keeps(field.part((row, head, queries)))[:, past : past + width]
            return allowed

        return strip_blocks(strip, width, width)

    applied, meant = [], []
    for row in range(mask_rows):
        if kind == "f" and all(((part == 0) | (part == 1)).all() for part in parts(row)):
            not_additive[row] = any(part.any() for part in parts(row))
        applied.append(blocks_of(row, keeps))
        meant.append(blocks_of(row, lambda values: values == 1) if not_additive[row] else applied[-1])
    full = _full_mask(inputs, applied, meant, keyless, not_additive, rows, ids, None, np.zeros(width, dtype=bool))
    return _with_every_head(full, [in_every_head(row) for row in range(mask_rows)], width) if heads > 1 else full


def _end_to_end(rows: Sequence[Blocks], width: int) -> Mask:
    """Lay the rows' masks along the diagonal of one mask."""
    limits.require_within(sum(map(len, rows)), limits.KEY_RUNS, "runs of keys", "Save fewer rows of this mask.")
    return Mask(
        len(rows) * width, Blocks.join(*(blocks.shifted(row * width, row * width) for row, blocks in enumerate(rows)))
    )


def _full_mask(
    inputs: DumpInputs,
    applied: list[Blocks],
    meant: list[Blocks],
    keyless: Bools,
    not_additive: Bools,
    rows: int,
    ids: Ints | None,
    given: GivenMask | None,
    cached: Bools,
) -> FullMask:
    """Find the padding and the inverted rows, and build the `FullMask`.

    The lists and flags have an entry for each row, or one entry that all rows share. `applied` is what the model
    does with the mask, and `meant` is what its author intended; they differ in the rows that are `not_additive`.
    `cached` flags the tokens that are only keys.
    """
    width = len(cached)
    mask = _end_to_end(meant, width)
    keys, queries = (count(mask).reshape(-1, width) for count in (keys_per_query, queries_per_key))
    sees_itself = keys_per_query(between_diagonals(mask, 0, 0)).reshape(-1, width) > 0

    # No query sees padding. So a token that others see, but that does not see itself, suggests an inverted mask.
    blind = ~sees_itself & ~cached
    suspicious = (blind & (queries > 0)).sum(axis=1)
    # One such token among many that see themselves is a single wrong pair.
    is_one_pair = sees_itself.sum(axis=1) == width - 1
    inverted = (suspicious > 0) & (2 * suspicious >= blind.sum(axis=1)) & ~is_one_pair
    if inverted.any():
        inverted &= keys_per_query(between_diagonals(mask, 1, width)).reshape(-1, width).any(axis=1)
        keys, queries = (np.where(inverted[:, None], width - counts, counts) for counts in (keys, queries))
        sees_itself = sees_itself ^ inverted[:, None]

    def each_row(array: Bools) -> Bools:
        return np.broadcast_to(array, (rows, *array.shape[1:]))

    # To keep NaN away, transformers lets the queries of left padding see every key.
    sees_everything = np.logical_and.accumulate(keys == width, axis=1)
    sees_everything &= ~sees_everything[:, -1:]
    # They are padding only if no other query sees them. In an encoder, real tokens see every key too.
    is_unread = queries == sees_everything.sum(axis=1, keepdims=True)
    sees_everything &= (is_unread | ~sees_everything).all(axis=1, keepdims=True)
    hidden = each_row((queries == sees_everything.sum(axis=1, keepdims=True)) & ~cached)
    alone = each_row(sees_itself & (keys == 1) & (queries == 1))
    padding = _padding(hidden, alone.ravel(), ids, inputs.model_config.pad_token_id)
    whole = _end_to_end(applied * (rows // len(applied)), width)
    return FullMask(whole, each_row(keyless).ravel(), each_row(inverted), each_row(not_additive), padding, given)


def _padding(hidden: Bools, alone: Bools, ids: Ints | None, pad: int | None) -> Bools:
    """Flag the padding, [N].

    Args:
        hidden: The keys that no real query sees, [rows, Q]. They are padding, unless the mask is a striped pattern.
        alone: The tokens that see, and are seen by, only themselves, [N]. They are padding if their ids say so.
        ids: The token ids, [N].
        pad: The pad id, if it is known.
    """
    width = hidden.shape[1]
    striped = np.count_nonzero(np.diff(hidden, axis=1), axis=1) > 2 * _MOST_GAPS
    padding = hidden.flatten()
    if striped.any():
        leading = np.logical_and.accumulate(hidden, axis=1)
        trailing = np.logical_and.accumulate(hidden[:, ::-1], axis=1)[:, ::-1]
        doubtful = (hidden & ~leading & ~trailing & striped[:, None]).ravel()
        padding[doubtful] = ids is not None and (ids[doubtful] == (ids[doubtful][0] if pad is None else pad)).all()
    if ids is None:
        return padding
    repeated = (np.roll(alone, 1) & (np.roll(ids, 1) == ids)) | (np.roll(alone, -1) & (np.roll(ids, -1) == ids))
    # If the pad id is unknown, a lone token is padding only next to another of the same id, or at the start of a row.
    repeated[::width] = True
    return padding | (alone & (repeated if pad is None else ids == pad))
