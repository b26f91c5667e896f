"""Finding a batch's tokens among a tensor's axes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqviz.core.run_lengths import Bools

Axes = tuple[int, ...]
"""Of rows and of tokens; or the one axis on which the rows lie end to end."""


@dataclass(frozen=True, eq=False)
class TokenAxes:
    count: int
    width: int
    prompt: int = 0  # learnt tokens that the model puts before each row, as in prompt tuning

    @property
    def total(self) -> int:
        return self.count * self.width

    def axes(self, shape: Sequence[int], channels_first: bool = False) -> Axes | None:
        """None unless the tensor has features for each token."""
        last = len(shape) - 1
        pairs = [
            *((n, n + 1) for n in range(last - 1)),
            *((n + 1, n) for n in range(last - 1)),
            *[(0, 2)] * (last == 2),
        ]
        for rows, tokens in pairs[::-1] if channels_first else pairs:
            if shape[rows] == self.count and shape[tokens] in (self.width, self.width + self.prompt):
                return rows, tokens
        return next(((axis,) for axis in range(min(last, 2)) if shape[axis] == self.total), None)

    def by_token(self, tensor: Tensor, axes: Axes) -> Tensor:
        """[tokens, features]."""
        first = tensor.movedim(axes, tuple(range(len(axes))))
        return (first[:, -self.width :] if len(axes) == 2 else first).reshape(self.total, -1)

    def along(self, flags: Bools, shape: Sequence[int], axes: Axes) -> Tensor:
        """A flag for each token, in a shape that broadcasts against such a tensor."""
        values = torch.from_numpy(flags)
        if len(axes) == 2:
            values = torch.nn.functional.pad(values.reshape(self.count, -1), (shape[axes[1]] - self.width, 0))
        values = values.reshape(*values.shape, *[1] * (len(shape) - len(axes)))
        return values.movedim(tuple(range(len(axes))), axes)


def tensors_among(values: Any) -> list[Tensor]:
    """A quicker `tensors_in` for a torch function's arguments, which nest only one level deep."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)
    elif hasattr(value, "__dataclass_fields__") or type(value).__name__ == "SimpleNamespace":
        yield from tensors_in(
            [getattr(value, name, None) for name in getattr(value, "__dataclass_fields__", None) or vars(value)]
        )
