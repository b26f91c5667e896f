"""Building the mask that a packer declares: documents that are cut into causal, full and noise splits."""

from collections.abc import Sequence

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Mode
from seqviz.core.masks.blocks import Blocks, Reason
from seqviz.core.run_lengths import Ints, find_run, ints, offsets, overlapping_runs, run_starts

_MODES = {mode.label: mode for mode in (Mode.CAUSAL, Mode.FULL, Mode.NOISE)}
_REASON_OF_MODE = ints([Reason.CAUSAL, Reason.FULL, Reason.NOISE])


def checked_splits(
    document_lens: Sequence[int], split_lens: Sequence[int], attn_modes: Sequence[str]
) -> tuple[Ints, Ints, Ints]:
    """Validate the arguments of `Mask.from_splits` and return them as arrays, with the modes as `Mode` codes."""
    documents, splits = _lengths(document_lens, "document_lens"), _lengths(split_lens, "split_lens")
    if len(attn_modes) != len(splits):
        raise SeqvizError(
            f"There are {len(splits)} split_lens but {len(attn_modes)} attn_modes. Give one mode per split."
        )
    for number, mode in enumerate(attn_modes):
        if not isinstance(mode, str) or mode not in _MODES:
            raise SeqvizError(f"attn_modes[{number}] is {mode!r}. Use causal, full or noise.")
    if splits.sum() != documents.sum():
        raise SeqvizError(
            f"split_lens sum to {splits.sum():,} but the samples to {documents.sum():,}. Make them cover the "
            "same tokens."
        )
    return documents, splits, ints([_MODES[mode] for mode in attn_modes])


def _lengths(values: Sequence[int], name: str) -> Ints:
    try:
        array = np.asarray(values.tolist() if hasattr(values, "tolist") else values)
    except ValueError:
        array = np.array([None])
    if array.ndim != 1 or (len(array) and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise SeqvizError(f"{name} must be a flat list of whole numbers, none negative.")
    limits.require_within(int(array.sum(dtype=float)), limits.MASK_TOKENS, "tokens", "Use a shorter pack.")
    return ints(array)


def split_blocks(document_lens: Ints, split_lens: Ints, modes: Ints) -> Blocks:
    """Build the declared mask, with at most three blocks for each split.

    They are the split's attention to itself, its attention to the earlier splits of its stretch, and the attention of
    the rest of the document to that stretch. A split that crosses the end of a document is cut there.
    """
    document_edges, split_edges = offsets(document_lens), offsets(split_lens)
    edges = np.union1d(document_edges, split_edges)
    start, stop = edges[:-1], edges[1:]
    mode, document = modes[find_run(split_edges, start)], find_run(document_edges, start)
    real = mode != Mode.PADDING
    to_itself = Blocks.of(
        start[real],
        stop[real],
        start[real],
        stop[real],
        _REASON_OF_MODE[mode[real]],
        np.where(mode == Mode.CAUSAL, 0, stop)[real],
    )
    if (document[1:] > document[:-1]).all():  # no document has a second split
        return to_itself

    # A stretch is a run of splits that later ones may read: no noise and no padding.
    readable = real & (mode != Mode.NOISE)
    first = run_starts(document, readable)
    stretch = find_run(first, np.arange(len(start)))
    stretch_start, stretch_stop = start[first], np.append(start[first[1:]], edges[-1:])[: len(first)]
    within_stretch = Blocks.of(
        start[readable],
        stop[readable],
        stretch_start[stretch][readable],
        start[readable],
        Reason.EARLIER_SPLIT,
    )
    k0, k1 = stretch_start[readable[first]], stretch_stop[readable[first]]
    after_stretch = Blocks.of(k1, document_edges[document[first] + 1][readable[first]], k0, k1, Reason.EARLIER_SPLIT)
    return Blocks.join(to_itself, within_stretch, _without_rows(after_stretch, start[~real], stop[~real]))


def _without_rows(blocks: Blocks, start: Ints, stop: Ints) -> Blocks:
    """Remove these ascending runs of queries from the blocks."""
    if not len(start) or not len(blocks):
        return blocks
    kept_start, kept_stop = np.append(0, stop), np.append(start, blocks.q1.max())
    filled = kept_start < kept_stop
    kept_start, kept_stop = kept_start[filled], kept_stop[filled]
    block, run = overlapping_runs(blocks.q0, blocks.q1, kept_start, kept_stop)
    rows = blocks[block]
    return rows.cut(kept_start[run], kept_stop[run], rows.k0, rows.k1)
