"""From the arguments of an attention kernel to the pairs that it allows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.dense import BLOCKS_AT, dense_blocks, strip_blocks
from seqviz.core.masks.narrowing import in_chunks
from seqviz.core.run_lengths import Ints, ints
from seqviz.tracing.heads import allowed_in_any_head, allowed_in_every_head
from seqviz.tracing.rows import TokenAxes

Arguments = Mapping[str, Any]

# The names of each function's arguments, in order, for calls that give them by position.
SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
MULTI_HEAD_ARGUMENTS = tuple(inspect.signature(torch.nn.functional.multi_head_attention_forward).parameters)

_REMEMBERED = 4
_PAGED = ("seqused_q", "seqused_k", "block_table", "page_table", "leftpad_k")
PROGRAMMED_MASKS = ("mask_mod", "score_mod", "block_sparse_tensors", "gather_kv_indices")
"""FlashAttention-4's arguments that choose pairs. Its mods are CuTe programs, which run only inside its kernel."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Among the tokens of one call, with its rows end to end."""

    size: int
    blocks: Blocks
    other_keys: int = 0  # such as a cache's, which are no tokens of the batch
    every_head: Blocks | None = None  # where heads differ, the pairs that all of them allow


def banded(starts: Ints, stops: Ints, back: int | None, ahead: int | None) -> Blocks:
    """Segments in which a query sees this far each way; None is to the segment's end."""
    size = int(stops.max(initial=0))
    reason = Reason.SLIDING if back is not None else Reason.CAUSAL if ahead == 0 else Reason.FULL
    diagonal, floor = size if ahead is None else min(ahead, size), -size if back is None else -min(back, size)
    return Blocks.of(starts, stops, starts, stops, reason, diagonal, floor)


def union(parts: list[Blocks], length: int) -> Blocks:
    if len(parts := list(dict.fromkeys(parts))) == 1:
        return parts[0]
    masks = [Mask(length, part) for part in parts]

    def strip(rows: slice) -> Any:
        return np.any([mask.window((rows.start, rows.stop), (0, length)) for mask in masks], axis=0)

    return strip_blocks(strip, length, length)


class Kernels:
    """Each method gives None for a call that cannot be laid on the batch. Equal masks come back as one value."""

    def __init__(self, rows: TokenAxes) -> None:
        self.rows = rows
        self._dense: list[tuple[Tensor, int, Pairs]] = []
        self._known: dict[Any, tuple[Pairs, Any]] = {}

    def sdpa(self, given: Arguments) -> Pairs | None:
        query, key, mask = given["query"], given["key"], given.get("attn_mask")
        causal = bool(given.get("is_causal"))
        if query.is_nested:
            return self._segments(query.offsets(), None, 0 if causal else None)
        count, queries, keys = self._row_count(query.shape), query.shape[-2], key.shape[-2]
        if type(mask).__name__ == "CausalBias":
            mask, causal = None, True
        if mask is None:
            return self._plain(count, queries, keys, None, 0 if causal else None)

        def read() -> Pairs | None:
            def whole(keeps: Tensor) -> Tensor:
                keeps = keeps.expand(-1, queries, keys)
                return keeps.tril() if causal else keeps

            return self._from_heads(_by_head(mask, count, query.ndim), count, whole)

        version = 0 if mask.is_inference() else mask._version
        return self._once((id(mask), version, count, queries, causal), read, mask)

    def softmax(self, given: Arguments) -> Pairs | None:
        scores = given["input"]
        count = self._row_count(scores.shape)
        return self._from_heads(_by_head(scores, count, scores.ndim), count)

    def multi_head(self, given: Arguments) -> Pairs | None:
        """Its tensors are [tokens, rows, width], and in its masks true blocks."""
        query, mask, padding = given["query"], given.get("attn_mask"), given.get("key_padding_mask")
        count, queries, keys = query.shape[1] if query.ndim == 3 else 1, len(query), len(given["key"])
        # torch takes `is_causal` at its word, and drops the mask.
        if padding is None and (mask is None or (given.get("is_causal") and not given.get("need_weights", True))):
            return self._plain(count, queries, keys, None, 0 if given.get("is_causal") else None)
        keeps = torch.ones(1, 1, queries, keys, dtype=torch.bool, device=query.device)
        for each in (mask, None if padding is None else padding.reshape(count, 1, keys)):
            if each is not None:
                keeps = keeps & _by_head(~each if each.dtype == torch.bool else each > BLOCKS_AT, count, 3)
        return self._from_heads(keeps, count)

    def flash(self, given: Arguments) -> Pairs | None:
        """flash-attn's functions and operators, and torch's `varlen_attn`."""
        window = given.get("window_size") or (given.get("window_size_left"), given.get("window_size_right"))
        back, ahead = (None if each is None or each < 0 else int(each) for each in window)
        ahead = 0 if given.get("causal") or given.get("is_causal") else ahead
        if any(given.get(name) is not None for name in (*_PAGED, *PROGRAMMED_MASKS)):
            return None
        offsets, key_offsets = (
            next((given[name] for name in names if given.get(name) is not None), None)
            for names in (("cu_seqlens_q", "cu_seqlens", "cu_seq_q"), ("cu_seqlens_k", "cu_seq_k"))
        )
        query, chunk = given["query"], given.get("attention_chunk") or 0
        if offsets is None:
            return self._plain(len(query), query.shape[1], given["key"].shape[1], back, ahead, chunk)
        if key_offsets is not None and key_offsets.tolist() != offsets.tolist():
            return None
        return self._segments(offsets, back, ahead, len(query), chunk)

    def flex(self, given: Arguments) -> Pairs | None:
        query, block_mask, score_mod = given["query"], given.get("block_mask"), given.get("score_mod")
        (count, heads, queries, _), keys = query.shape, given["key"].shape[-2]
        if queries != keys:
            return None
        if score_mod is not None:
            return self._from_dense(_scored(score_mod, block_mask, query), count)
        if block_mask is None:
            return self._plain(count, queries, keys, None, None)

        def read() -> Pairs:
            rows, rows_of_every_head = [], []
            for row in range(count):
                own = range(block_mask.kv_num_blocks.shape[1])
                masks = [Mask.from_block_mask(block_mask, batch=row, head=n, progress=lambda _: None) for n in own]
                by_head = [mask.blocks.within(0, queries, 0, keys) for mask in masks]
                rows.append(union(by_head, queries).shifted(row * queries, row * queries))
                rows_of_every_head.append(reduce(intersection, by_head).shifted(row * queries, row * queries))
            size, blocks, every_head = count * queries, Blocks.join(*rows), Blocks.join(*rows_of_every_head)
            do_heads_agree = len(masks) == 1 or Mask(size, every_head).count() == Mask(size, blocks).count()
            return Pairs(size, blocks, every_head=None if do_heads_agree else every_head)

        return self._once((id(block_mask), count, heads), read, block_mask)

    def _row_count(self, shape: torch.Size) -> int:
        """With three axes, the first holds rows, heads or both."""
        if len(shape) != 3:
            return shape[0] if len(shape) > 3 else 1
        return self.rows.count if shape[0] % self.rows.count == 0 and shape[1] == self.rows.width else 1

    def _once(self, key: Any, read: Callable[[], Pairs | None], held: Any = None) -> Pairs | None:
        """`held` is kept alive, so that its id in the key is not given to another object."""
        if key not in self._known:
            if (pairs := read()) is None:
                return None
            for old in [*self._known][: -_REMEMBERED * 2]:
                del self._known[old]
            self._known[key] = pairs, held
        return self._known[key][0]

    def _plain(
        self, count: int, queries: int, keys: int, back: int | None, ahead: int | None, chunk: int = 0
    ) -> Pairs | None:
        if queries != keys:
            return None
        width = self.rows.width if queries == self.rows.width + self.rows.prompt else queries
        return self._segments(np.arange(count + 1) * width, back, ahead, chunk=chunk)

    def _segments(
        self, offsets: Any, back: int | None, ahead: int | None, size: int | None = None, chunk: int = 0
    ) -> Pairs | None:
        edges = ints(offsets.tolist())
        tokens = int(edges[-1]) if size is None else size
        if (np.diff(edges) < 0).any() or edges[0] < 0 or edges[-1] > tokens:
            return None

        def read() -> Pairs:
            mask = Mask(tokens, banded(edges[:-1], edges[1:], back, ahead))
            return Pairs(tokens, (in_chunks(mask, chunk, edges[:-1]) if chunk > 0 else mask).blocks)

        return self._once((edges.tobytes(), back, ahead, tokens, chunk), read)

    def _from_heads(self, values: Tensor, count: int, whole: Callable[[Tensor], Tensor] | None = None) -> Pairs | None:
        """From [1 or rows, heads, queries, keys]. `whole` gives a mask of that without its heads its full shape."""
        any_head = allowed_in_any_head(values, 1)
        pairs = self._from_dense(whole(any_head) if whole else any_head, count)
        if pairs is None or values.shape[1] == 1:
            return pairs
        every_head = allowed_in_every_head(values, 1)
        if torch.equal(every_head, any_head):
            return pairs
        shared = self._from_dense(whole(every_head) if whole else every_head, count)
        return pairs if shared is None else replace(pairs, every_head=shared.blocks)

    def _from_dense(self, keeps: Tensor, count: int) -> Pairs | None:
        """From bool [1 or rows, queries, keys]."""
        for known, known_count, pairs in self._dense:
            if count == known_count and known.device == keeps.device and torch.equal(known, keeps):
                return pairs
        queries, keys = keeps.shape[1:]
        if keys < queries:
            return None
        own = _own_keys(keeps)
        if queries == self.rows.width + self.rows.prompt:
            own = own[:, self.rows.prompt :, self.rows.prompt :]
        width, rows = own.shape[1], [dense_blocks(row.cpu().numpy()) for row in own]
        blocks = Blocks.join(*(rows[n % len(rows)].shifted(n * width, n * width) for n in range(count)))
        pairs = Pairs(count * width, blocks, keys - width)
        self._dense = [(keeps.clone(), count, pairs), *self._dense[: _REMEMBERED - 1]]
        return pairs


def _by_head(values: Tensor, count: int, axes: int) -> Tensor:
    """[1 or rows, heads, queries, keys], from a tensor that broadcasts against scores with this many axes."""
    values = values.reshape(*[1] * (max(axes, 3) - values.ndim), *values.shape)
    return values.reshape(count if len(values) > 1 else 1, -1, *values.shape[-2:])


def _own_keys(keeps: Tensor) -> Tensor:
    """A cache's keys come before the batch's own; sinks and empty slots come after. Tokens see themselves."""
    queries, keys = keeps.shape[1:]
    if queries == keys:
        return keeps
    choices = keeps[..., -queries:], keeps[..., :queries]
    return max(choices, key=lambda own: (bool(own.diagonal(dim1=1, dim2=2).any()), -int(own.triu(1).sum())))


def _scored(score_mod: Callable[..., Any], block_mask: Any, query: Tensor) -> Tensor:
    """A score_mod can block pairs too, which only evaluating it on each of them shows."""
    from torch.nn.attention.flex_attention import create_mask

    count, heads, queries, _ = query.shape
    zero = torch.zeros((), device=query.device)
    rows = []
    for row in range(count):
        keeps = torch.zeros(queries, queries, dtype=torch.bool, device=query.device)
        for head in range(heads):

            def scored(b: Tensor, h: Tensor, q: Tensor, k: Tensor, row: int = row, head: int = head) -> Tensor:
                b, h = b + row, h + head
                kept = score_mod(zero, b, h, q, k) > BLOCKS_AT
                return (kept if block_mask is None else kept & block_mask.mask_mod(b, h, q, k)) & (q + k >= 0)

            keeps |= create_mask(lambda b, h, q, k: scored(b, h, q, k), 1, 1, queries, queries, query.device)[0, 0]
        rows.append(keeps)
    return torch.stack(rows)
