"""Arithmetic on tensors of labels.

The labels of a tensor are int64, on the CPU, and have as many axes as the tensor. An axis along which they do not
vary has size 1, so hidden states of [batch, tokens, features] have labels of [batch, tokens, 1]. That is what keeps
following them cheap.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqviz.tracing.recorder.sources import ELEMENT_BITS, NO_TOKEN

Shape = Sequence[int]


def filled(label: int, axes: int) -> Tensor:
    return torch.full((1,) * axes, label, device="cpu")


def with_axes(labels: Tensor, axes: int) -> Tensor:
    """Add leading axes, as broadcasting does."""
    return labels if labels.ndim >= axes else labels[(None,) * (axes - labels.ndim)]


def unexpanded(labels: Tensor) -> Tensor:
    """Undo `expand`, without reading any value."""
    for axis, (size, stride) in enumerate(zip(labels.shape, labels.stride(), strict=True)):
        if size > 1 and stride == 0:
            labels = labels.narrow(axis, 0, 1)
    return labels


def compact(labels: Tensor) -> Tensor:
    """Give size 1 to every axis along which the labels do not vary."""
    labels = unexpanded(labels)
    before = labels.numel()
    for axis, size in enumerate(labels.shape):
        if size > 1:
            first = labels.narrow(axis, 0, 1)
            # The first comparison is a quick way out for an axis of tokens.
            if torch.equal(first, labels.narrow(axis, size - 1, 1)) and bool((labels == first).all()):
                labels = first
    return labels.clone() if labels.numel() < before else labels


def same(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.shape == second.shape and torch.equal(first, second))


def count_distinct(labels: Tensor) -> int:
    return int((labels.unique() > NO_TOKEN).sum())


def reshaped(labels: Tensor, old: Shape, new: Shape) -> Tensor:
    """The labels of a tensor of shape `old` after it is reshaped to `new`.

    Only axes that are split or joined with a varying axis are expanded. Splitting features into heads costs nothing.
    """
    expanded: list[int] = []
    result: list[int] = []
    for old_axes, new_axes in _matching_axes(old, new):
        varies = any(labels.shape[axis] > 1 for axis in old_axes)
        expanded += [old[axis] if varies else 1 for axis in old_axes]
        result += [new[axis] if varies else 1 for axis in new_axes]
    moved = labels.expand(expanded).reshape(result)
    varying_before, varying_after = ([size for size in shape if size > 1] for shape in (labels.shape, result))
    return moved if varying_before == varying_after else compact(moved)


def _matching_axes(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """Cut two shapes into the shortest groups with equal sizes: [2, 12] and [2, 3, 4] give 2 | 12 and 2 | 3, 4."""
    groups = []
    old_stop = new_stop = 0
    while old_stop < len(old) and new_stop < len(new):
        old_start, new_start = old_stop, new_stop
        old_size, new_size = old[old_stop], new[new_stop]
        old_stop, new_stop = old_stop + 1, new_stop + 1
        while old_size != new_size:
            if old_size < new_size:
                old_size, old_stop = old_size * old[old_stop], old_stop + 1
            else:
                new_size, new_stop = new_size * new[new_stop], new_stop + 1
        groups.append((range(old_start, old_stop), range(new_start, new_stop)))
    return [*groups, (range(old_stop, len(old)), range(new_stop, len(new)))]


def concatenated(parts: Sequence[Tensor], lengths: Sequence[int], axis: int) -> Tensor:
    """The labels of `torch.cat`, where each part is `lengths[i]` long on that axis."""
    if parts[0].shape[axis] == 1 and all(same(part, parts[0]) for part in parts[1:]):
        return parts[0]
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    wide = [part.expand(*shape[:axis], length, *shape[axis + 1 :]) for part, length in zip(parts, lengths, strict=True)]
    return torch.cat(wide, axis)


def along(labels: Tensor, shape: Shape, axes: Sequence[int]) -> Tensor:
    """Expand only these axes to the tensor's own sizes."""
    sizes = list(labels.shape)
    for axis in axes:
        sizes[axis] = shape[axis]
    return labels.expand(sizes)


def reduced(labels: Tensor, axes: Sequence[int]) -> Tensor:
    """One label for each line along `axes`, which are kept with size 1.

    Where a line mixes sources, as when a mask is joined to latents as a further channel, the source that tells the most
    lines apart wins. Among equals, the earlier input does.
    """
    varying = [axis for axis in axes if labels.shape[axis] > 1]
    if not varying:
        return labels
    highest = labels.amax(varying, keepdim=True)
    if torch.equal(highest >> ELEMENT_BITS, labels.amin(varying, keepdim=True) >> ELEMENT_BITS):
        return compact(highest)
    numbers = labels >> ELEMENT_BITS
    present = [number for number in numbers.unique_consecutive().unique().tolist() if number > 0]
    choices = [labels.where(numbers == number, NO_TOKEN).amax(varying, keepdim=True) for number in present]
    result = torch.zeros_like(highest)
    for choice in sorted(choices, key=count_distinct, reverse=True):
        result = result.where(result > NO_TOKEN, choice)
    return compact(result)


def windowed(labels: Tensor, new: Shape, kernel: Shape, stride: Shape, padding: Shape) -> Tensor:
    """The labels after a convolution or pooling over the last `len(kernel)` axes: one element of each window."""
    first_axis = labels.ndim - len(kernel)
    for axis, (size, step, pad) in enumerate(zip(kernel, stride, padding, strict=True), first_axis):
        length = labels.shape[axis]
        if length in (1, new[axis]):
            continue
        starts = torch.arange(new[axis], device="cpu") * step - pad
        # The middle of the window comes first. A causal convolution has padding there, and needs the window's end.
        offsets = dict.fromkeys([(size - 1) // 2, size - 1, 0])
        choices = [labels.index_select(axis, (starts + offset).clamp(0, length - 1)) for offset in offsets]
        labels = max(choices, key=count_distinct) if size > step else choices[-1]
    return labels


def on_cpu(value: Any) -> Any:
    """Move the tensors of an index to where the labels are."""
    if isinstance(value, Tensor):
        return value.cpu()
    return type(value)(on_cpu(item) for item in value) if type(value) in (list, tuple) else value


def spelt_out(index: Any, axes: int) -> tuple[Any, ...]:
    """An index with a slice for every axis that it leaves to `...` or does not mention."""
    items = on_cpu(index if isinstance(index, tuple) else (index,))
    items = tuple(torch.tensor(item, device="cpu") if isinstance(item, list) and item else item for item in items)
    used = sum(_axes_used(item) for item in items)
    rest = (slice(None),) * (axes - used)
    place = next((place for place, item in enumerate(items) if item is Ellipsis), len(items))
    return (*items[:place], *rest, *items[place + 1 :])


def _axes_used(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return item.ndim if isinstance(item, Tensor) and item.dtype == torch.bool else 1


def without_features(shape: Shape) -> tuple[int, ...]:
    return (*shape[:-1], 1)


def indexed(labels: Tensor, shape: Shape, index: Any) -> Tensor:
    """The labels of `tensor[index]`."""
    items = spelt_out(index, len(shape))
    if not any(isinstance(item, Tensor) for item in items):
        return unexpanded(labels.expand(shape)[items])
    if isinstance(items[-1], slice) and labels.shape[-1] == 1:
        shape, items = without_features(shape), (*items[:-1], slice(None))
    return compact(labels.expand(shape)[items])


def written(labels: Tensor, shape: Shape, write: Callable[[Tensor], Any]) -> Tensor:
    """The labels after `write` has changed a copy of them that has this shape."""
    copy = labels.expand(shape).clone(memory_format=torch.contiguous_format)
    write(copy)
    return compact(copy)
