"""How long a factored stream is after padding for CUDA graphs and context parallelism."""

import math
from dataclasses import dataclass, field
from typing import get_args

from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.schema import AUGUST_2026, Release

Pair = tuple[int, int]

_KEY_BLOCK = 128
_BUCKET_STEPS = ((2048, 128), (4096, 256), (8192, 512), (16384, 1024))
_LARGEST_STEP = 2048


@dataclass
class HighWaterMarks:
    """The longest padded streams so far, by (stream, is_image_batch).

    Pass one to every call of a run, so that CUDA graphs see lengths that never shrink.
    """

    lengths: dict[tuple[str, bool], int] = field(default_factory=dict)


def _round_up(length: int, step: int) -> int:
    return -(-length // step) * step


def padded_lengths(
    sizes: Pair,
    cp_world_size: int,
    pad_for_cuda_graphs: bool,
    marks: Pair = (0, 0),
    blocks: Pair | None = None,
    paired: bool = True,
) -> Pair:
    """Of the causal and the full stream. Marks are rounded too, since another world size may have left them.

    `blocks` turns on the rule of the August 2026 release, which gives both streams a split of padding if either needs
    one. `paired` says whether they have as many splits as each other.
    """
    if cp_world_size < 1:
        raise SeqvizError(f"cp_world_size is {cp_world_size}. Use 1 or more.")

    def padded(stream: int, extra: int) -> int:
        size, step, mark = sizes[stream] + extra, 1, 0
        if pad_for_cuda_graphs:
            step, mark = next((each for top, each in _BUCKET_STEPS if size <= top), _LARGEST_STEP), marks[stream]
        multiple = math.lcm(cp_world_size, blocks[stream]) if blocks else cp_world_size
        return _round_up(max(_round_up(size, math.lcm(step, multiple) if blocks else step), mark), multiple)

    lengths = padded(0, 0), padded(1, 0)
    return (padded(0, 1), padded(1, 1)) if blocks and paired and lengths != sizes else lengths


def stream_blocks(release: str, query_block_size: int | None) -> Pair | None:
    """`query_block_size` is given only under multiview."""
    if release not in get_args(Release):
        raise SeqvizError(f"cosmos_release is {release!r}. Use {' or '.join(get_args(Release))}.")
    if query_block_size is None:
        return (1, 1) if release == AUGUST_2026 else None
    if query_block_size < 1:
        raise SeqvizError(f"query_block_size is {query_block_size}. Use 128 or 256.")
    return _KEY_BLOCK, query_block_size
