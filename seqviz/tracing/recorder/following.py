"""Following tokens through torch functions.

Each tensor that comes from an input has a `Trail`, which says for each of its elements which token it belongs to.
A function that moves elements moves the labels likewise, and one that works on each token alone keeps them. After any
other function the trail is *lost*, and attention on such a tensor is reported as not placed. Most lost trails do no
harm: the output of a mixture of experts is lost, and is then added to hidden states that are not.
"""

import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from seqviz.tracing.origins import is_write
from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.sources import ELEMENT_BITS, NO_TOKEN, UNWRITTEN, Made, Source, Sources


@dataclass(frozen=True, eq=False, slots=True)
class Trail:
    """Which token each element of a tensor belongs to."""

    labels: Tensor | None  # None if the trail is lost
    is_embedded: bool = False  # whether it has been through learnt weights, unlike a mask or a table of positions
    lost_in: str = ""  # the function that could not be followed
    was_edited: bool = False  # whether tokens were picked or reordered between passes, as beam search does to a cache
    # Only for attention scores, whose `labels` are those of their queries.
    keys: Tensor | None = None
    is_softmaxed: bool = False

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Trail":
        assert self.labels is not None
        return replace(self, labels=move(self.labels), keys=None if self.keys is None else move(self.keys))


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """A torch function that has returned."""

    func: Callable[..., Any]
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    def argument(self, place: int, *names: str, default: Any = None) -> Any:
        if place < len(self.args):
            return self.args[place]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    @property
    def first(self) -> Any:
        return self.argument(0, "input", "tensors", "self")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEEPS_FIRST = _names(
    "to type type_as float double half bfloat16 long int bool cpu cuda contiguous clone detach data requires_grad "
    "pin_memory real imag conj resolve_conj dropout dropout1d dropout2d dropout3d layer_norm rms_norm group_norm "
    "batch_norm instance_norm normalize softmax log_softmax glu prelu tril triu masked_fill index_fill cumsum cumprod "
    "scatter_add index_add"
)
_ELEMENTWISE = _names(
    "gelu silu relu relu6 elu selu celu leaky_relu mish softplus hardtanh hardswish hardsigmoid logsigmoid polar "
    "complex truediv floordiv floor_divide mod and or xor invert multiply divide subtract"
)
_CONSTANT = _names(
    "new_zeros new_ones new_full new_empty new_tensor zeros_like ones_like full_like empty_like rand_like randn_like "
    "zero fill normal uniform bernoulli grad _base"
)
_RESHAPES = _names("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel")
_VIEWS = _names("transpose permute movedim moveaxis swapaxes swapdims t T mT narrow select diagonal")
_SPLITS = _names("chunk split split_with_sizes tensor_split unbind")
_COPIES = _names("repeat tile repeat_interleave roll flip pixel_shuffle pixel_unshuffle")
_REDUCTIONS = _names("mean sum var std norm amax amin logsumexp linalg_vector_norm linalg_norm")
_SCANS = _names("cumsum cumprod logcumsumexp lstm gru rnn_tanh rnn_relu fft_fft fft_rfft fft_fftn fft_fft2")
_OPERATOR = re.compile(r"__[ir]?(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|matmul)__")


@cache
def plain_name(name: str) -> str:
    """`add` for `add`, `add_`, `__add__`, `__iadd__` and `__radd__`."""
    if operator := _OPERATOR.fullmatch(name):
        return operator[1]
    return name.strip("_") if name.startswith("__") else name.removesuffix("_")


@cache
def _is_elementwise(name: str) -> bool:
    if name in _ELEMENTWISE:
        return True
    packet: Any = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)


def tensors_among(values: Any) -> list[Tensor]:
    """One level deep, which is as far as torch's own functions nest."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors


class Follower:
    """Keeps the trail of every live tensor that has one.

    Args:
        sources: Where new sources are added.
        on_mixing: Called with a function's name when it carries something from one token to another.
    """

    def __init__(self, sources: Sources, on_mixing: Callable[[str], None]) -> None:
        self.sources, self._on_mixing = sources, on_mixing
        self.is_between_passes = False
        self._trails: dict[int, tuple[weakref.ref[Tensor], Trail | Source]] = {}
        self._rules: dict[str, Callable[[Call], Any]] = {
            **dict.fromkeys(_KEEPS_FIRST, self._keep),
            **dict.fromkeys(_RESHAPES, self._reshape),
            **dict.fromkeys(_VIEWS | _SPLITS, self._view),
            **dict.fromkeys(_COPIES, self._copy),
            **dict.fromkeys(_REDUCTIONS, self._reduce),
            **dict.fromkeys(("expand", "expand_as", "broadcast_to"), self._expand),
            **dict.fromkeys(("cat", "concat", "concatenate", "stack"), self._concatenate),
            **dict.fromkeys(("matmul", "bmm", "mm", "addmm", "baddbmm"), self._multiply),
            **dict.fromkeys(("conv1d", "conv2d", "conv3d"), self._convolve),
            **dict.fromkeys((f"{kind}_pool{axes}d" for kind in ("avg", "max") for axes in (1, 2, 3)), self._pool),
            **dict.fromkeys(("index_select", "gather"), self._pick),
            **dict.fromkeys(("index_copy", "scatter"), self._scatter),
            **dict.fromkeys(("setitem", "index_put"), self._set_items),
            "view_as_complex": lambda call: self._moved(call, lambda labels: labels.amax(-1)),
            "view_as_real": lambda call: self._moved(call, lambda labels: labels[..., None]),
            "getitem": lambda call: self._moved(call, partial(ops.indexed, shape=call.first.shape, index=call.args[1])),
            "copy": self._overwrite,
            "masked_scatter": self._masked_scatter,
            "where": self._where,
            "pad": self._pad,
            "pad_sequence": self._pad_sequence,
            "unfold": self._unfold,
            "interpolate": self._interpolate,
            "linear": self._linear,
            "einsum": self._einsum,
            "embedding": lambda call: self.look_up(call.first, call.result),
        }

    def trail(self, tensor: Any) -> Trail | None:
        entry = self._trails.get(id(tensor))
        if entry is None or entry[0]() is not tensor:
            return None
        if isinstance(entry[1], Source):
            # An input is numbered when it is first used, since a large one may never be.
            self._trails[id(tensor)] = entry[0], Trail(entry[1].labels())
            return self.trail(tensor)
        return entry[1]

    def set(self, tensor: Tensor, trail: Trail | Source | None) -> None:
        key, trails = id(tensor), self._trails
        if trail is None:
            trails.pop(key, None)
        else:
            trails[key] = weakref.ref(tensor, lambda _: trails.pop(key, None)), trail

    def unused_source(self, tensor: Tensor) -> Source | None:
        """The source that was made of this input, until a function is first called on it."""
        entry = self._trails.get(id(tensor))
        return entry[1] if entry is not None and isinstance(entry[1], Source) else None

    def is_activation(self, tensor: Tensor) -> bool:
        entry = self._trails.get(id(tensor))
        return entry is not None and isinstance(entry[1], Trail) and entry[1].is_embedded

    def forget_all(self) -> None:
        self._trails.clear()

    def follow(self, call: Call) -> None:
        """Give the result of a call its trail."""
        results = tensors_among([call.first if call.name == "__setitem__" else call.result])
        operands = tensors_among((*call.args, *call.kwargs.values()))
        if not results or not any(id(operand) in self._trails for operand in operands):
            return
        name = plain_name(call.name)
        if name in _SCANS and self.is_activation(call.first):
            self._on_mixing(name)
        before = self.trail(results[0])
        trails = self._trails_of_results(call, name, results, operands)
        for tensor, trail in zip(results, trails, strict=True):
            self.set(tensor, trail if tensor.is_nested or tensor.numel() else None)
        if is_write(call.name) and results[0]._base is not None and not _is_unchanged(before, trails[0]):
            self._write_through(results[0], trails[0])

    def _trails_of_results(
        self, call: Call, name: str, results: list[Tensor], operands: list[Tensor]
    ) -> Sequence[Trail | None]:
        if name in _CONSTANT or (not results[0].is_nested and not any(result.numel() for result in results)):
            return [None] * len(results)
        rule = self._rules.get(name) or (self._elementwise if _is_elementwise(name) and len(results) == 1 else None)
        try:
            if rule is None:
                raise _LostError(name)
            trails = rule(call)
            trails = trails if isinstance(trails, list) else [trails] * len(results)
            if all(_fits(trail, result) for trail, result in zip(trails, results, strict=True)):
                return trails
        except _LostError as error:
            name = str(error)
        except (RuntimeError, IndexError, TypeError, ValueError):
            pass  # a form of the function that its rule does not foresee
        if not any(self.trail(operand) for operand in operands if operand.is_floating_point() or rule is None):
            # Only an index came from the inputs, as when rows of a table of positions are picked.
            return [None] * len(results)
        return [Trail(None, any(map(self.is_activation, operands)), name)] * len(results)

    def _known(self, tensor: Any) -> Trail | None:
        """The trail of an operand that a rule cannot do without."""
        trail = self.trail(tensor)
        if trail is not None and trail.labels is None:
            raise _LostError(trail.lost_in)
        return trail

    def _labels(self, tensor: Any, otherwise: int = NO_TOKEN) -> Tensor:
        trail = self._known(tensor)
        if trail is None or trail.labels is None:
            return ops.filled(otherwise, getattr(tensor, "ndim", 0))
        return trail.labels

    def _joined(self, labels: Tensor, operands: Sequence[Any]) -> Trail:
        trails = [trail for trail in map(self.trail, operands) if trail]
        is_embedded = any(trail.is_embedded for trail in trails)
        return Trail(labels, is_embedded, was_edited=any(trail.was_edited for trail in trails))

    # Functions that move elements.

    def _moved(self, call: Call, move: Callable[[Tensor], Tensor]) -> Trail | None:
        trail = self._known(call.first)
        if trail is None:
            return None
        moved = trail.moved(move)
        assert trail.labels is not None and moved.labels is not None
        if self.is_between_passes and not torch.equal(moved.labels.flatten(), trail.labels.flatten()):
            is_cached = any(source.was_attended for source in self.sources.among(trail.labels))
            return replace(moved, was_edited=moved.was_edited or is_cached)
        return moved

    def _keep(self, call: Call) -> Trail | None:
        return self.trail(call.first)

    def _reshape(self, call: Call) -> Trail | None:
        if call.first.numel() != call.result.numel():
            raise _LostError("view")  # as another dtype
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

    # Functions that compute.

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
        return first if first.labels.ndim == result.ndim else first.moved(partial(ops.with_axes, axes=result.ndim))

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
        if trail is None or trail.labels is None or not call.result.ndim:
            return None
        axes = call.argument(2 if "norm" in call.name else 1, "dim", "axis")
        axes = [axis % call.first.ndim for axis in ([axes] if isinstance(axes, int) else axes)]
        labels = ops.reduced(trail.labels, axes)
        is_over_a_sequence = trail.is_embedded or (call.first.ndim == 3 and axes == [1])
        if is_over_a_sequence and self._spans_tokens(trail.labels, axes):
            if trail.is_embedded:
                self._on_mixing("pooling")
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
            raise _LostError(call.name)
        axes = call.result.ndim

        def summed_over(axis: int) -> Callable[[Tensor], Tensor]:
            return lambda labels: ops.with_axes(ops.reduced(labels, [axis]), axes)

        return self._product((left, summed_over(-1), [-1]), (right, summed_over(-2), [-2]))

    def _einsum(self, call: Call) -> Trail | None:
        equation, operands = call.args[0].replace(" ", ""), tensors_among(call.args[1:])
        inputs, output = equation.split("->")
        # Capital letters stand for the axes of an ellipsis. An equation that has them too is not followed.
        if len(operands) > 2 or ("..." in equation and not equation.islower()):
            raise _LostError("einsum")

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
                self._on_mixing("a product over tokens, as in linear attention")
        if self.is_activation(left[0]) and self.is_activation(right[0]):
            try:
                queries, keys = self._aligned(left, False), self._aligned(right, False)
            except _LostError as error:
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
            self._on_mixing("a convolution")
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


_Factor = tuple[Tensor, Callable[[Tensor], Tensor], Sequence[int]]
"""An operand of a product, what takes its labels to the axes of the result, and the axes that are summed over."""


class _LostError(Exception):
    """Raised by a rule that cannot go on. Its text names the function in which the trail was first lost."""


def _for_each_axis(value: Any, count: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * count if len(values) == 1 else values


def _fits(trail: Trail | None, tensor: Tensor) -> bool:
    if trail is None or trail.labels is None:
        return True
    sizes, shape = trail.labels.shape, tensor.shape
    return len(sizes) == len(shape) and all(size in (1, full) for size, full in zip(sizes, shape, strict=True))


def _is_unchanged(before: Trail | None, after: Trail | None) -> bool:
    if before is None or after is None or before.labels is None or after.labels is None:
        return before is after
    return ops.same(before.labels, after.labels)


def _better(first: Trail, second: Trail) -> Trail:
    """Of two operands with equally many labels, the one that tells more tokens apart, or else the first."""
    assert first.labels is not None and second.labels is not None
    if ops.same(first.labels, second.labels):
        # A residual connection ends whatever was taken for scores.
        return second if second.keys is None else first
    return second if ops.count_distinct(second.labels) > ops.count_distinct(first.labels) else first
