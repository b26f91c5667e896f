"""Prompts and answers as the tensors that a causal language model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from seqviz.core.arguments import Integers, common_device, integer_tensor
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Ints, ints, offsets
from seqviz.core.validation.messages import validated
from seqviz.systems.text.configured import require_tokens_in_each, tokens_batch
from seqviz.systems.text.documents import Example
from seqviz.systems.text.schema import Batching, Options
from seqviz.systems.text.tensors import collated_outputs, model_inputs


@dataclass(frozen=True, eq=False)
class _Samples:
    """What `collate` was given, kept so that `Collated.batch` can be built when it is asked for."""

    ids: Tensor  # [tokens]: every prompt and answer, end to end
    lengths: Ints  # [samples]
    prompt_lens: Ints  # [samples]
    options: Options


@dataclass(frozen=True, eq=False)
class Collated:
    """The tensors that `collate` makes. A field that the mode does not use is None.

    Attributes:
        input_ids: int64 [rows, width].
        labels: int64 [rows, width]: the ids that are trained on, and −100 elsewhere. The model shifts them.
        position_ids: int64 [rows, width].
        attention_mask: int64 [rows, width]: 1 on tokens and 0 on padding. None in `padding_free`.
        seq_idx: int32 [1, width]: the number of each token's sample. In `padding_free` only.
        cu_seqlens: int32 [segments + 1]: the samples' boundaries, with any padding as one last segment. In
            `padding_free` only.
        max_seqlen: The length of the longest segment. In `padding_free` only.
        batch: The same rows as a `seqviz.Batch`, for masks, checks and figures.

    Example:
        >>> from seqviz.padding import collate
        >>> collated = collate([[5, 6, 7], [8]], mode="left_padded")
        >>> collated.input_ids.tolist(), collated.attention_mask.tolist()
        ([[5, 6, 7], [0, 0, 8]], [[1, 1, 1], [0, 0, 1]])
    """

    _stream: _Samples = field(repr=False)
    input_ids: Tensor
    labels: Tensor
    position_ids: Tensor
    attention_mask: Tensor | None = None
    seq_idx: Tensor | None = None
    cu_seqlens: Tensor | None = None
    max_seqlen: int | None = None

    def outputs(self) -> dict[str, Any]:
        """Give the tensors under the names of the attributes.

        Returns:
            Every attribute but `batch`, including those that are None.

        Example:
            >>> from seqviz.padding import collate
            >>> collate([[5, 6, 7], [8]], mode="padding_free").outputs()["cu_seqlens"].tolist()
            [0, 3, 4]
        """
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if not name.startswith("_")}

    def model_inputs(self) -> dict[str, Any]:
        """Give the tensors under the names that transformers' models take, for `model(**inputs)`.

        Returns:
            The fields that the mode uses. `cu_seqlens` becomes `cu_seq_lens_q` and `cu_seq_lens_k`, and `max_seqlen`
            becomes `max_length_q` and `max_length_k`.

        Example:
            >>> from seqviz.padding import collate
            >>> list(collate([[5, 6, 7], [8]]).model_inputs())
            ['input_ids', 'labels', 'position_ids', 'attention_mask']
        """
        return model_inputs(self.outputs())

    @cached_property
    def batch(self) -> Batch:
        """The same rows as a seqviz batch, for masks, checks and figures."""
        samples = self._stream
        ids, edges = samples.ids.cpu().numpy(), offsets(samples.lengths)
        starts, stops = edges[:-1], edges[1:]
        examples = [
            Example(prompt=ids[start:answer_start], answer=ids[answer_start:stop])
            for start, answer_start, stop in zip(starts, starts + samples.prompt_lens, stops, strict=True)
        ]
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
    """Join each prompt to its answer, and lay the samples out as rows. No BOS or EOS is added.

    Args:
        prompts: The token ids of each sample's prompt, as a list or an integer tensor.
        answers: The token ids of each sample's answer. By default, the samples have none.
        mode: `right_padded` and `left_padded` give each sample a row. `padding_free` joins the samples in one row
            and marks their boundaries. `concatenated` joins them with no boundaries, so they attend to one another.
        round_to: Pad every row to a multiple of this.
        pad_token_id: The id of a padding slot.
        train_on_prompt: Whether the prompts have labels too.
        device: Where to put the tensors. By default, where the inputs are.

    Returns:
        The rows, with their labels, positions and boundaries.

    Raises:
        SeqvizError: An option or an id is not valid, a sample is empty, the numbers of prompts and answers differ,
            or the rows pass the limit on a batch's size.

    Example:
        >>> from seqviz.padding import collate
        >>> collated = collate([[5, 6, 7], [8]], [[1, 2], [3, 4]], mode="padding_free")
        >>> collated.labels.tolist()
        [[-100, -100, -100, 1, 2, -100, 3, 4]]
        >>> collated.position_ids.tolist()
        [[0, 1, 2, 3, 4, 0, 1, 2]]
    """
    options = validated(
        Options, {"mode": mode, "round_to": round_to, "pad_token_id": pad_token_id, "train_on_prompt": train_on_prompt}
    )
    if answers is None:
        answers = [()] * len(prompts)
    if not len(prompts) or len(prompts) != len(answers):
        raise SeqvizError(
            f"There are {len(prompts):,} prompts and {len(answers):,} answers. Give at least one prompt, and one "
            "answer for each.",
            code="bad_shapes",
        )
    parts = []  # the first prompt, the first answer, the second prompt, and so on
    for number, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        parts.append(integer_tensor(prompt, f"prompts[{number}]"))
        parts.append(integer_tensor(answer, f"answers[{number}]"))
    part_lens = ints([len(part) for part in parts]).reshape(-1, 2)  # [samples, 2]
    lengths, prompt_lens = part_lens.sum(axis=1), part_lens[:, 0]
    require_tokens_in_each(lengths.tolist())

    device = common_device(parts, device)
    # Parts that are all on the CPU are joined there, so that they reach the device in one copy.
    all_on_cpu = all(part.device.type == "cpu" for part in parts)
    join_on = torch.device("cpu") if all_on_cpu else device
    ids = torch.cat([part.to(join_on, torch.int64) for part in parts]).to(device)
    samples = _Samples(ids, lengths, prompt_lens, options)
    return Collated(samples, **collated_outputs(ids, lengths, prompt_lens, options))
