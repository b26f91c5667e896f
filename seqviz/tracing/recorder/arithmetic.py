"""Trails through functions that compute: elementwise ones, reductions, products, convolutions and embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.sources import ELEMENT_BITS, NO_TOKEN, Made
from seqviz.tracing.recorder.trails import Call, LostError, Trail, Trails, plain_name
from seqviz.tracing.rows import tensors_among

_Factor = tuple[Tensor, Callable[[Tensor], Tensor], Sequence[int]]
"""An operand of a product, what takes its labels to the axes of the result, and the axes that are summed over."""


_STATISTIC = "a statistic of the whole batch"


class Arithmetic(Trails):
    """Each rule takes a call that has returned, and gives the trail of its result."""

    def _elementwise(self, call: Call) -> Trail | None:
        """The result belongs to the operand that says most about tokens: hidden states, and not a timestep's scale."""
        operands = tensors_among((*call.args, *call.kwargs.values()))
        if call.name == "where":
            operands = [operand for operand in operands if operand.dtype != torch.bool]
        result = call.result
        trails = [(operand, trail) for operand in operands if (trail := self.trail(operand))]
        known = [(operand, trail) for operand, trail in trails if trail.labels is not None]
        for operand, trail in trails:
            is_lost_activation = trail.labels is None and trail.is_embedded and operand.shape == result.shape
            if is_lost_activation and not any(t.is_embedded and o.shape == result.shape for o, t in known):
                return trail
        if not known:
            return trails[0][1] if trails else None

        def rank(entry: tuple[Tensor, Trail]) -> tuple[bool, int]:
            operand, trail = entry
            assert trail.labels is not None
            size = trail.labels.numel() * (1 if trail.keys is None else trail.keys.numel())
            return trail.is_embedded and operand.shape == result.shape, size

        best = max(map(rank, known))
        first, *others = (trail for operand, trail in known if rank((operand, trail)) == best)
        for other in others:
            first = _better(first, other)
        assert first.labels is not None
        if first.is_embedded and first.keys is None:
            self._note_what_joins(first, trails, result)
        return first if first.labels.ndim == result.ndim else first.moved(partial(ops.with_axes, axes=result.ndim))

    def _note_what_joins(self, own: Trail, operands: Sequence[tuple[Tensor, Trail]], result: Tensor) -> None:
        """The result keeps one operand's tokens, so whatever the others bring to it is reported."""
        assert own.labels is not None
        for operand, trail in operands:
            if trail.lost_in == _STATISTIC:
                self._listener.note_mixing(_STATISTIC, joins_samples=True)
            is_hidden_state = trail.is_embedded and trail.keys is None
            if is_hidden_state and trail.labels is not None and not ops.same(own.labels, trail.labels):
                self._listener.note_meeting(own.labels, trail.labels, operand.shape == result.shape)

    def _projected(self, trail: Trail, axes: Sequence[int]) -> Tensor:
        """The labels after learnt weights combine the elements along `axes`.

        Elements of an input become one token, which goes by one of them. Hidden states that attention has seen are
        tokens already, so what is made of several is a new one.
        """
        assert trail.labels is not None
        labels = trail.labels
        one_each = ops.reduced(labels, axes)
        if not trail.is_embedded or not self._spans_tokens(labels, axes):
            return one_each
        winner = self.sources.of(int(one_each.max()))
        of_same_source = labels.where(labels >> ELEMENT_BITS == one_each >> ELEMENT_BITS, one_each)
        if winner is None or not winner.was_attended or bool((of_same_source == one_each).all()):
            return one_each
        return self._merged(of_same_source, one_each)

    def _merged(self, labels: Tensor, one_each: Tensor) -> Tensor:
        """New tokens in the shape of `one_each`, each made of the `labels` that it broadcasts against."""
        parent = self.sources.of(int(one_each.max()))
        merged = self.sources.add(parent.name if parent else "", tuple(one_each.shape), Made.MERGED).labels()
        if parent is not None and parent.was_attended:
            self.sources.send(labels, merged)
        return merged

    def _reduce(self, call: Call) -> Trail | None:
        trail = self._known(call.first)
        if trail is None or trail.labels is None:
            return None
        if not call.result.ndim:
            return Trail(None, False, _STATISTIC) if trail.is_embedded and trail.labels.numel() > 1 else None
        axes = call.argument(2 if "norm" in call.name else 1, "dim", "axis")
        axes = [axis % call.first.ndim for axis in ([axes] if isinstance(axes, int) else axes)]
        labels = ops.reduced(trail.labels, axes)
        is_over_a_sequence = trail.is_embedded or (call.first.ndim == 3 and axes == [1])
        if is_over_a_sequence and self._spans_tokens(trail.labels, axes):
            if trail.is_embedded:
                self._listener.note_mixing("pooling")
            labels = self._merged(trail.labels, ops.reduced(labels, [-1]))
        return Trail(labels if call.result.ndim == labels.ndim else labels.squeeze(axes), trail.is_embedded)

    def _linear(self, call: Call) -> Trail | None:
        trail = self._known(call.first)
        if trail is None or trail.labels is None:
            return None
        if trail.keys is None and trail.is_embedded and trail.labels.shape[-1] == 1:
            return trail
        return Trail(self._projected(trail, [-1]), True, was_edited=trail.was_edited)

    def _multiply(self, call: Call) -> Trail | None:
        is_added_to = plain_name(call.name) in ("addmm", "baddbmm")
        left = call.argument(int(is_added_to), "batch1", "mat1") if is_added_to else call.first
        right = call.argument(1 + is_added_to, "batch2", "mat2", "other")
        if min(left.ndim, right.ndim) < 2:
            raise LostError(call.name)
        axes = call.result.ndim

        def summed_over(axis: int) -> Callable[[Tensor], Tensor]:
            return lambda labels: ops.with_axes(ops.reduced(labels, [axis]), axes)

        return self._product((left, summed_over(-1), [-1]), (right, summed_over(-2), [-2]))

    def _einsum(self, call: Call) -> Trail | None:
        equation, operands = call.args[0].replace(" ", ""), tensors_among(call.args[1:])
        inputs, output = equation.split("->")
        # Capital letters stand for the axes of an ellipsis. An equation that has them too is not followed.
        if len(operands) > 2 or ("..." in equation and not equation.islower()):
            raise LostError("einsum")

        def letters(term: str, axes: int) -> str:
            return term.replace("...", "ABCDEFGH"[: axes - len(term) + 3][::-1])

        kept = letters(output, call.result.ndim)

        def factor(tensor: Tensor, term: str) -> _Factor:
            own = letters(term, tensor.ndim)
            summed = [axis for axis, letter in enumerate(own) if letter not in kept]

            def align(labels: Tensor) -> Tensor:
                order = [own.index(letter) for letter in kept if letter in own]
                labels = ops.reduced(labels, summed).permute(*order, *summed)
                sizes = iter(labels.shape)
                return labels.reshape([next(sizes) if letter in own else 1 for letter in kept])

            return tensor, align, summed

        factors = [factor(tensor, term) for tensor, term in zip(operands, inputs.split(","), strict=True)]
        return self._product(*factors) if len(factors) == 2 else self._aligned(factors[0], False)

    def _aligned(self, factor: "_Factor", is_projected: bool) -> Trail | None:
        tensor, align, summed = factor
        trail = self._known(tensor)
        if trail is None or trail.labels is None:
            return None
        labels = self._projected(trail, summed) if is_projected else trail.labels
        return Trail(align(labels), trail.is_embedded or is_projected, was_edited=trail.was_edited)

    def _product(self, left: "_Factor", right: "_Factor") -> Trail | None:
        """A product of two activations may be attention scores, so it keeps the labels of both."""
        for weights in (left, right):
            if (trail := self.trail(weights[0])) and trail.is_softmaxed:
                return self._aligned(weights, False)
        for tensor, _, summed in (left, right):
            trail = self.trail(tensor)
            if trail and trail.is_embedded and trail.labels is not None and self._spans_tokens(trail.labels, summed):
                self._listener.note_mixing("a product over tokens, as in linear attention")
        if self.is_activation(left[0]) and self.is_activation(right[0]):
            try:
                queries, keys = self._aligned(left, False), self._aligned(right, False)
            except LostError as error:
                # The softmax of these scores must still be known for attention.
                return Trail(None, True, str(error), keys=ops.filled(NO_TOKEN, 0))
            assert queries is not None and keys is not None
            return replace(queries, keys=keys.labels, was_edited=keys.was_edited)
        if self.is_activation(right[0]) or self.trail(left[0]) is None:
            left, right = right, left
        return self._aligned(left, isinstance(right[0], nn.Parameter) or isinstance(right[0]._base, nn.Parameter))

    def _spans_tokens(self, labels: Tensor, axes: Sequence[int]) -> bool:
        return any(labels.shape[axis] > 1 for axis in axes)

    def _convolve(self, call: Call) -> Trail | None:
        weight = call.argument(1, "weight")
        count = weight.ndim - 2
        stride, padding = call.argument(3, "stride", default=1), call.argument(4, "padding", default=0)
        dilation = _for_each_axis(call.argument(5, "dilation", default=1), count)
        kernel = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation, strict=True)]
        trail = self._windowed(call, kernel, stride, 0 if isinstance(padding, str) else padding)
        if trail is None or trail.labels is None:
            return None
        return Trail(self._projected(trail, [call.first.ndim - count - 1]), True)

    def _pool(self, call: Call) -> Trail | None:
        kernel = _for_each_axis(call.argument(1, "kernel_size"), int(call.name[-2]))
        return self._windowed(
            call, kernel, call.argument(2, "stride") or kernel, call.argument(3, "padding", default=0)
        )

    def _windowed(self, call: Call, kernel: Sequence[int], stride: Any, padding: Any) -> Trail | None:
        trail = self._known(call.first)
        if trail is None or trail.labels is None:
            return None
        stride, padding = _for_each_axis(stride, len(kernel)), _for_each_axis(padding, len(kernel))
        if trail.is_embedded and any(size > step for size, step in zip(kernel, stride, strict=True)):
            self._listener.note_mixing("a convolution")
        labels = ops.windowed(trail.labels, call.result.shape, kernel, stride, padding)
        return Trail(labels, trail.is_embedded)

    def _interpolate(self, call: Call) -> Trail | None:
        def nearest(labels: Tensor) -> Tensor:
            for axis in range(2, labels.ndim):
                if labels.shape[axis] > 1:
                    size = call.result.shape[axis]
                    labels = labels.index_select(axis, torch.arange(size, device="cpu") * labels.shape[axis] // size)
            return labels

        return self._moved(call, nearest)

    def look_up(self, ids: Tensor, embedded: Tensor) -> Trail | None:
        """The trail of embedded ids. This is how a source is known to hold ids: the model looks it up."""
        trail = self.trail(ids)
        if trail is None:
            return None
        labels = None if trail.labels is None else trail.labels.expand(ids.shape)
        sources = [] if labels is None else self.sources.among(labels)
        values = ids.flatten().cpu().numpy().astype("int64")
        if labels is not None and len(sources) == 1 and torch.equal(labels.flatten(), sources[0].labels().flatten()):
            source = sources[0]
        else:
            source = self.sources.add(sources[0].name if sources else "ids", tuple(ids.shape), Made.LOOKED_UP)
        source.ids = values
        return Trail(source.labels().reshape(*ids.shape, *[1] * (embedded.ndim - ids.ndim)), True)


def _for_each_axis(value: Any, count: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values


def _better(first: Trail, second: Trail) -> Trail:
    """Of two operands with equally many labels, the one that tells more tokens apart, or else the first."""
    assert first.labels is not None and second.labels is not None
    if ops.same(first.labels, second.labels):
        # A residual connection ends whatever was taken for scores.
        return second if second.keys is None else first
    return second if ops.count_distinct(second.labels) > ops.count_distinct(first.labels) else first
