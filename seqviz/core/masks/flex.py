"""Exporting a mask to torch's FlexAttention. The methods of `Mask` that call these functions document them."""

import inspect
import textwrap

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention.flex_attention import BlockMask

import seqviz.core.masks.mask_mod as reader
from seqviz.core import limits
from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError
from seqviz.core.masks.blocks import HasBlocks
from seqviz.core.masks.lookup import lookup_tables
from seqviz.core.masks.tiles import FULL, PARTIAL, tile_states

_TENSORS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")


def mask_mod(mask: HasBlocks, device: str | torch.device) -> reader.MaskMod:
    return reader.mask_mod_from_tables(lookup_tables(mask.blocks, mask.length), resolve_device(device))


def block_mask(mask: HasBlocks, block_size: int, device: str | torch.device) -> BlockMask:
    if not isinstance(block_size, int) or block_size < 1:
        raise SeqvizError(f"block_size is {block_size!r}. Use a whole number such as 128.")
    tiles = -(-mask.length // block_size)
    limits.require_within(tiles, limits.BLOCK_MASK_TILES, "tiles a side", "Use a larger block_size or a shorter pack.")
    device = resolve_device(device)
    states = tile_states(mask, block_size, range(tiles), range(tiles))
    lists = {}
    for prefix, state in (("", PARTIAL), ("full_", FULL)):
        for side, chosen in (("kv", states == state), ("q", np.ascontiguousarray(states.T) == state)):
            counts, indices = _ordered(chosen)
            lists[f"{prefix}{side}_num_blocks"] = torch.from_numpy(counts)[None, None].to(device)
            lists[f"{prefix}{side}_indices"] = torch.from_numpy(indices)[None, None].to(device)
    return BlockMask(
        seq_lengths=(mask.length, mask.length),
        BLOCK_SIZE=(block_size, block_size),
        mask_mod=mask_mod(mask, device),
        **lists,  # type: ignore[arg-type]
    )


def _ordered(chosen: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Turn flags [tiles, tiles] into torch's lists: each row's count, and its columns with the flagged ones first."""
    counts = np.count_nonzero(chosen, axis=1).astype(np.int32)
    columns = np.broadcast_to(np.arange(len(chosen), dtype=np.int32), chosen.shape)
    leading = columns < counts[:, None]
    indices = np.empty(chosen.shape, dtype=np.int32)
    indices[leading], indices[~leading] = columns[chosen], columns[~chosen]
    return counts, indices


def block_mask_tensors(mask: HasBlocks, block_size: int) -> dict[str, torch.Tensor]:
    built = block_mask(mask, block_size, "cpu")
    sizes = {"seq_lengths": torch.tensor(built.seq_lengths), "block_size": torch.tensor(built.BLOCK_SIZE)}
    return {name: getattr(built, name) for name in _TENSORS} | sizes


def mask_mod_source(mask: HasBlocks) -> str:
    entries = (
        textwrap.fill(f'"{name}": {values.tolist()},', 100, initial_indent="    ", subsequent_indent="        ")
        for name, values in lookup_tables(mask.blocks, mask.length).items()
    )
    return "\n".join(
        [
            inspect.getsource(reader),
            "",
            f"SEQUENCE_LENGTH = {mask.length}",
            "TABLES = {",
            *entries,
            "}",
            "",
            "",
            'def make_mask_mod(device: str | torch.device = "cpu") -> MaskMod:',
            '    """For create_block_mask, with SEQUENCE_LENGTH queries and keys."""',
            "    return mask_mod_from_tables(TABLES, device)",
            "",
        ]
    )
