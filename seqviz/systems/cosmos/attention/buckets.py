"""How long a factored stream is after padding for CUDA graphs and context parallelism."""

import math
from dataclasses import dataclass, field
from typing import get_args

from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.schema import AUGUST_2026, Release

Pair = tuple[int, int]

_KEY_BLOCK = 128
# CUDA graphs need few distinct lengths, so lengths are rounded up. Each pair is (longest length, step to round to).
_BUCKET_STEPS = ((2048, 128), (4096, 256), (8192, 512), (16384, 1024))
_LARGEST_STEP = 2048


@dataclass
class HighWaterMarks:
    """The longest padded streams so far. Pass one to every call of a run, so that padded lengths never shrink.

    Args:
        lengths: The longest length for each `(stream, is_image_batch)`, where the stream is "causal" or "full".

    Example:
        >>> from seqviz import cosmos
        >>> cosmos.HighWaterMarks().lengths
        {}
    """

    lengths: dict[tuple[str, bool], int] = field(default_factory=dict)


def _round_up(length: int, step: int) -> int:
    return -(-length // step) * step


def _bucket_step(length: int) -> int:
    return next((step for longest, step in _BUCKET_STEPS if length <= longest), _LARGEST_STEP)


def padded_lengths(
    sizes: Pair,
    cp_world_size: int,
    pad_for_cuda_graphs: bool,
    marks: Pair = (0, 0),
    blocks: Pair | None = None,
    paired: bool = True,
) -> Pair:
    """Return the lengths of the causal and the full stream after padding.

    Args:
        sizes: The real tokens in each stream.
        cp_world_size: The number of context-parallel ranks, which must divide both lengths.
        pad_for_cuda_graphs: Whether to round up to a bucket, and to at least `marks`.
        marks: The longest lengths so far. They are rounded too, since another world size may have left them.
        blocks: The block size of each stream. Giving it turns on the rule of the August 2026 release: if either
            stream needs padding, both get at least one row of it.
        paired: Whether the streams have the same number of splits. That rule applies only if they do.
    """
    if cp_world_size < 1:
        raise SeqvizError(f"cp_world_size is {cp_world_size}. Use 1 or more.")

    def padded(stream: int, extra_rows: int) -> int:
        size = sizes[stream] + extra_rows
        step, mark, multiple = 1, 0, cp_world_size
        if pad_for_cuda_graphs:
            step, mark = _bucket_step(size), marks[stream]
        if blocks:
            multiple = math.lcm(cp_world_size, blocks[stream])
            step = math.lcm(step, multiple)
        return _round_up(max(_round_up(size, step), mark), multiple)

    lengths = padded(0, extra_rows=0), padded(1, extra_rows=0)
    if blocks and paired and lengths != sizes:
        return padded(0, extra_rows=1), padded(1, extra_rows=1)
    return lengths


def stream_blocks(release: str, query_block_size: int | None) -> Pair | None:
    """Return the `blocks` argument of `padded_lengths`. `query_block_size` is given only for multiview attention."""
    if release not in get_args(Release):
        raise SeqvizError(f"cosmos_release is {release!r}. Use {' or '.join(get_args(Release))}.")
    if query_block_size is None:
        return (1, 1) if release == AUGUST_2026 else None
    if query_block_size < 1:
        raise SeqvizError(f"query_block_size is {query_block_size}. Use 128 or 256.")
    return _KEY_BLOCK, query_block_size
