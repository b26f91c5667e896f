"""The small calls that surround Cosmos's packer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError
from seqviz.core.masks import Mask
from seqviz.core.masks.flex import mask_mod
from seqviz.core.masks.mask_mod import MaskMod
from seqviz.systems.cosmos.packing.records import SequencePlan

_MARKERS = {"start_of_generation": "<|vision_start|>", "end_of_generation": "<|vision_end|>"}


def create_sparse_mask(
    document_lens: Sequence[int],
    split_lens: Sequence[int],
    attn_modes: Sequence[str],
    device: str | torch.device,
) -> MaskMod:
    """The declared mask as a FlexAttention `mask_mod`."""
    return mask_mod(Mask.from_splits(document_lens, split_lens, attn_modes), device)


def prepare_attention_mask_per_sample(
    split_lens: Sequence[int], attn_modes: Sequence[str], device: str | torch.device = "cpu"
) -> torch.Tensor:
    """One document's declared mask as float32 [N, N]: 0 where allowed, −inf elsewhere."""
    allowed = Mask.from_splits([sum(split_lens)], split_lens, attn_modes).dense().to(resolve_device(device))
    return torch.zeros_like(allowed, dtype=torch.float32).masked_fill_(~allowed, -torch.inf)


def compute_text_split_length(
    num_caption_tokens: int, special_tokens: Mapping[str, int], has_generation: bool = True
) -> int:
    return (special_tokens.get("bos_token_id") is not None) + num_caption_tokens + 1 + bool(has_generation)


def add_special_tokens(tokenizer: Any) -> tuple[Any, dict[str, int]]:
    """Give a Hugging Face tokenizer the two generation markers, if it lacks them."""
    vocabulary = tokenizer.get_vocab()
    tokenizer.add_tokens([marker for marker in _MARKERS.values() if marker not in vocabulary])
    vocabulary = tokenizer.get_vocab()
    return tokenizer, {name: vocabulary[marker] for name, marker in _MARKERS.items()}


def build_sequence_plans_from_data_batch(
    data_batch: Mapping[str, Any], input_video_key: str, input_image_key: str
) -> list[SequencePlan]:
    """The batch's own plans, or a text-and-vision plan for each of its videos or images."""
    if data_batch.get("sequence_plan") is not None:
        return data_batch["sequence_plan"]
    for stream in ("action", "sound", "lidar"):
        if data_batch.get(stream) is not None:
            raise SeqvizError(f"The batch has {stream} but no sequence_plan. Add one SequencePlan per sample.")
    entries = next(
        (data_batch[key] for key in (input_video_key, input_image_key) if data_batch.get(key) is not None), ()
    )
    if not len(entries):
        raise SeqvizError(f"The batch is empty. Give it entries under {input_video_key!r} or {input_image_key!r}.")
    return [SequencePlan(has_text=True, has_vision=True) for _ in range(len(entries))]
