"""Which token each element of each live tensor belongs to."""

import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from seqviz.tracing.recorder import labels as ops
from seqviz.tracing.recorder.sources import NO_TOKEN, Source, Sources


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


_OPERATOR = re.compile(r"__[ir]?(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|matmul)__")


@cache
def plain_name(name: str) -> str:
    """`add` for `add`, `add_`, `__add__`, `__iadd__` and `__radd__`."""
    if operator := _OPERATOR.fullmatch(name):
        return operator[1]
    return name.strip("_") if name.startswith("__") else name.removesuffix("_")


class LostError(Exception):
    """Raised by a rule that cannot go on. Its text names the function in which the trail was first lost."""


class MixingListener(Protocol):
    """Is told of what joins tokens outside attention."""

    def note_mixing(self, means: str, joins_samples: bool = False) -> None:
        """A function carries something from one token to another. `means` names it."""

    def note_meeting(self, own: Tensor, other: Tensor, is_token_by_token: bool) -> None:
        """Two tensors with these different labels are combined place by place."""


class Trails:
    """Keeps the trail of every live tensor that has one.

    Args:
        sources: Where new sources are added.
        listener: Is told of what joins tokens.
    """

    def __init__(self, sources: Sources, listener: MixingListener) -> None:
        self.sources, self._listener = sources, listener
        self.is_between_passes = False
        self._trails: dict[int, tuple[weakref.ref[Tensor], Trail | Source]] = {}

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

    def _known(self, tensor: Any) -> Trail | None:
        """The trail of an operand that a rule cannot do without."""
        trail = self.trail(tensor)
        if trail is not None and trail.labels is None:
            raise LostError(trail.lost_in)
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
