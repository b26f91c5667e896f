"""Prompts and answers as the tensors that a causal language model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from seqviz.config.validation import validated
from seqviz.errors import SeqvizError
from seqviz.layout.parts import IGNORE
from seqviz.packers.arguments import Integers, common_device, integers
from seqviz.packers.batch import Batch, Context
from seqviz.packers.tokens.batch import checked_sizes, require_filled, tokens_batch
from seqviz.packers.tokens.documents import Example
from seqviz.packers.tokens.schema import Batching, Options
from seqviz.runs import Ints, ints, offsets


@dataclass(frozen=True, eq=False)
class _Stream:
    ids: Tensor  # every prompt and answer, end to end
    lengths: Ints
    prompt_lens: Ints
    options: Options


@dataclass(frozen=True, eq=False)
class Collated:
    """Tensors are [rows, width]. What a mode does not use is None."""

    _stream: _Stream = field(repr=False)
    input_ids: Tensor
    labels: Tensor  # the ids that are trained on, and −100 elsewhere; the model shifts them
    position_ids: Tensor
    attention_mask: Tensor | None = None  # 1 on tokens, 0 on padding
    seq_idx: Tensor | None = None  # int32
    cu_seqlens: Tensor | None = None  # int32 [documents + 1]
    max_seqlen: int | None = None

    def outputs(self) -> dict[str, Any]:
        """The fields by name."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if not name.startswith("_")}

    def model_inputs(self) -> dict[str, Any]:
        """Under the names that transformers' models take: `model(**collated.model_inputs())`."""
        inputs = self.outputs()
        for ours, theirs in (("cu_seqlens", "cu_seq_lens"), ("max_seqlen", "max_length")):
            inputs |= dict.fromkeys((f"{theirs}_q", f"{theirs}_k"), inputs.pop(ours))
        return {name: value for name, value in inputs.items() if value is not None}

    @cached_property
    def batch(self) -> Batch:
        """The same rows as a seqviz batch, for masks, checks and figures."""
        stream = self._stream
        ids, edges = stream.ids.cpu().numpy(), offsets(stream.lengths)
        cuts = zip(edges[:-1], edges[:-1] + stream.prompt_lens, edges[1:], strict=True)
        examples = [Example(ids[start:middle], ids[middle:stop]) for start, middle, stop in cuts]
        return tokens_batch(examples, stream.options, Context(str(stream.ids.device)))


def collate(
    prompts: Sequence[Integers],
    answers: Sequence[Integers] | None = None,
    *,
    mode: Batching = "right_padded",
    round_to: int = 1,
    pad_token_id: int = 0,
    train_on_prompt: bool = False,
    device: str | torch.device | None = None,
) -> Collated:
    """Join each prompt to its answer, and lay the samples out as rows whose width is a multiple of `round_to`.

    The results are on `device`; by default, where the inputs are.
    """
    options = validated(
        Options, {"mode": mode, "round_to": round_to, "pad_token_id": pad_token_id, "train_on_prompt": train_on_prompt}
    )
    answers = [()] * len(prompts) if answers is None else answers
    if not len(prompts) or len(prompts) != len(answers):
        raise SeqvizError(
            f"There are {len(prompts):,} prompts and {len(answers):,} answers. Give at least one prompt, and one "
            "answer for each.",
            code="bad_shapes",
        )
    parts = [
        integers(ids, f"{name}[{number}]")
        for number, pair in enumerate(zip(prompts, answers, strict=True))
        for name, ids in zip(("prompts", "answers"), pair, strict=True)
    ]
    sizes = ints([len(part) for part in parts]).reshape(-1, 2)
    require_filled(sizes.sum(axis=1).tolist())
    device = common_device(parts, device)
    # Lists cross to the device in one piece.
    gathered = device if any(part.device.type != "cpu" for part in parts) else torch.device("cpu")
    ids = torch.cat([part.to(gathered, torch.int64) for part in parts]).to(device)
    return collate_stream(ids, sizes.sum(axis=1), sizes[:, 0], options)


def collate_stream(ids: Tensor, lengths: Ints, prompt_lens: Ints, options: Options) -> Collated:
    """`ids` holds every sample's prompt and answer, end to end."""
    sizes, device = checked_sizes(lengths, options), ids.device
    on_device = partial(torch.tensor, device=device)
    sample = torch.repeat_interleave(on_device(lengths), output_size=sizes.tokens)
    index = torch.arange(sizes.tokens, device=device)
    position = index - on_device(offsets(lengths))[sample]

    # Nothing in a sample comes before its first token to predict it. Naive concatenation overlooks that.
    untrained = (prompt_lens * (not options.train_on_prompt)).clip(min=int(options.mode != "concatenated"))
    untrained[0] = max(untrained[0], 1)
    labels = ids.masked_fill(position < on_device(untrained)[sample], IGNORE)

    slot = index
    if options.padded:
        leading = (sizes.width - lengths) * (options.mode == "left_padded")
        slot = sample * sizes.width + on_device(leading)[sample] + position

    def rows(values: Tensor, fill: int) -> Tensor:
        return values.new_full((sizes.slots,), fill).index_copy_(0, slot, values).view(sizes.rows, sizes.width)

    result = partial(
        Collated, _Stream(ids, lengths, prompt_lens, options), rows(ids, options.pad_token_id), rows(labels, IGNORE)
    )
    if options.mode != "padding_free":
        positions = rows(position, 0) if options.padded else torch.arange(sizes.width, device=device)[None]
        return result(positions, attention_mask=rows(torch.ones_like(ids), 0))
    # Kernels need the offsets to cover the row, so the padding is one more document.
    documents = [*lengths.tolist(), sizes.wasted] if sizes.wasted else lengths.tolist()
    return result(
        torch.cat([position, torch.arange(sizes.wasted, device=device)])[None],
        seq_idx=rows(sample.int(), len(lengths)),
        cu_seqlens=on_device(offsets(documents), dtype=torch.int32),
        max_seqlen=max(documents),
    )
