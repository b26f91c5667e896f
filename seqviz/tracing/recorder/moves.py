"""Trails through functions that move elements, or write one tensor into another. The labels are moved likewise."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.arithmetic import Arithmetic
from seqviz.tracing.recorder.sources import ELEMENT_BITS, NO_TOKEN, UNWRITTEN
from seqviz.tracing.recorder.trails import Call, LostError, Trail
from seqviz.tracing.rows import tensors_among


class Moves(Arithmetic):
    """Each rule takes a call that has returned, and gives the trail of its result."""

    def _keep(self, call: Call) -> Trail | None:
        return self.trail(call.first)

    def _reshape(self, call: Call) -> Trail | None:
        if call.first.numel() != call.result.numel():
            raise LostError("view")  # as another dtype
        return self._moved(call, partial(ops.reshaped, old=call.first.shape, new=call.result.shape))

    def _expand(self, call: Call) -> Trail | None:
        return self._moved(call, partial(ops.with_axes, axes=call.result.ndim))

    def _applied(self, call: Call, labels: Tensor) -> Any:
        """Call the same function on labels in place of its first argument."""
        kwargs = {name: ops.on_cpu(value) for name, value in call.kwargs.items() if name != "input"}
        return call.func(labels, *ops.on_cpu(list(call.args[1:])), **kwargs)

    def _view(self, call: Call) -> Trail | list[Trail | None] | None:
        def view(labels: Tensor) -> Any:
            return self._applied(call, labels.expand(call.first.shape))

        if isinstance(call.result, Tensor):
            return self._moved(call, lambda labels: ops.unexpanded(view(labels)))
        trail = self._known(call.first)
        if trail is None or trail.labels is None:
            return None
        return [Trail(ops.unexpanded(part), trail.is_embedded, "", trail.was_edited) for part in view(trail.labels)]

    def _copy(self, call: Call) -> Trail | None:
        def copy(labels: Tensor) -> Tensor:
            shape = call.first.shape
            # Features stay unexpanded where the function leaves their axis alone, as its result's shape shows.
            if labels.shape[-1] == 1 and call.result.ndim > 1 and call.result.shape[-1] == shape[-1]:
                shape = ops.without_features(shape)
            return ops.compact(self._applied(call, labels.expand(shape)))

        return self._moved(call, copy)

    def _unfold(self, call: Call) -> Trail | None:
        """`Tensor.unfold` is a view. `F.unfold` takes only floats, which hold 53 bits of a label."""
        if call.func is not nn.functional.unfold:
            return self._moved(call, lambda labels: ops.compact(self._applied(call, labels.expand(call.first.shape))))
        return self._moved(
            call, lambda labels: ops.compact(self._applied(call, labels.expand(call.first.shape).double()).long())
        )

    def _pick(self, call: Call) -> Trail | None:
        axis, index = call.argument(1, "dim") % call.first.ndim, call.argument(2, "index")

        def pick(labels: Tensor) -> Tensor:
            if labels.shape[axis] == 1 and call.name == "index_select":
                return labels
            if call.name == "index_select":
                return ops.compact(labels.index_select(axis, index.cpu()))
            narrow = ops.unexpanded(index).cpu()
            return ops.compact(ops.along(labels, call.first.shape, [axis]).take_along_dim(narrow, axis))

        return self._moved(call, pick)

    def _concatenate(self, call: Call) -> Trail | None:
        parts = [part for part in call.first if part.numel()]
        axis = call.argument(1, "dim", "axis", default=0) % call.result.ndim
        is_stack = call.name == "stack"
        lengths = [1 if is_stack else part.shape[axis] for part in parts]

        def joined(labels: list[Tensor]) -> Tensor:
            return ops.concatenated([part.unsqueeze(axis) if is_stack else part for part in labels], lengths, axis)

        first = self._known(parts[0])
        if first is not None and first.keys is not None and axis == call.result.ndim - 1:
            # Scores get further keys, such as a sink.
            trails = [self.trail(part) for part in parts]
            keys = [
                ops.filled(NO_TOKEN, axis + 1) if not trail or trail.keys is None else trail.keys for trail in trails
            ]
            return replace(first, keys=joined(keys))
        labels = [self._labels(part) for part in parts]
        if axis < call.result.ndim - 1 and any(map(self.is_activation, parts)):
            # An input that joins hidden states as it is has one token in each of its vectors too.
            labels = [
                own if self.is_activation(part) else ops.reduced(own, [-1])
                for part, own in zip(parts, labels, strict=True)
            ]
        return self._joined(joined(labels), parts)

    def _pad(self, call: Call) -> Trail | None:
        amounts = list(call.argument(1, "pad"))

        def pad(labels: Tensor) -> Tensor:
            axes = [labels.ndim - 1 - place // 2 for place, amount in enumerate(amounts) if amount]
            return nn.functional.pad(ops.along(labels, call.first.shape, axes), amounts, value=NO_TOKEN)

        return self._moved(call, pad)

    def _pad_sequence(self, call: Call) -> Trail:
        parts = [ops.along(self._labels(part), part.shape, range(max(part.ndim - 1, 1))) for part in call.first]
        batch_first, side = call.argument(1, "batch_first"), call.argument(3, "padding_side", default="right")
        return self._joined(ops.compact(nn.utils.rnn.pad_sequence(parts, bool(batch_first), 0, side)), call.first)

    # Functions that write one tensor into another.

    def _written(self, target: Tensor, value: Any, write: Callable[[Tensor, Tensor], Any], by_token: bool) -> Trail:
        """The trail of `target` after `write(target's labels, value's labels)`.

        `by_token` says that the write covers whole tokens, so that the axis of features need not be expanded.
        """
        old, new = self._labels(target, UNWRITTEN), self._labels(value)
        is_narrow = by_token and old.shape[-1] == 1 and new.shape[-1:] in ((), (1,))
        shape = ops.without_features(target.shape) if is_narrow else target.shape
        value_shape = getattr(value, "shape", ())
        new = new.expand(ops.without_features(value_shape) if is_narrow and value_shape else value_shape)
        labels = ops.written(old, shape, lambda copy: write(copy, new))
        if self.is_activation(target) and self._holds_ids(old) and not self._holds_ids(new):
            # Image features replace the embeddings of placeholder ids. The text's places remain the tokens.
            self.sources.send(labels.where(labels != old, NO_TOKEN), old)
            return self._joined(old, [target])
        return self._joined(labels, (target, value))

    def _holds_ids(self, labels: Tensor) -> bool:
        sources = self.sources.among(labels)
        return bool(sources) and bool((labels > NO_TOKEN).all()) and all(source.ids is not None for source in sources)

    def _set_items(self, call: Call) -> Trail | None:
        target, value = call.first, call.argument(2, "values")
        index = call.argument(1, "indices")
        if self.trail(value) is None or call.argument(3, "accumulate"):
            return self.trail(target)  # a token whose features are zeroed or added to is still that token
        items = ops.spelt_out(index if call.name == "__setitem__" else tuple(index), target.ndim)
        is_whole = [isinstance(item, slice) and item == slice(None) for item in items]
        is_some_features = all(is_whole[:-1]) and isinstance(items[-1], slice) and target.ndim > 1
        if is_some_features and self.is_activation(value) and self._labels(value).shape[-1] == 1:
            # As a rotary embedding writes the even features, and then the odd ones.
            return self._joined(ops.with_axes(self._labels(value), target.ndim), [value])
        return self._written(target, value, lambda copy, new: copy.__setitem__(items, new), is_whole[-1])

    def _overwrite(self, call: Call) -> Trail | None:
        trail = self._known(call.args[1])
        return trail and trail.moved(partial(ops.with_axes, axes=call.result.ndim))

    def _scatter(self, call: Call) -> Trail | None:
        target, value = call.first, call.argument(3, "source", "src", "value")
        axis, index = call.argument(1, "dim") % target.ndim, call.argument(2, "index")
        if self.trail(value) is None:
            return self.trail(target)
        if call.name.startswith("index_copy"):
            by_token = axis < target.ndim - 1
            return self._written(target, value, lambda copy, new: copy.index_copy_(axis, index.cpu(), new), by_token)

        def scatter(copy: Tensor, new: Tensor) -> None:
            copy.scatter_(axis, index[..., : new.shape[-1]].cpu(), new)

        return self._written(target, value, scatter, axis < target.ndim - 1 and index.stride(-1) == 0)

    def _masked_scatter(self, call: Call) -> Trail:
        target, value = call.first, call.argument(2, "source")
        mask = ops.compact(call.argument(1, "mask")).cpu()
        by_token = mask.shape[-1] == 1 and value.shape[-1] == target.shape[-1]
        return self._written(target, value, lambda copy, new: copy.masked_scatter_(mask, new), by_token)

    def _where(self, call: Call) -> Trail | None:
        """Between the hidden states of different tokens, the condition picks the token too."""
        operands = tensors_among((*call.args, *call.kwargs.values()))
        condition = next(operand for operand in operands if operand.dtype == torch.bool)
        choices = [operand for operand in operands if operand is not condition]
        trails = [self.trail(choice) for choice in choices]
        if len(choices) == 2 and trails[0] and trails[0].labels is not None and trails[1] is None:
            self._note_replaced(trails[0].labels, ~ops.compact(condition).cpu(), choices[1])
        if len(choices) != 2 or not all(
            t and t.is_embedded and t.keys is None and t.labels is not None for t in trails
        ):
            return self._elementwise(call)
        if any(choice.shape != call.result.shape for choice in choices):
            return self._elementwise(call)
        if_true, if_false = map(self._labels, choices)
        labels = ops.compact(torch.where(ops.compact(condition).cpu(), if_true, if_false))
        for text, other in ((if_true, if_false), (if_false, if_true)):
            if self._holds_ids(text) and not self._holds_ids(other):
                self.sources.send(labels.where(labels != text, NO_TOKEN), text)
                return Trail(text, True)
        return self._joined(labels, choices)

    def _note_replaced(self, labels: Tensor, is_replaced: Tensor, vector: Tensor) -> None:
        """Some models put a learnt vector in the place of padding, and then mean to read it."""
        if is_replaced.shape[-1:] == (1,) and ops.unexpanded(vector).shape[-1:] > (1,) and vector.any():
            replaced = ops.reduced(labels, [-1]).where(is_replaced, NO_TOKEN).unique()
            for source in self.sources.among(replaced):
                source.replaced = replaced[replaced >> ELEMENT_BITS == source.number].numpy()

    def _write_through(self, view: Tensor, trail: Trail | None) -> None:
        """A write to a view changes its base, as in `cache[:, start:stop].copy_(keys)`."""
        base = view._base
        assert base is not None
        old = self.trail(base)
        is_lost = (trail and trail.labels is None) or (old and old.labels is None)
        if is_lost or not base.is_contiguous() or base.element_size() != view.element_size():
            self.set(base, Trail(None, True, "a write to a view"))
            return

        def write(copy: Tensor) -> None:
            offset = view.storage_offset() - base.storage_offset()
            copy.as_strided(view.shape, view.stride(), offset).copy_(self._labels(view))

        self.set(base, self._joined(ops.written(self._labels(base, UNWRITTEN), base.shape, write), (base, view)))
