"""`padding_offsets` and `remove_padding`, which run the padding-removal operator on real tensors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core import limits
from seqviz.core.arguments import Integers, common_device, integer_tensor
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
    """The result of `remove_padding`: the stream's token ids, and every attribute of `PaddingOffsets`.

    Attributes:
        x_remove_padding: [tokens]. The live token ids of all requests, end to end.
        batch: The stream as a seqviz batch, for masks, checks and figures.

    Example:
        >>> import torch
        >>> from seqviz.padding import remove_padding
        >>> prompts, drafts = torch.tensor([[11, 12, 0]]), torch.tensor([[0, 0]])
        >>> result = remove_padding(prompts, drafts, seq_lens=[2], seq_lens_encoder=[2])
        >>> result.x_remove_padding.tolist(), result.cu_seqlens_q.tolist()
        ([11, 12], [0, 2])
    """

    x_remove_padding: Tensor
    _stream: FlatOffsets = field(repr=False)
    _prefill: Bools = field(repr=False)

    @cached_property
    def batch(self) -> Batch:
        """The stream as a seqviz batch, for masks, checks and figures. Positions count from 0 in each request."""
        rows = np.split(ints(self.x_remove_padding.cpu().numpy()), self._stream.starts[1:])
        requests = [ServingRequest(ids, prefill) for ids, prefill in zip(rows, self._prefill.tolist(), strict=True)]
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
    """Compute the offsets that map a right-padded grid of requests to one flat stream.

    Args:
        seq_lens: The number of live tokens in each request, as [requests] or a tensor of [requests, 1]. An idle
            request has 0.
        max_seq_len: The width of the grid.
        cum_offsets: Your engine's running sum of `max_seq_len - seq_lens`, to be checked. It is derived if left out.
        token_num: Your engine's sum of `seq_lens`, to be checked. It is derived if left out.
        device: Where to put the results. By default, they go where the input tensors are.

    Returns:
        The operator's outputs, as int32 tensors.

    Raises:
        SeqvizError: If a length is negative or above `max_seq_len`, the grid is too large for int32, or `cum_offsets`
            or `token_num` contradicts the lengths. The message names the first wrong value.

    Example:
        >>> from seqviz.padding import padding_offsets
        >>> offsets = padding_offsets([2, 3, 1], max_seq_len=4)
        >>> offsets.cu_seqlens_q.tolist()
        [0, 2, 5, 6]
        >>> offsets.padding_offset.tolist()
        [0, 0, 2, 2, 2, 3]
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
    """Gather the live tokens of one speculative decoding step into a flat stream.

    Args:
        input_ids: [requests, max_seq_len]. A request in prefill reads its row of this.
        draft_tokens: [requests, draft width]. A request in decode reads its row of this.
        seq_lens: The number of live tokens in each request. An idle request has 0.
        seq_lens_encoder: For each request, a positive number if it is in prefill, and otherwise 0.
        cum_offsets: Your engine's running sum of `max_seq_len - seq_lens`, to be checked. It is derived if left out.
        token_num: Your engine's sum of `seq_lens`, to be checked. It is derived if left out.

    Returns:
        The stream's token ids, with the offsets that `padding_offsets` gives.

    Raises:
        SeqvizError: If the arguments differ in their number of requests, the two grids differ in dtype, a request
            does not fit in its row, or `cum_offsets` or `token_num` contradicts the lengths.

    Example:
        Request 0 is in prefill, and request 1 is in decode.

        >>> import torch
        >>> from seqviz.padding import remove_padding
        >>> input_ids = torch.tensor([[11, 12, 13, 0], [0, 0, 0, 0]])
        >>> draft_tokens = torch.tensor([[0, 0], [21, 22]])
        >>> result = remove_padding(input_ids, draft_tokens, seq_lens=[3, 2], seq_lens_encoder=[3, 0])
        >>> result.x_remove_padding.tolist()
        [11, 12, 13, 21, 22]
    """
    device = common_device([input_ids, draft_tokens])
    prompts, drafts = integer_tensor(input_ids, "input_ids", 2), integer_tensor(draft_tokens, "draft_tokens", 2)
    stream = _checked_stream(seq_lens, prompts.shape[1], cum_offsets, token_num)
    prefill = _per_request(seq_lens_encoder, "seq_lens_encoder") > 0
    for name, values in (("input_ids", prompts), ("draft_tokens", drafts), ("seq_lens_encoder", prefill)):
        _require_one_per_request(name, len(values), len(stream.seq_lens))
    if drafts.numel() and drafts.dtype != prompts.dtype:
        raise SeqvizError(
            f"draft_tokens is {drafts.dtype}, but input_ids is {prompts.dtype}. Convert them to one dtype.",
            code="bad_dtypes",
        )
    decode_lens = np.where(prefill, 0, stream.seq_lens)
    _require_fitting(decode_lens, drafts.shape[1], "a row of draft_tokens", "Widen draft_tokens")

    result = offset_tensors(stream, device)
    request = result.batch_id_per_token.long()
    column = torch.arange(stream.token_num, device=device) - result.cu_seqlens_q[request]
    ids = prompts.to(device)[request, column]
    if drafts.numel():
        # A prompt can be longer than a draft row. What the clamp reads for its tokens is discarded below.
        drafted = drafts.to(device)[request, column.clamp(max=drafts.shape[1] - 1)]
        ids = torch.where(torch.tensor(prefill, device=device)[request], ids, drafted)
    return Unpadded(**vars(result), x_remove_padding=ids, _stream=stream, _prefill=prefill)


def _checked_stream(seq_lens: Integers, max_seq_len: int, cum_offsets: Integers | None, token_num: Any) -> FlatOffsets:
    """Derive the offsets from the lengths, and raise if the caller's `cum_offsets` or `token_num` differs."""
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
        _require_one_per_request("cum_offsets", len(supplied.cum_offsets), len(lens))
    if scalars.token_num is not None:
        supplied = replace(supplied, token_num=scalars.token_num)
    if difference := supplied.first_difference():
        description, _ = difference
        raise SeqvizError(f"{description}. Leave it out, and it is derived.", code="bad_offsets")
    return stream


def _per_request(values: Integers, name: str) -> Ints:
    """Read one integer for each request. Serving engines keep such values as a column, [requests, 1]."""
    is_column = isinstance(values, Tensor) and values.shape[1:] == (1,)
    return integer_tensor(values, name, 2 if is_column else 1).cpu().numpy().astype(np.int64).reshape(-1)


def _require_one_per_request(name: str, count: int, requests: int) -> None:
    if count != requests:
        raise SeqvizError(
            f"{name} covers {count:,} requests, but seq_lens {requests:,}. Give one entry for each request.",
            code="bad_shapes",
        )


def _require_fitting(lens: Ints, width: int, what: str, remedy: str) -> None:
    wrong = np.flatnonzero((lens < 0) | (lens > width))
    if len(wrong):
        raise SeqvizError(
            f"seq_lens[{wrong[0]}] is {lens[wrong[0]]:,}, but {what} allows 0 to {width:,}. {remedy}, or "
            "correct the length.",
            code="bad_lengths",
        )
