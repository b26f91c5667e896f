"""Make the packs that Cosmos's attention layers pass around, and shard them.

A joint pack holds the sequence in one piece. A factored pack holds two streams: the tokens of the causal splits, and
those of the full splits. In Cosmos's names, "und" is understanding (text) and "gen" is generation. A pack is a plain
dict, so that it passes through `torch.compile`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Mode
from seqviz.core.masks.splits import checked_splits
from seqviz.core.run_lengths import Ints, offsets
from seqviz.systems.cosmos.attention.buckets import HighWaterMarks, padded_lengths, stream_blocks
from seqviz.systems.cosmos.attention.factored import Streams

SequencePack = dict[str, Any]
# The key of each stream in a factored pack, and the key of its tokens' indexes in the joint sequence.
STREAMS = {"causal_seq": "_causal_indices", "full_only_seq": "_full_indices"}


def joint_from_joint_sequence(
    packed_sequence: Tensor,
    attn_modes: Sequence[str],
    split_lens: Sequence[int],
    sample_lens: Sequence[int],
    packed_und_token_indexes: Tensor,
    packed_gen_token_indexes: Tensor,
    is_image_batch: bool = False,
    cp_world_size: int = 1,
    pad_for_cuda_graphs: bool = False,
) -> SequencePack:
    """Make a pack that holds the sequence in one piece. It takes any layout, noise splits included.

    Args:
        packed_sequence: The tokens, as [N, ...].
        attn_modes: The mode of each split.
        split_lens: The length of each split.
        sample_lens: The length of each sample.
        packed_und_token_indexes: Where the understanding (text) tokens lie.
        packed_gen_token_indexes: Where the generation tokens lie.
        is_image_batch: Unused. It is accepted so that both kinds of pack take the same arguments.
        cp_world_size: Unused.
        pad_for_cuda_graphs: Unused.

    Returns:
        The pack, with the tokens under "packed_sequence".

    Raises:
        SeqvizError: If a mode is unknown, the lengths do not add up, or an index is out of range.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.joint_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> pack["packed_sequence"]
        tensor([0, 1, 2, 3, 4])
    """
    for name, indexes in (("und", packed_und_token_indexes), ("gen", packed_gen_token_indexes)):
        _checked_indexes(indexes, name, len(packed_sequence))
    return _metadata(packed_sequence, attn_modes, split_lens, sample_lens) | {
        "packed_sequence": packed_sequence,
        "packed_und_token_indexes": packed_und_token_indexes,
        "packed_gen_token_indexes": packed_gen_token_indexes,
    }


def factored_from_joint_sequence(
    packed_sequence: Tensor,
    attn_modes: Sequence[str],
    split_lens: Sequence[int],
    sample_lens: Sequence[int],
    packed_und_token_indexes: Tensor,
    packed_gen_token_indexes: Tensor,
    is_image_batch: bool = False,
    cp_world_size: int = 1,
    pad_for_cuda_graphs: bool = False,
    *,
    marks: HighWaterMarks | None = None,
    cosmos_release: str = "original",
    query_block_size: int | None = None,
) -> SequencePack:
    """Make a pack that holds the sequence as a causal and a full stream, each padded with zeros.

    Args:
        packed_sequence: The tokens, as [N, ...].
        attn_modes: The mode of each split.
        split_lens: The length of each split.
        sample_lens: The length of each sample.
        packed_und_token_indexes: Where the understanding (text) tokens lie.
        packed_gen_token_indexes: Where the generation tokens lie.
        is_image_batch: Which of the `marks` to use, since image and video batches have separate ones.
        cp_world_size: The number of context-parallel ranks. Both streams are padded to a multiple of it.
        pad_for_cuda_graphs: Whether to round the lengths up to one of a few bucket sizes.
        marks: The longest padded lengths so far, which are raised in place. They apply only with
            `pad_for_cuda_graphs`. Without them, each batch is padded to its own bucket.
        cosmos_release: The release whose padding rule to follow.
        query_block_size: If given, pad for multiview attention with query blocks of this size.

    Returns:
        The pack, with the streams under "causal_seq" and "full_only_seq".

    Raises:
        SeqvizError: If the lengths do not add up, there is a noise split, or an index lies in the wrong stream.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> splits = ["causal", "full"], [2, 3], [5]
        >>> pack = cosmos.factored_from_joint_sequence(rows, *splits, rows[:2], rows[2:], cp_world_size=2)
        >>> pack["causal_seq"], pack["full_only_seq"]
        (tensor([0, 1]), tensor([2, 3, 4, 0]))
    """
    pack = _metadata(packed_sequence, attn_modes, split_lens, sample_lens)
    samples, splits, modes = checked_splits(sample_lens, split_lens, attn_modes)
    streams = Streams.of(samples, splits, modes)
    mode_of_token = np.repeat(modes, splits)
    for name, indexes, wrong_mode in (
        ("und", packed_und_token_indexes, Mode.FULL),
        ("gen", packed_gen_token_indexes, Mode.CAUSAL),
    ):
        checked = _checked_indexes(indexes, name, len(packed_sequence))
        misplaced = checked[mode_of_token[checked] == wrong_mode]
        if len(misplaced):
            raise SeqvizError(
                f"The {name} token at {misplaced[0]} lies in a {wrong_mode.label} split. Use a joint pack."
            )

    # Writing to `lengths` raises the caller's marks.
    lengths = marks.lengths if marks and pad_for_cuda_graphs else {}
    causal, full = ("causal", bool(is_image_batch)), ("full", bool(is_image_batch))
    lengths[causal], lengths[full] = padded_lengths(
        (pack["_num_causal_tokens"], pack["_num_full_tokens"]),
        cp_world_size,
        pad_for_cuda_graphs,
        (lengths.get(causal, 0), lengths.get(full, 0)),
        stream_blocks(cosmos_release, query_block_size),
        paired=len(streams.causal.start) == len(streams.full.start),
    )
    for (stream, indices), key in zip(STREAMS.items(), (causal, full), strict=True):
        pack[stream] = zero_padded(packed_sequence[pack[indices]], lengths[key])
    return pack


def zero_padded(rows: Tensor, length: int) -> Tensor:
    """Append rows of zeros until there are `length` rows."""
    return rows if len(rows) >= length else torch.cat([rows, rows.new_zeros(length - len(rows), *rows.shape[1:])])


def _checked_indexes(indexes: Tensor, name: str, length: int) -> Ints:
    values = torch.as_tensor(indexes).cpu().long().numpy()
    if values.ndim != 1 or (len(values) and not 0 <= values.min() <= values.max() < length):
        raise SeqvizError(f"packed_{name}_token_indexes must be a flat tensor of indexes from 0 to {length - 1}.")
    return values


def _metadata(
    sequence: Tensor, attn_modes: Sequence[str], split_lens: Sequence[int], sample_lens: Sequence[int]
) -> SequencePack:
    """Return the entries that joint and factored packs share, under Cosmos's keys."""
    samples, splits, modes = checked_splits(sample_lens, split_lens, attn_modes)
    if samples.sum() != len(sequence):
        raise SeqvizError(
            f"sample_lens sum to {samples.sum():,}, but there are {len(sequence):,} tokens. Make them equal."
        )

    def cu_seqlens(lengths: Ints) -> Tensor:
        return torch.tensor(offsets(lengths), dtype=torch.int32, device=sequence.device)

    pack: SequencePack = {
        "sample_offsets": cu_seqlens(samples),
        "max_sample_len": int(samples.max(initial=0)),
        "max_num_tokens": len(sequence),
        "split_lens": split_lens,
        "attn_modes": attn_modes,
        "is_sharded": False,
    }
    for mode, stream in ((Mode.CAUSAL, "causal_seq"), (Mode.FULL, "full_only_seq")):
        lengths = splits[modes == mode]
        pack[f"max_{mode.label}_len"] = int(lengths.max(initial=0))
        pack[f"_num_{mode.label}_tokens"] = int(lengths.sum())
        pack[f"_{stream}_offsets"] = cu_seqlens(lengths)
        pack[STREAMS[stream]] = torch.from_numpy(np.flatnonzero(np.repeat(modes == mode, splits))).to(sequence.device)
    return pack


def shard_pack(pack: SequencePack, rank: int, cp_world_size: int) -> SequencePack:
    """Take one context-parallel rank's equal slice of each padded stream, which may cut through samples.

    Args:
        pack: A factored pack that is not sharded yet.
        rank: The rank to slice for, from 0.
        cp_world_size: The number of ranks.

    Returns:
        A new pack, with "is_sharded" set.

    Raises:
        SeqvizError: If the pack is joint or sharded, there is no such rank, or the streams do not divide evenly.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> splits = ["causal", "full"], [2, 3], [5]
        >>> pack = cosmos.factored_from_joint_sequence(rows, *splits, rows[:2], rows[2:], cp_world_size=2)
        >>> cosmos.shard_pack(pack, rank=1, cp_world_size=2)["full_only_seq"]
        tensor([4, 0])
    """
    _require_shardable(pack, rank, cp_world_size)
    return (
        pack | {stream: _slice_of_rank(pack[stream], rank, cp_world_size) for stream in STREAMS} | {"is_sharded": True}
    )


def shard_position_ids(position_ids: Tensor, pack: SequencePack, rank: int, cp_world_size: int) -> Tensor:
    """Take the position ids that go with the slices of `shard_pack`.

    Args:
        position_ids: The ids of the whole sequence, as [N] or [3, N].
        pack: A factored pack that is not sharded yet.
        rank: The rank to slice for, from 0.
        cp_world_size: The number of ranks.

    Returns:
        The ids of the rank's causal slice, followed by those of its full slice. Padding has id 0.

    Raises:
        SeqvizError: If the pack is joint or sharded, there is no such rank, or the streams do not divide evenly.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> splits = ["causal", "full"], [2, 3], [5]
        >>> pack = cosmos.factored_from_joint_sequence(rows, *splits, rows[:2], rows[2:], cp_world_size=2)
        >>> cosmos.shard_position_ids(rows + 10, pack, rank=1, cp_world_size=2)
        tensor([11, 14, 0])
    """
    _require_shardable(pack, rank, cp_world_size)
    by_token = position_ids.movedim(-1, 0)
    parts = [
        _slice_of_rank(zero_padded(by_token[pack[indices].to(by_token.device)], len(pack[stream])), rank, cp_world_size)
        for stream, indices in STREAMS.items()
    ]
    return torch.cat(parts).movedim(0, -1).contiguous()


def _slice_of_rank(rows: Tensor, rank: int, cp_world_size: int) -> Tensor:
    size = len(rows) // cp_world_size
    return rows[rank * size : (rank + 1) * size]


def _require_shardable(pack: SequencePack, rank: int, cp_world_size: int) -> None:
    if "packed_sequence" in pack or pack["is_sharded"]:
        raise SeqvizError("Only a whole factored pack can be sharded. Make one with factored_from_joint_sequence.")
    if not 0 <= rank < cp_world_size:
        raise SeqvizError(f"There is no rank {rank} among {cp_world_size}. Use 0 to {cp_world_size - 1}.")
    if any(len(pack[stream]) % cp_world_size for stream in STREAMS):
        raise SeqvizError(f"The streams do not divide by {cp_world_size}. Make the pack with that cp_world_size.")
