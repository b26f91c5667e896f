"""The tensors of prompts and answers in each batching mode."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from seqviz.core.layout.parts import IGNORE
from seqviz.core.run_lengths import Ints, offsets
from seqviz.systems.text.schema import Options
from seqviz.systems.text.sizes import checked_sizes

_UNUSED = dict.fromkeys(
    ("input_ids", "labels", "position_ids", "attention_mask", "seq_idx", "cu_seqlens", "max_seqlen")
)


def collated_outputs(
    ids: Tensor, lengths: Ints, prompt_lens: Ints, options: Options, trained: Tensor | None = None
) -> dict[str, Any]:
    """`ids` holds every sample's prompt and answer, end to end. `trained` may leave more of them without a label."""
    sizes, device = checked_sizes(lengths, options), ids.device
    on_device = partial(torch.tensor, device=device)
    sample = torch.repeat_interleave(on_device(lengths), output_size=sizes.tokens)
    index = torch.arange(sizes.tokens, device=device)
    position = index - on_device(offsets(lengths))[sample]

    # Nothing in a sample comes before its first token to predict it. Naive concatenation overlooks that.
    untrained = (prompt_lens * (not options.train_on_prompt)).clip(min=int(options.mode != "concatenated"))
    untrained[0] = max(untrained[0], 1)
    labels = ids.masked_fill(position < on_device(untrained)[sample], IGNORE)
    if trained is not None:
        labels.masked_fill_(~trained, IGNORE)

    slot = index
    if options.padded:
        leading = (sizes.width - lengths) * (options.mode == "left_padded")
        slot = sample * sizes.width + on_device(leading)[sample] + position

    def rows(values: Tensor, fill: int) -> Tensor:
        return values.new_full((sizes.slots,), fill).index_copy_(0, slot, values).view(sizes.rows, sizes.width)

    result = partial(dict[str, Any], _UNUSED, input_ids=rows(ids, options.pad_token_id), labels=rows(labels, IGNORE))
    if options.mode != "padding_free":
        positions = rows(position, 0) if options.padded else torch.arange(sizes.width, device=device)[None]
        return result(position_ids=positions, attention_mask=rows(torch.ones_like(ids), 0))
    # Kernels need the offsets to cover the row, so the padding is one more document.
    documents = [*lengths.tolist(), sizes.wasted] if sizes.wasted else lengths.tolist()
    return result(
        position_ids=torch.cat([position, torch.arange(sizes.wasted, device=device)])[None],
        seq_idx=rows(sample.int(), len(lengths)),
        cu_seqlens=on_device(offsets(documents), dtype=torch.int32),
        max_seqlen=max(documents),
    )


def model_inputs(outputs: dict[str, Any]) -> dict[str, Any]:
    """Under the names that transformers' models take."""
    inputs = dict(outputs)
    for ours, theirs in (("cu_seqlens", "cu_seq_lens"), ("max_seqlen", "max_length")):
        inputs |= dict.fromkeys((f"{theirs}_q", f"{theirs}_k"), inputs.pop(ours))
    return {name: value for name, value in inputs.items() if value is not None}
