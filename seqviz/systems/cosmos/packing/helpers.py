"""The small public functions that Cosmos has around its packer: masks, special tokens and default plans."""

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
    """Return the declared mask of a pack as a FlexAttention `mask_mod`.

    Args:
        document_lens: The length of each sample.
        split_lens: The length of each split.
        attn_modes: The mode of each split: "causal", "full" or "noise".
        device: Where the function keeps its tables.

    Returns:
        A function of (batch, head, query, key) indexes that is true where the query may see the key.

    Raises:
        SeqvizError: If a mode is unknown, the lengths do not add up, or the device is not available.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> mask_mod = cosmos.create_sparse_mask([4], [2, 2], ["causal", "full"], "cpu")
        >>> mask_mod(0, 0, torch.tensor([0, 2]), torch.tensor([1, 3]))
        tensor([False,  True])
    """
    return mask_mod(Mask.from_splits(document_lens, split_lens, attn_modes), device)


def prepare_attention_mask_per_sample(
    split_lens: Sequence[int], attn_modes: Sequence[str], device: str | torch.device = "cpu"
) -> torch.Tensor:
    """Return one sample's declared mask, to be added to attention scores.

    Args:
        split_lens: The length of each split.
        attn_modes: The mode of each split: "causal", "full" or "noise".
        device: Where to make the mask.

    Returns:
        A float32 [N, N] tensor: 0 where the row's query may see the column's key, and −inf elsewhere.

    Raises:
        SeqvizError: If the splits are invalid, the mask is too large, or the device is not available.

    Example:
        >>> from seqviz import cosmos
        >>> cosmos.prepare_attention_mask_per_sample([2], ["causal"]).tolist()
        [[0.0, -inf], [0.0, 0.0]]
    """
    allowed = Mask.from_splits([sum(split_lens)], split_lens, attn_modes).dense().to(resolve_device(device))
    return torch.zeros_like(allowed, dtype=torch.float32).masked_fill_(~allowed, -torch.inf)


def compute_text_split_length(
    num_caption_tokens: int, special_tokens: Mapping[str, int], has_generation: bool = True
) -> int:
    """Count the tokens in a sample's text split.

    Args:
        num_caption_tokens: The length of the caption.
        special_tokens: The special token ids. Only "bos_token_id" matters here.
        has_generation: Whether media follow, so that the split ends with the start-of-generation token.

    Returns:
        The length of the caption with its special tokens.

    Example:
        >>> from seqviz import cosmos
        >>> cosmos.compute_text_split_length(3, {"eos_token_id": 1})
        5
    """
    length = num_caption_tokens + 1  # with EOS
    if special_tokens.get("bos_token_id") is not None:
        length += 1
    if has_generation:
        length += 1
    return length


def add_special_tokens(tokenizer: Any) -> tuple[Any, dict[str, int]]:
    """Add `<|vision_start|>` and `<|vision_end|>` to a tokenizer, if it lacks them.

    Args:
        tokenizer: A Hugging Face tokenizer. It is changed in place.

    Returns:
        The tokenizer, and the two ids under "start_of_generation" and "end_of_generation".

    Example:
        >>> from tokenizers import Tokenizer, models
        >>> from seqviz import cosmos
        >>> tokenizer, ids = cosmos.add_special_tokens(Tokenizer(models.WordLevel({"a": 0}, unk_token="a")))
        >>> ids
        {'start_of_generation': 1, 'end_of_generation': 2}
    """
    vocabulary = tokenizer.get_vocab()
    tokenizer.add_tokens([marker for marker in _MARKERS.values() if marker not in vocabulary])
    vocabulary = tokenizer.get_vocab()
    return tokenizer, {name: vocabulary[marker] for name, marker in _MARKERS.items()}


def build_sequence_plans_from_data_batch(
    data_batch: Mapping[str, Any], input_video_key: str, input_image_key: str
) -> list[SequencePlan]:
    """Return a data batch's plans, or make a plan with text and vision for each of its videos or images.

    Args:
        data_batch: A data loader's batch. Its plans, if it has any, are under "sequence_plan".
        input_video_key: The key of the batch's videos.
        input_image_key: The key of its images, which are used if it has no videos.

    Returns:
        One plan per sample.

    Raises:
        SeqvizError: If the batch has no plans and is empty, or has actions, sound or LiDAR but no plans.

    Example:
        >>> from seqviz import cosmos
        >>> plans = cosmos.build_sequence_plans_from_data_batch({"video": ["a.mp4", "b.mp4"]}, "video", "images")
        >>> [plan.has_vision for plan in plans]
        [True, True]
    """
    if data_batch.get("sequence_plan") is not None:
        return data_batch["sequence_plan"]
    for stream in ("action", "sound", "lidar"):
        if data_batch.get(stream) is not None:
            raise SeqvizError(f"The batch has {stream} but no sequence_plan. Add one SequencePlan per sample.")
    entries = data_batch.get(input_video_key)
    if entries is None:
        entries = data_batch.get(input_image_key)
    if entries is None or not len(entries):
        raise SeqvizError(f"The batch is empty. Give it entries under {input_video_key!r} or {input_image_key!r}.")
    return [SequencePlan(has_text=True, has_vision=True) for _ in range(len(entries))]
