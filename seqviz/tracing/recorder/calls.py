"""From the arguments of an attention kernel to the tokens that it was given, and the pairs that it allows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqviz.core.masks import Blocks, Reason
from seqviz.core.masks.dense import BLOCKS_AT, strip_blocks
from seqviz.core.run_lengths import ints
from seqviz.tracing.heads import allowed_in_any_head, allowed_in_every_head
from seqviz.tracing.kernels import PROGRAMMED_MASKS, Kernels
from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.following import Follower
from seqviz.tracing.recorder.sources import NO_TOKEN
from seqviz.tracing.recorder.trails import Trail
from seqviz.tracing.rows import TokenAxes

Arguments = Mapping[str, Any]

_PAGED = ("seqused_q", "seqused_k", "block_table", "page_table", "leftpad_k", "attention_chunk")
_REMEMBERED_MASKS = 8


class NotPlacedError(Exception):
    """An attention call cannot be laid on the square. The text says why, and follows the name of its module."""


class RowMasks(NamedTuple):
    """[queries, keys] for each of a call's rows, or one for all."""

    any_head: list[Blocks]
    every_head: list[Blocks] | None = None  # None if the heads agree


@dataclass(frozen=True, eq=False)
class Reading:
    """One attention call. Its leading axes are those along which its tokens differ: the batch's, and not the heads'."""

    queries: Tensor  # labels [..., queries]
    keys: Tensor  # labels [..., keys], with the same leading axes
    masks: RowMasks
    was_edited: bool  # whether the keys were picked or reordered between passes


def band(queries: int, keys: int, back: int | None = None, ahead: int | None = None, shift: int = 0) -> Blocks:
    """A rectangle in which query q sees the keys from `q + shift - back` to `q + shift + ahead`. None is no limit."""
    reason = Reason.SLIDING if back is not None else Reason.CAUSAL if ahead == 0 else Reason.FULL
    diagonal = keys if ahead is None else shift + ahead
    return Blocks.of(0, queries, 0, keys, reason, diagonal, -queries if back is None else shift - back)


class CallReader:
    """Reads the calls of one pass. A mask that every layer is given is read once."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._masks: dict[Any, tuple[Any, RowMasks]] = {}

    def sdpa(self, given: Arguments) -> Reading:
        """`scaled_dot_product_attention`, on [..., tokens, features]. It aligns a causal mask at the top left."""
        query, key, mask = given["query"], given["key"], given.get("attn_mask")
        if query.is_nested:
            raise NotPlacedError("works on nested tensors")
        queries, keys = self._tokens(query, key, -2)
        sizes = query.shape[-2], key.shape[-2]
        is_causal = bool(given.get("is_causal"))
        if mask is not None and type(mask).__name__ == "CausalBias":
            masks = RowMasks([band(*sizes, None, 0, sizes[1] - sizes[0] if mask.variant.name == "LOWER_RIGHT" else 0)])
        elif mask is None:
            masks = RowMasks([band(*sizes, None, 0 if is_causal else None)])
        else:
            masks = self._once(mask, (queries.shape, sizes, is_causal), lambda: _dense(mask, queries, keys, is_causal))
        return self._reading(queries, keys, masks, key)

    def eager(self, scores: Tensor, trail: Trail) -> Reading:
        """The softmax of a product of queries and keys, in which a blocked pair has a very low score."""
        if trail.labels is None or trail.keys is None:
            raise NotPlacedError(f"is given tokens that seqviz could not follow through `{trail.lost_in}`")
        if trail.labels.shape[-1] > 1 or trail.keys.shape[-2] > 1:
            raise NotPlacedError("has scores that are not laid out as [..., queries, keys]")
        queries, keys = _with_same_rows(
            ops.along(trail.labels, scores.shape, [-2])[..., 0], ops.along(trail.keys, scores.shape, [-1])[..., 0, :]
        )
        if keys.shape[-1] > 1 and bool((keys[..., -1] == NO_TOKEN).all() & (keys[..., -2] != NO_TOKEN).all()):
            # One further key that comes from no input is a sink: a learnt score, and no token.
            keys, scores = keys[..., :-1], scores[..., :-1]
        return Reading(queries, keys, _dense(scores, queries, keys), trail.was_edited)

    def multi_head(self, given: Arguments) -> Reading:
        """`nn.MultiheadAttention`, on [tokens, batch, features]. In its masks, true blocks a pair."""
        query, key = given["query"], given["key"]
        queries, keys = self._tokens(query, key, 0)
        rows = query.shape[1] if query.ndim == 3 else 1
        mask, padding = given.get("attn_mask"), given.get("key_padding_mask")
        # torch takes `is_causal` at its word, and drops the mask.
        if padding is None and (mask is None or (given.get("is_causal") and not given.get("need_weights", True))):
            masks = RowMasks([band(len(query), len(key), None, 0 if given.get("is_causal") else None)])
            return self._reading(queries, keys, masks, key)
        allowed = torch.ones((), dtype=torch.bool, device=query.device)
        if mask is not None:
            allowed = ~mask if mask.dtype == torch.bool else mask > BLOCKS_AT
            allowed = allowed.unflatten(0, (rows, -1)) if mask.ndim == 3 else allowed
        if padding is not None:
            allowed = allowed & (~padding if padding.dtype == torch.bool else padding > BLOCKS_AT).reshape(
                rows, 1, 1, -1
            )
        queries, keys = queries.reshape(-1, 1, len(query)), keys.reshape(-1, 1, len(key))
        return self._reading(queries[:, 0], keys[:, 0], _dense(allowed, queries, keys), key)

    def flash(self, given: Arguments) -> Reading:
        """flash-attn and torch's `varlen_attn`. They align a causal mask at the bottom right."""
        if any(given.get(name) is not None and given[name] is not False for name in _PAGED[:-1]) or given.get(
            _PAGED[-1]
        ):
            raise NotPlacedError("uses a paged or chunked cache")
        for name in PROGRAMMED_MASKS:
            if given.get(name) is not None:
                raise NotPlacedError(f"gives flash attention a `{name}`, which only its kernel can evaluate")
        window = given.get("window_size") or (given.get("window_size_left"), given.get("window_size_right"))
        back, ahead = (None if side is None or side < 0 else int(side) for side in window)
        if given.get("causal") or given.get("is_causal"):
            ahead = 0
        query_offsets = _first_of(given, "cu_seqlens_q", "cu_seqlens", "cu_seq_q")
        token_axis = 1 if query_offsets is None else 0
        queries, keys = self._tokens(given["query"], given["key"], token_axis, is_last_before_features=True)
        if query_offsets is None:
            query_edges, key_edges = ints([0, queries.shape[-1]]), ints([0, keys.shape[-1]])
        else:
            key_offsets = _first_of(given, "cu_seqlens_k", "cu_seq_k", "cu_seqlens", "cu_seqlens_q", "cu_seq_q")
            query_edges, key_edges = ints(query_offsets.tolist()), ints(key_offsets.tolist())
        for edges, count in ((query_edges, queries.shape[-1]), (key_edges, keys.shape[-1])):
            if len(edges) != len(query_edges) or edges[0] < 0 or edges[-1] > count or (np.diff(edges) < 0).any():
                raise NotPlacedError("is given cu_seqlens that do not fit its tokens")
        shift = key_edges[1:] - query_edges[1:]
        blocks = Blocks.of(
            *(query_edges[:-1], query_edges[1:], key_edges[:-1], key_edges[1:]),
            band(1, 1, back, ahead).reason[0],
            None if ahead is None else shift + ahead,
            None if back is None else shift - back,
        )
        return self._reading(queries, keys, RowMasks([blocks]), given["key"])

    def flex(self, given: Arguments) -> Reading:
        """FlexAttention, on [batch, heads, tokens, features]."""
        query, key, block_mask = given["query"], given["key"], given.get("block_mask")
        queries, keys = self._tokens(query, key, -2)
        rows, length = len(query), query.shape[-2]
        if block_mask is None and given.get("score_mod") is None:
            return self._reading(queries, keys, RowMasks([band(length, key.shape[-2])]), key)
        if length != key.shape[-2]:
            raise NotPlacedError("calls FlexAttention with a mask that is not square")

        def read() -> RowMasks:
            pairs = Kernels(TokenAxes(rows, length)).flex(given)
            assert pairs is not None

            def by_row(blocks: Blocks) -> list[Blocks]:
                starts = range(0, rows * length, length)
                return [blocks.within(at, at + length, at, at + length).shifted(-at, -at) for at in starts]

            return RowMasks(by_row(pairs.blocks), None if pairs.every_head is None else by_row(pairs.every_head))

        masks = read() if given.get("score_mod") else self._once(block_mask, rows, read)
        return self._reading(queries.expand(rows, 1, -1), keys.expand(rows, 1, -1), masks, key)

    def _tokens(
        self, query: Tensor, key: Tensor, axis: int, is_last_before_features: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The labels of the queries and of the keys, with the axis of tokens moved last."""
        trails = self._follower.trail(query), self._follower.trail(key)
        if trails == (None, None):
            raise NotPlacedError("is given tensors that seqviz did not see come from the model's inputs")
        sides = []
        for tensor, trail in zip((query, key), trails, strict=True):
            if trail is not None and trail.labels is None:
                raise NotPlacedError(f"is given tokens that seqviz could not follow through `{trail.lost_in}`")
            labels = ops.filled(NO_TOKEN, tensor.ndim) if trail is None or trail.labels is None else trail.labels
            features = range(axis + 1, tensor.ndim) if is_last_before_features else [tensor.ndim - 1]
            labels = ops.along(ops.reduced(labels, features), tensor.shape, [axis]).movedim(axis, -1)
            sides.append(labels.reshape(*labels.shape[: labels.ndim - 1 - len(features)], -1))
        return _with_same_rows(*sides)

    def _reading(self, queries: Tensor, keys: Tensor, masks: RowMasks, key: Tensor) -> Reading:
        trail = self._follower.trail(key)
        return Reading(queries, keys, masks, trail is not None and trail.was_edited)

    def _once(self, mask: Any, form: Any, read: Callable[[], RowMasks]) -> RowMasks:
        """The mask is kept alive until the pass ends, so that no other object gets its id."""
        if isinstance(mask, Tensor) and mask.is_inference():
            return read()  # it has no version, so a write to it would go unnoticed
        key = id(mask), getattr(mask, "_version", 0), form
        if key not in self._masks:
            for old in list(self._masks)[:-_REMEMBERED_MASKS]:
                del self._masks[old]
            self._masks[key] = mask, read()
        return self._masks[key][1]


def _first_of(given: Arguments, *names: str) -> Any:
    return next((given[name] for name in names if given.get(name) is not None), None)


def _with_same_rows(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    rows = np.broadcast_shapes(queries.shape[:-1], keys.shape[:-1])
    return queries.expand(*rows, -1), keys.expand(*rows, -1)


def _dense(mask: Tensor, queries: Tensor, keys: Tensor, is_causal: bool = False) -> RowMasks:
    """Read a bool mask, an additive mask or scores, a strip at a time."""
    rows = queries.shape[:-1]
    mask = ops.unexpanded(ops.with_axes(mask, len(rows) + 2))
    differs_by_row = any(size > 1 and count > 1 for size, count in zip(mask.shape, rows, strict=False))
    any_head, every_head = [], []
    for place in np.ndindex(*rows) if differs_by_row else [(0,) * len(rows)]:
        index = [
            at if size > 1 and count > 1 else slice(None)
            for at, size, count in zip(place, mask.shape, rows, strict=False)
        ]
        heads = _Heads(mask[tuple(index)], queries.shape[-1], keys.shape[-1], is_causal)
        any_head.append(heads.blocks(heads.any_allows))
        every_head.append(heads.blocks(heads.all_allow) if heads.differ else any_head[-1])
    do_heads_agree = all(some is every for some, every in zip(any_head, every_head, strict=True))
    return RowMasks(any_head, None if do_heads_agree else every_head)


@dataclass(eq=False)
class _Heads:
    """The masks of one row's heads."""

    mask: Tensor  # [heads..., queries or 1, keys or 1]
    queries: int
    keys: int
    is_causal: bool
    differ: bool = False  # known once `any_allows` has seen every strip

    def any_allows(self, values: Tensor) -> Tensor:
        flags = allowed_in_any_head(values, 0)
        self.differ = self.differ or (len(values) > 1 and not torch.equal(flags, self.all_allow(values)))
        return flags

    def all_allow(self, values: Tensor) -> Tensor:
        return allowed_in_every_head(values, 0)

    def blocks(self, over_heads: Callable[[Tensor], Tensor]) -> Blocks:
        mask, queries, keys = self.mask, self.queries, self.keys

        def allowed(rows: slice) -> Any:
            values = mask[..., rows, :] if mask.shape[-2] > 1 else mask
            flags = over_heads(values.reshape(-1, *values.shape[-2:])).cpu().numpy()
            return np.broadcast_to(flags, (rows.stop - rows.start, keys))

        if self.is_causal:
            return strip_blocks(lambda rows: np.tril(allowed(rows), rows.start), queries, keys)
        if mask.shape[-2] > 1:
            return strip_blocks(allowed, queries, keys)
        # A mask of keys alone is read once, and holds for every query.
        edges = np.flatnonzero(np.diff(allowed(slice(0, 1))[0], prepend=False, append=False))
        return Blocks.of(0, queries, edges[::2], edges[1::2], Reason.GIVEN)
