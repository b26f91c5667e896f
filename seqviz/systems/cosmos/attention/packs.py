"""Making joint and factored packs. A pack is a plain dict, so that it passes through `torch.compile`."""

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
    """The sequence in one piece. It takes any layout, and the last three arguments change nothing."""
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
    """The sequence as a causal and a full stream, each padded with zeros.

    `marks` is raised in place. Without it, each batch is padded to its own bucket. `query_block_size` pads
    for multiview attention.
    """
    pack = _metadata(packed_sequence, attn_modes, split_lens, sample_lens)
    samples, splits, modes = checked_splits(sample_lens, split_lens, attn_modes)
    streams = Streams.of(samples, splits, modes)
    mode_at = np.repeat(modes, splits)
    for name, indexes, wrong in (
        ("und", packed_und_token_indexes, Mode.FULL),
        ("gen", packed_gen_token_indexes, Mode.CAUSAL),
    ):
        checked = _checked_indexes(indexes, name, len(packed_sequence))
        if len(misplaced := checked[mode_at[checked] == wrong]):
            raise SeqvizError(f"The {name} token at {misplaced[0]} lies in a {wrong.label} split. Use a joint pack.")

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
    return rows if len(rows) >= length else torch.cat([rows, rows.new_zeros(length - len(rows), *rows.shape[1:])])


def _checked_indexes(indexes: Tensor, name: str, length: int) -> Ints:
    values = torch.as_tensor(indexes).cpu().long().numpy()
    if values.ndim != 1 or (len(values) and not 0 <= values.min() <= values.max() < length):
        raise SeqvizError(f"packed_{name}_token_indexes must be a flat tensor of indexes from 0 to {length - 1}.")
    return values


def _metadata(
    sequence: Tensor, attn_modes: Sequence[str], split_lens: Sequence[int], sample_lens: Sequence[int]
) -> SequencePack:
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
        own = splits[modes == mode]
        pack[f"max_{mode.label}_len"] = int(own.max(initial=0))
        pack[f"_num_{mode.label}_tokens"] = int(own.sum())
        pack[f"_{stream}_offsets"] = cu_seqlens(own)
        pack[STREAMS[stream]] = torch.from_numpy(np.flatnonzero(np.repeat(modes == mode, splits))).to(sequence.device)
    return pack


def shard_pack(pack: SequencePack, rank: int, cp_world_size: int) -> SequencePack:
    """One rank's equal slice of each padded stream, whatever samples it cuts."""
    _require_shardable(pack, rank, cp_world_size)
    return pack | {stream: _slice(pack[stream], rank, cp_world_size) for stream in STREAMS} | {"is_sharded": True}


def shard_position_ids(position_ids: Tensor, pack: SequencePack, rank: int, cp_world_size: int) -> Tensor:
    """From [N] or [3, N] ids and the unsharded pack: the rank's und ids, then its gen ids."""
    _require_shardable(pack, rank, cp_world_size)
    by_token = position_ids.movedim(-1, 0)
    parts = [
        _slice(zero_padded(by_token[pack[indices].to(by_token.device)], len(pack[stream])), rank, cp_world_size)
        for stream, indices in STREAMS.items()
    ]
    return torch.cat(parts).movedim(0, -1).contiguous()


def _slice(rows: Tensor, rank: int, cp_world_size: int) -> Tensor:
    size = len(rows) // cp_world_size
    return rows[rank * size : (rank + 1) * size]


def _require_shardable(pack: SequencePack, rank: int, cp_world_size: int) -> None:
    if "packed_sequence" in pack or pack["is_sharded"]:
        raise SeqvizError("Only a whole factored pack can be sharded. Make one with factored_from_joint_sequence.")
    if not 0 <= rank < cp_world_size:
        raise SeqvizError(f"There is no rank {rank} among {cp_world_size}. Use 0 to {cp_world_size - 1}.")
    if any(len(pack[stream]) % cp_world_size for stream in STREAMS):
        raise SeqvizError(f"The streams do not divide by {cp_world_size}. Make the pack with that cp_world_size.")
