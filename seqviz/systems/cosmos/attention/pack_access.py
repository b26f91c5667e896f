"""Reading, replacing and converting a pack's tokens. Setters change the pack, never a caller's tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.attention.packs import STREAMS, SequencePack, zero_padded

_UND, _GEN = "packed_und_token_indexes", "packed_gen_token_indexes"


def _is_joint(pack: SequencePack) -> bool:
    return "packed_sequence" in pack


def _require_whole(pack: SequencePack, call: str) -> None:
    if pack["is_sharded"]:
        raise SeqvizError(
            f"{call} needs the whole sequence, but this pack is one rank's shard. Gather the ranks first."
        )


def _get(pack: SequencePack, indexes: str, stream: str) -> Tensor:
    return pack["packed_sequence"][pack[indexes]] if _is_joint(pack) else pack[stream]


def _scattered(rows: Tensor, indexes: Tensor, values: Tensor) -> Tensor:
    if len(values) != len(indexes):
        raise SeqvizError(f"There are {len(values)} rows for {len(indexes)} tokens. Give one row for each.")
    return rows.index_copy(0, torch.as_tensor(indexes, device=rows.device).long(), values.to(rows.dtype))


def _set(pack: SequencePack, indexes: str, stream: str, value: Tensor) -> None:
    if _is_joint(pack):
        pack["packed_sequence"] = _scattered(pack["packed_sequence"], pack[indexes], value)
    else:
        pack[stream] = value


def _joined(pack: SequencePack, first: Tensor, second: Tensor, indexes: tuple[Tensor, Tensor]) -> Tensor:
    if len(indexes[0]) + len(indexes[1]) != pack["max_num_tokens"]:
        raise SeqvizError(
            "These two parts leave some tokens out, such as those of a noise split. "
            "Use from_joint, or und and gen indexes that cover the sequence."
        )
    rows = first.new_zeros(pack["max_num_tokens"], *first.shape[1:])
    return _scattered(_scattered(rows, indexes[0], first), indexes[1], second)


def get_und_seq(pack: SequencePack) -> Tensor:
    return _get(pack, _UND, "causal_seq")


def get_gen_seq(pack: SequencePack) -> Tensor:
    return _get(pack, _GEN, "full_only_seq")


def get_causal_seq(pack: SequencePack) -> tuple[Tensor, Tensor]:
    """The tokens and their offsets."""
    return _get(pack, "_causal_indices", "causal_seq"), pack["_causal_seq_offsets"]


def get_full_only_seq(pack: SequencePack) -> tuple[Tensor, Tensor]:
    """The tokens and their offsets."""
    return _get(pack, "_full_indices", "full_only_seq"), pack["_full_only_seq_offsets"]


def get_all_seq(pack: SequencePack) -> Tensor:
    """In Cosmos order, without padding."""
    if _is_joint(pack):
        return pack["packed_sequence"]
    _require_whole(pack, "get_all_seq")
    causal, full = pack["_causal_indices"], pack["_full_indices"]
    return _joined(pack, pack["causal_seq"][: len(causal)], pack["full_only_seq"][: len(full)], (causal, full))


def set_und_seq(pack: SequencePack, value: Tensor) -> None:
    _set(pack, _UND, "causal_seq", value)


def set_gen_seq(pack: SequencePack, value: Tensor) -> None:
    _set(pack, _GEN, "full_only_seq", value)


def set_all_seq(pack: SequencePack, value: Tensor) -> None:
    """A factored pack keeps its padding rows."""
    _require_whole(pack, "set_all_seq")
    _require_length(value, pack["max_num_tokens"])
    if _is_joint(pack):
        pack["packed_sequence"] = value
        return
    for stream, indices in STREAMS.items():
        pack[stream] = torch.cat([value[pack[indices]], pack[stream][len(pack[indices]) :]])


def _require_length(sequence: Tensor, length: int) -> None:
    if len(sequence) != length:
        raise SeqvizError(f"There are {len(sequence)} rows, but the pack holds {length}. Give one row for each.")


def from_joint(sequence: Tensor, pack: SequencePack) -> SequencePack:
    """A pack like `pack` that holds this sequence. For a shard, it is the two slices end to end."""
    if pack["is_sharded"]:
        cut = len(pack["causal_seq"])
        _require_length(sequence, cut + len(pack["full_only_seq"]))
        return pack | {"causal_seq": sequence[:cut], "full_only_seq": sequence[cut:]}
    _require_length(sequence, pack["max_num_tokens"])
    if _is_joint(pack):
        return pack | {"packed_sequence": sequence}
    return pack | {name: zero_padded(sequence[pack[indices]], len(pack[name])) for name, indices in STREAMS.items()}


def from_mode_splits(causal: Tensor, full: Tensor, pack: SequencePack, is_sharded: bool | None = None) -> SequencePack:
    if _is_joint(pack):
        return pack | {"packed_sequence": _joined(pack, causal, full, (pack["_causal_indices"], pack["_full_indices"]))}
    sharded = pack["is_sharded"] if is_sharded is None else is_sharded
    return pack | {"causal_seq": causal, "full_only_seq": full, "is_sharded": sharded}


def from_und_gen_splits(und: Tensor, gen: Tensor, pack: SequencePack, is_sharded: bool | None = None) -> SequencePack:
    if _is_joint(pack):
        return pack | {"packed_sequence": _joined(pack, und, gen, (pack[_UND], pack[_GEN]))}
    return from_mode_splits(und, gen, pack, is_sharded)


def zeros_like(pack: SequencePack, shape: Sequence[int] | None = None) -> SequencePack:
    """`shape` starts with −1, for the rows, and sets the other dimensions."""
    if shape is not None and list(shape[:1]) != [-1]:
        raise SeqvizError(f"shape is {list(shape)}. Start it with -1, which stands for the pack's rows.")
    return pack | {
        name: pack[name].new_zeros(len(pack[name]), *(pack[name].shape if shape is None else shape)[1:])
        for name in (["packed_sequence"] if _is_joint(pack) else STREAMS)
    }


def get_device_and_dtype(pack: SequencePack) -> tuple[torch.device, torch.dtype]:
    tokens = pack["packed_sequence" if _is_joint(pack) else "causal_seq"]
    return tokens.device, tokens.dtype


def get_und_position_ids(position_ids: Tensor, pack: SequencePack) -> Tensor:
    """[N] or [3, N] ids at the causal tokens, without padding."""
    _require_whole(pack, "get_und_position_ids")
    return position_ids[..., pack["_causal_indices"].to(position_ids.device)]


def get_gen_position_ids(position_ids: Tensor, pack: SequencePack) -> Tensor:
    """[N] or [3, N] ids at the full tokens, without padding."""
    _require_whole(pack, "get_gen_position_ids")
    return position_ids[..., pack["_full_indices"].to(position_ids.device)]
