"""Padding removal on real tensors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core import limits
from seqviz.core.arguments import Integers, common_device, integers
from seqviz.core.batch import Batch, PackContext
from seqviz.core.errors import SeqvizError
from seqviz.core.run_lengths import Bools, Ints, ints
from seqviz.core.validation.fields import Count, StrictModel
from seqviz.core.validation.messages import validated
from seqviz.systems.speculative.configured import ServingRequest, require_int32, speculative_batch
from seqviz.systems.speculative.offsets import FlatOffsets
from seqviz.systems.speculative.tensors import PaddingOffsets, offset_tensors


@dataclass(frozen=True, eq=False)
class Unpadded(PaddingOffsets):
    """The offsets, with the stream's token ids."""

    x_remove_padding: Tensor  # [tokens]
    _stream: FlatOffsets = field(repr=False)
    _prefill: Bools = field(repr=False)

    @cached_property
    def batch(self) -> Batch:
        """The stream as a seqviz batch, for masks, checks and figures. Positions count from 0 in each request."""
        rows = np.split(ints(self.x_remove_padding.cpu().numpy()), self._stream.starts[1:])
        requests = list(map(ServingRequest, rows, self._prefill.tolist()))
        return speculative_batch(requests, self._stream.max_seq_len, PackContext(str(self.x_remove_padding.device)))


class _Scalars(StrictModel):
    max_seq_len: Count
    token_num: Count | None


def padding_offsets(
    seq_lens: Integers,
    max_seq_len: int,
    *,
    cum_offsets: Integers | None = None,
    token_num: int | Tensor | None = None,
    device: str | torch.device | None = None,
) -> PaddingOffsets:
    """The offsets of requests with `seq_lens` live tokens in rows of `max_seq_len` slots.

    `cum_offsets` and `token_num` follow from the lengths. If they are given and differ, the first difference
    is raised. The results are on `device`; by default, where the inputs are.
    """
    stream = _checked_stream(seq_lens, max_seq_len, cum_offsets, token_num)
    return offset_tensors(stream, common_device([seq_lens, cum_offsets], device))


def remove_padding(
    input_ids: Tensor,
    draft_tokens: Tensor,
    seq_lens: Integers,
    seq_lens_encoder: Integers,
    *,
    cum_offsets: Integers | None = None,
    token_num: int | Tensor | None = None,
) -> Unpadded:
    """Gather a step's live tokens into one stream, with `padding_offsets`.

    A request reads its row of `input_ids` [requests, max_seq_len] where `seq_lens_encoder` is positive
    (prefill), and otherwise its row of `draft_tokens` [requests, draft width] (decode).
    """
    device = common_device([input_ids, draft_tokens])
    prompts, drafts = integers(input_ids, "input_ids", 2), integers(draft_tokens, "draft_tokens", 2)
    stream = _checked_stream(seq_lens, prompts.shape[1], cum_offsets, token_num)
    prefill = _per_request(seq_lens_encoder, "seq_lens_encoder") > 0
    for name, values in (("input_ids", prompts), ("draft_tokens", drafts), ("seq_lens_encoder", prefill)):
        _require_one_each(name, len(values), len(stream.seq_lens))
    if drafts.numel() and drafts.dtype != prompts.dtype:
        raise SeqvizError(
            f"draft_tokens is {drafts.dtype}, but input_ids is {prompts.dtype}. Convert them to one dtype.",
            code="bad_dtypes",
        )
    _require_fitting(stream.seq_lens * ~prefill, drafts.shape[1], "a row of draft_tokens", "Widen draft_tokens")

    result = offset_tensors(stream, device)
    request = result.batch_id_per_token.long()
    place = torch.arange(stream.token_num, device=device) - result.cu_seqlens_q[request]
    ids = prompts.to(device)[request, place]
    if drafts.numel():
        drafted = drafts.to(device)[request, place.clamp(max=drafts.shape[1] - 1)]
        ids = torch.where(torch.tensor(prefill, device=device)[request], ids, drafted)
    return Unpadded(**vars(result), x_remove_padding=ids, _stream=stream, _prefill=prefill)


def _checked_stream(seq_lens: Integers, max_seq_len: int, cum_offsets: Integers | None, token_num: Any) -> FlatOffsets:
    scalars = validated(_Scalars, {"max_seq_len": max_seq_len, "token_num": token_num})
    lens = _per_request(seq_lens, "seq_lens")
    if not len(lens):
        raise SeqvizError("seq_lens is empty. Give one length for each request; 0 for an idle one.", code="bad_shapes")
    _require_fitting(lens, scalars.max_seq_len, "max_seq_len", "Raise max_seq_len")
    require_int32(len(lens), scalars.max_seq_len)
    stream = supplied = FlatOffsets.derived(lens, scalars.max_seq_len)
    limits.require_within(stream.token_num, limits.TOKENS, "tokens", "Use fewer or shorter requests.")
    if cum_offsets is not None:
        supplied = replace(supplied, cum_offsets=_per_request(cum_offsets, "cum_offsets"))
        _require_one_each("cum_offsets", len(supplied.cum_offsets), len(lens))
    if scalars.token_num is not None:
        supplied = replace(supplied, token_num=scalars.token_num)
    if difference := supplied.first_difference():
        raise SeqvizError(f"{difference[0]}. Leave it out, and it is derived.", code="bad_offsets")
    return stream


def _per_request(values: Integers, name: str) -> Ints:
    """Serving engines keep these as columns, [requests, 1]."""
    column = isinstance(values, Tensor) and values.shape[1:] == (1,)
    return integers(values, name, 2 if column else 1).cpu().numpy().astype(np.int64).reshape(-1)


def _require_one_each(name: str, count: int, requests: int) -> None:
    if count != requests:
        raise SeqvizError(
            f"{name} covers {count:,} requests, but seq_lens {requests:,}. Give one entry for each request.",
            code="bad_shapes",
        )


def _require_fitting(lens: Ints, width: int, what: str, remedy: str) -> None:
    if len(wrong := np.flatnonzero((lens < 0) | (lens > width))):
        raise SeqvizError(
            f"seq_lens[{wrong[0]}] is {lens[wrong[0]]:,}, but {what} allows 0 to {width:,}. {remedy}, or "
            "correct the length.",
            code="bad_lengths",
        )
