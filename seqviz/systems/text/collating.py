"""Prompts and answers as the tensors that a causal language model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from seqviz.core.arguments import Integers, common_device, integers
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, ints, offsets
from seqviz.core.validation.messages import validated
from seqviz.systems.text.configured import require_filled, tokens_batch
from seqviz.systems.text.documents import Example
from seqviz.systems.text.schema import Batching, Options
from seqviz.systems.text.tensors import collated_outputs, model_inputs


@dataclass(frozen=True, eq=False)
class _Samples:
    ids: Tensor  # every prompt and answer, end to end
    lengths: Ints
    prompt_lens: Ints
    options: Options


@dataclass(frozen=True, eq=False)
class Collated:
    """Tensors are [rows, width]. What a mode does not use is None."""

    _stream: _Samples = field(repr=False)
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
        return model_inputs(self.outputs())

    @cached_property
    def batch(self) -> Batch:
        """The same rows as a seqviz batch, for masks, checks and figures."""
        samples = self._stream
        ids, edges = samples.ids.cpu().numpy(), offsets(samples.lengths)
        cuts = zip(edges[:-1], edges[:-1] + samples.prompt_lens, edges[1:], strict=True)
        examples = [Example(ids[start:middle], ids[middle:stop]) for start, middle, stop in cuts]
        return tokens_batch(examples, samples.options, PackContext(str(samples.ids.device)))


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
    given = ids, sizes.sum(axis=1), sizes[:, 0], options
    return Collated(_Samples(*given), **collated_outputs(*given))
