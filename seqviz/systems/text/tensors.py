"""The tensors of prompts and answers in each batching mode."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, offsets
from seqviz.systems.text.schema import Options
from seqviz.systems.text.sizes import checked_sizes


def collated_outputs(
    ids: Tensor, lengths: Ints, prompt_lens: Ints, options: Options, target_mask: Tensor | None = None
) -> dict[str, Any]:
    """Build the fields of a `Collated`, with None for those that the mode does not use.

    Args:
        ids: [tokens]: every sample's prompt and answer, end to end.
        lengths: [samples]: the length of each sample.
        prompt_lens: [samples]: the length of each prompt.
        options: The mode, the padding, and whether prompts have labels.
        target_mask: bool [tokens]. If it is given, a token that is false in it has no label either.
    """
    sizes, device = checked_sizes(lengths, options), ids.device
    on_device = partial(torch.tensor, device=device)
    # For each of the [tokens]: its sample, its index among all tokens, and its position in its sample.
    sample = torch.repeat_interleave(on_device(lengths), output_size=sizes.tokens)
    index = torch.arange(sizes.tokens, device=device)
    position = index - on_device(offsets(lengths))[sample]

    labels = ids.masked_fill(position < on_device(_unlabelled_lens(prompt_lens, options))[sample], IGNORE)
    if target_mask is not None:
        labels.masked_fill_(~target_mask, IGNORE)

    # Each token's place in the flattened [rows, width].
    if options.mode == "left_padded":
        slot = sample * sizes.width + on_device(sizes.width - lengths)[sample] + position
    elif options.mode == "right_padded":
        slot = sample * sizes.width + position
    else:
        slot = index

    def as_rows(values: Tensor, padding: int) -> Tensor:
        return values.new_full((sizes.slots,), padding).index_copy_(0, slot, values).view(sizes.rows, sizes.width)

    outputs: dict[str, Any] = {"input_ids": as_rows(ids, options.pad_token_id), "labels": as_rows(labels, IGNORE)}
    outputs |= dict.fromkeys(("position_ids", "attention_mask", "seq_idx", "cu_seqlens", "max_seqlen"))
    if options.mode == "padding_free":
        # Kernels need cu_seqlens to cover the row, so the padding is one more segment.
        segment_lens = [*lengths.tolist(), sizes.wasted] if sizes.wasted else lengths.tolist()
        outputs["position_ids"] = torch.cat([position, torch.arange(sizes.wasted, device=device)])[None]
        outputs["seq_idx"] = as_rows(sample.int(), len(lengths))
        outputs["cu_seqlens"] = on_device(offsets(segment_lens), dtype=torch.int32)
        outputs["max_seqlen"] = max(segment_lens)
    else:
        outputs["position_ids"] = (
            as_rows(position, 0) if options.padded else torch.arange(sizes.width, device=device)[None]
        )
        outputs["attention_mask"] = as_rows(torch.ones_like(ids), 0)
    return outputs


def _unlabelled_lens(prompt_lens: Ints, options: Options) -> Ints:
    """Count the tokens at the start of each sample that have no label."""
    lens = np.zeros_like(prompt_lens) if options.train_on_prompt else prompt_lens.copy()
    # No token predicts the first one of a sample. Naive concatenation overlooks that, except at the row's start.
    if options.mode == "concatenated":
        lens[0] = max(lens[0], 1)
        return lens
    return lens.clip(min=1)


def model_inputs(outputs: dict[str, Any]) -> dict[str, Any]:
    """Rename the outputs as transformers' models take them, and drop those that are None."""
    inputs = dict(outputs)
    inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = inputs.pop("cu_seqlens")
    inputs["max_length_q"] = inputs["max_length_k"] = inputs.pop("max_seqlen")
    return {name: value for name, value in inputs.items() if value is not None}
