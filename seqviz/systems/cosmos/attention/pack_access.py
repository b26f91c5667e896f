"""Reading, replacing and converting a pack's tokens. Setters change the pack, never a caller's tensor."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.systems.cosmos.attention.packs import STREAMS, SequencePack, zero_padded

_UND_INDEXES, _GEN_INDEXES = "packed_und_token_indexes", "packed_gen_token_indexes"


def _is_joint(pack: SequencePack) -> bool:
    return "packed_sequence" in pack


def _require_unsharded(pack: SequencePack, call: str) -> None:
    if pack["is_sharded"]:
        raise SeqvizError(
            f"{call} needs the whole sequence, but this pack is one rank's shard. Gather the ranks first."
        )


def _get_part(pack: SequencePack, indexes: str, stream: str) -> Tensor:
    """Read part of a pack: at the key `indexes` from a joint pack, or the key `stream` from a factored one."""
    return pack["packed_sequence"][pack[indexes]] if _is_joint(pack) else pack[stream]


def _scattered(rows: Tensor, indexes: Tensor, values: Tensor) -> Tensor:
    """Return a copy of `rows` with `values` at `indexes`."""
    if len(values) != len(indexes):
        raise SeqvizError(f"There are {len(values)} rows for {len(indexes)} tokens. Give one row for each.")
    return rows.index_copy(0, torch.as_tensor(indexes, device=rows.device).long(), values.to(rows.dtype))


def _set_part(pack: SequencePack, indexes: str, stream: str, value: Tensor) -> None:
    if _is_joint(pack):
        pack["packed_sequence"] = _scattered(pack["packed_sequence"], pack[indexes], value)
    else:
        pack[stream] = value


def _joined(pack: SequencePack, first: Tensor, second: Tensor, indexes: tuple[Tensor, Tensor]) -> Tensor:
    """Put two parts back into one sequence, each at its indexes."""
    if len(indexes[0]) + len(indexes[1]) != pack["max_num_tokens"]:
        raise SeqvizError(
            "These two parts leave some tokens out, such as those of a noise split. "
            "Use from_joint, or und and gen indexes that cover the sequence."
        )
    rows = first.new_zeros(pack["max_num_tokens"], *first.shape[1:])
    return _scattered(_scattered(rows, indexes[0], first), indexes[1], second)


def get_und_seq(pack: SequencePack) -> Tensor:
    """Read a pack's understanding (text) tokens.

    Args:
        pack: A joint or factored pack.

    Returns:
        The tokens. From a factored pack, this is the causal stream with its padding.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_und_seq(pack)
        tensor([0, 1])
    """
    return _get_part(pack, _UND_INDEXES, "causal_seq")


def get_gen_seq(pack: SequencePack) -> Tensor:
    """Read a pack's generation tokens.

    Args:
        pack: A joint or factored pack.

    Returns:
        The tokens. From a factored pack, this is the full stream with its padding.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_gen_seq(pack)
        tensor([2, 3, 4])
    """
    return _get_part(pack, _GEN_INDEXES, "full_only_seq")


def get_causal_seq(pack: SequencePack) -> tuple[Tensor, Tensor]:
    """Read the tokens of a pack's causal splits.

    Args:
        pack: A joint or factored pack.

    Returns:
        The tokens, with a factored pack's padding, and the splits' int32 offsets (cu_seqlens).

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> tokens, offsets = cosmos.get_causal_seq(pack)
        >>> tokens.tolist(), offsets.tolist()
        ([0, 1], [0, 2])
    """
    return _get_part(pack, "_causal_indices", "causal_seq"), pack["_causal_seq_offsets"]


def get_full_only_seq(pack: SequencePack) -> tuple[Tensor, Tensor]:
    """Read the tokens of a pack's full splits.

    Args:
        pack: A joint or factored pack.

    Returns:
        The tokens, with a factored pack's padding, and the splits' int32 offsets (cu_seqlens).

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> tokens, offsets = cosmos.get_full_only_seq(pack)
        >>> tokens.tolist(), offsets.tolist()
        ([2, 3, 4], [0, 3])
    """
    return _get_part(pack, "_full_indices", "full_only_seq"), pack["_full_only_seq_offsets"]


def get_all_seq(pack: SequencePack) -> Tensor:
    """Read all of a pack's tokens.

    Args:
        pack: A joint or factored pack that is not sharded.

    Returns:
        The tokens in their packed order, without padding.

    Raises:
        SeqvizError: If the pack is sharded.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_all_seq(pack)
        tensor([0, 1, 2, 3, 4])
    """
    if _is_joint(pack):
        return pack["packed_sequence"]
    _require_unsharded(pack, "get_all_seq")
    causal, full = pack["_causal_indices"], pack["_full_indices"]
    return _joined(pack, pack["causal_seq"][: len(causal)], pack["full_only_seq"][: len(full)], (causal, full))


def set_und_seq(pack: SequencePack, value: Tensor) -> None:
    """Replace a pack's understanding (text) tokens.

    Args:
        pack: The joint or factored pack to change.
        value: The new tokens. In a factored pack, they become the causal stream.

    Raises:
        SeqvizError: If the pack is joint, and `value` does not have one row per token.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.set_und_seq(pack, -cosmos.get_und_seq(pack))
        >>> cosmos.get_all_seq(pack).tolist()
        [0, -1, 2, 3, 4]
    """
    _set_part(pack, _UND_INDEXES, "causal_seq", value)


def set_gen_seq(pack: SequencePack, value: Tensor) -> None:
    """Replace a pack's generation tokens.

    Args:
        pack: The joint or factored pack to change.
        value: The new tokens. In a factored pack, they become the full stream.

    Raises:
        SeqvizError: If the pack is joint, and `value` does not have one row per token.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.set_gen_seq(pack, -cosmos.get_gen_seq(pack))
        >>> cosmos.get_all_seq(pack).tolist()
        [0, 1, -2, -3, -4]
    """
    _set_part(pack, _GEN_INDEXES, "full_only_seq", value)


def set_all_seq(pack: SequencePack, value: Tensor) -> None:
    """Replace all of a pack's tokens. A factored pack keeps its padding rows.

    Args:
        pack: The joint or factored pack to change.
        value: The new tokens in their packed order, as [N, ...].

    Raises:
        SeqvizError: If the pack is sharded, or `value` does not have one row per token.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.set_all_seq(pack, rows * 10)
        >>> cosmos.get_gen_seq(pack)
        tensor([20, 30, 40])
    """
    _require_unsharded(pack, "set_all_seq")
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
    """Make a pack like `pack` that holds another sequence.

    Args:
        sequence: The tokens in their packed order. For a shard, give its causal slice followed by its full slice.
        pack: The pack whose kind and metadata to copy.

    Returns:
        The new pack.

    Raises:
        SeqvizError: If `sequence` has the wrong number of rows.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> pack = cosmos.from_joint(rows * 10, pack)
        >>> cosmos.get_gen_seq(pack)
        tensor([20, 30, 40])
    """
    if pack["is_sharded"]:
        causal_rows = len(pack["causal_seq"])
        _require_length(sequence, causal_rows + len(pack["full_only_seq"]))
        return pack | {"causal_seq": sequence[:causal_rows], "full_only_seq": sequence[causal_rows:]}
    _require_length(sequence, pack["max_num_tokens"])
    if _is_joint(pack):
        return pack | {"packed_sequence": sequence}
    return pack | {name: zero_padded(sequence[pack[indices]], len(pack[name])) for name, indices in STREAMS.items()}


def from_mode_splits(causal: Tensor, full: Tensor, pack: SequencePack, is_sharded: bool | None = None) -> SequencePack:
    """Make a pack like `pack` from the tokens of its causal and its full splits.

    Args:
        causal: The tokens of the causal splits.
        full: The tokens of the full splits.
        pack: The pack whose kind and metadata to copy.
        is_sharded: For a factored pack, whether the parts are one rank's slices. None keeps the value of `pack`.

    Returns:
        The new pack.

    Raises:
        SeqvizError: If the pack is joint, and the two parts do not fill it exactly.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> pack = cosmos.from_mode_splits(rows[:2], rows[2:] * 10, pack)
        >>> cosmos.get_gen_seq(pack)
        tensor([20, 30, 40])
    """
    if _is_joint(pack):
        return pack | {"packed_sequence": _joined(pack, causal, full, (pack["_causal_indices"], pack["_full_indices"]))}
    sharded = pack["is_sharded"] if is_sharded is None else is_sharded
    return pack | {"causal_seq": causal, "full_only_seq": full, "is_sharded": sharded}


def from_und_gen_splits(und: Tensor, gen: Tensor, pack: SequencePack, is_sharded: bool | None = None) -> SequencePack:
    """Make a pack like `pack` from its understanding and its generation tokens.

    Args:
        und: The understanding (text) tokens.
        gen: The generation tokens.
        pack: The pack whose kind and metadata to copy.
        is_sharded: For a factored pack, whether the parts are one rank's slices. None keeps the value of `pack`.

    Returns:
        The new pack.

    Raises:
        SeqvizError: If the pack is joint, and the two parts do not fill it exactly.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> pack = cosmos.from_und_gen_splits(rows[:2], rows[2:] * 10, pack)
        >>> cosmos.get_gen_seq(pack)
        tensor([20, 30, 40])
    """
    if _is_joint(pack):
        return pack | {"packed_sequence": _joined(pack, und, gen, (pack[_UND_INDEXES], pack[_GEN_INDEXES]))}
    return from_mode_splits(und, gen, pack, is_sharded)


def zeros_like(pack: SequencePack, shape: Sequence[int] | None = None) -> SequencePack:
    """Make a pack like `pack` whose tokens are all zero.

    Args:
        pack: The pack whose kind and metadata to copy.
        shape: The shape of the new tokens. It starts with -1, which stands for the rows. None keeps the pack's shape.

    Returns:
        The new pack.

    Raises:
        SeqvizError: If `shape` does not start with -1.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_gen_seq(cosmos.zeros_like(pack, (-1, 8))).shape
        torch.Size([3, 8])
    """
    if shape is not None and list(shape[:1]) != [-1]:
        raise SeqvizError(f"shape is {list(shape)}. Start it with -1, which stands for the pack's rows.")
    return pack | {
        name: pack[name].new_zeros(len(pack[name]), *(pack[name].shape if shape is None else shape)[1:])
        for name in (["packed_sequence"] if _is_joint(pack) else STREAMS)
    }


def get_device_and_dtype(pack: SequencePack) -> tuple[torch.device, torch.dtype]:
    """Tell where and how a pack's tokens are stored.

    Args:
        pack: A joint or factored pack.

    Returns:
        The device and the dtype of the tokens.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_device_and_dtype(pack)
        (device(type='cpu'), torch.int64)
    """
    tokens = pack["packed_sequence" if _is_joint(pack) else "causal_seq"]
    return tokens.device, tokens.dtype


def get_und_position_ids(position_ids: Tensor, pack: SequencePack) -> Tensor:
    """Select the position ids of the tokens in causal splits.

    Args:
        position_ids: The ids of the whole sequence, as [N] or [3, N].
        pack: A joint or factored pack that is not sharded.

    Returns:
        The selected ids, without padding.

    Raises:
        SeqvizError: If the pack is sharded.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_und_position_ids(torch.arange(5), pack)
        tensor([0, 1])
    """
    _require_unsharded(pack, "get_und_position_ids")
    return position_ids[..., pack["_causal_indices"].to(position_ids.device)]


def get_gen_position_ids(position_ids: Tensor, pack: SequencePack) -> Tensor:
    """Select the position ids of the tokens in full splits.

    Args:
        position_ids: The ids of the whole sequence, as [N] or [3, N].
        pack: A joint or factored pack that is not sharded.

    Returns:
        The selected ids, without padding.

    Raises:
        SeqvizError: If the pack is sharded.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> rows = torch.arange(5)
        >>> pack = cosmos.factored_from_joint_sequence(rows, ["causal", "full"], [2, 3], [5], rows[:2], rows[2:])
        >>> cosmos.get_gen_position_ids(torch.arange(5), pack)
        tensor([2, 3, 4])
    """
    _require_unsharded(pack, "get_gen_position_ids")
    return position_ids[..., pack["_full_indices"].to(position_ids.device)]
