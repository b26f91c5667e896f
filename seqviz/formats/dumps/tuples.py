"""Naming the members of a batch that comes as a tuple or a list, as several collators give it.

The names are the trainer's own, so that a saved file opens in the same way as the tuple.
"""

from collections.abc import Callable, ValuesView
from dataclasses import is_dataclass
from typing import Any

from seqviz.formats.dumps.frameworks import detected

Form = dict[str, Callable[[Any], bool]]
"""The name of each member in order, with a test of whether a value can be that member."""


def _tensor(*axes: int, whole: bool = False) -> Callable[[Any], bool]:
    """Make a test for a tensor with one of these numbers of axes, and with `whole`, an integer dtype."""

    def fits(value: Any) -> bool:
        has_axes = hasattr(value, "dtype") and len(getattr(value, "shape", ())) in axes
        return has_axes and (not whole or "int" in str(value.dtype))

    return fits


def _optional(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: value is None or test(value)


def _anything(_: Any) -> bool:
    return True


# Each stage of a pipeline has only some of Megatron's members.
_ROWS_OF_IDS, _ROWS = _optional(_tensor(2, whole=True)), _optional(_tensor(2))
_MASK, _OFFSETS = _optional(_tensor(3, 4)), _optional(_tensor(1, 2))
_MEGATRON_UNPACKED: Form = {
    "tokens": _ROWS_OF_IDS,
    "labels": _ROWS_OF_IDS,
    "loss_mask": _ROWS,
    "attention_mask": _MASK,
    "position_ids": _ROWS_OF_IDS,
}
_MEGATRON_PACKED: Form = _MEGATRON_UNPACKED | {"packed_seq_params": _optional(is_dataclass)}
_MEGATRON_SORTED: Form = {
    "attention_mask": _MASK,
    "cu_seqlens": _OFFSETS,
    "cu_seqlens_padded": _OFFSETS,
    "hybrid_cp_group": lambda value: not hasattr(value, "dtype"),
    "labels": _ROWS_OF_IDS,
    "local_cp_size": _anything,
    "loss_mask": _ROWS,
    "max_seqlen": _optional(_tensor(0, 1)),
    "position_ids": _ROWS_OF_IDS,
    "tokens": _ROWS_OF_IDS,
}


def _openrlhf_sft(axes: int) -> Form:
    return {"inputs": _tensor(axes, whole=True), "attention_masks": _tensor(axes), "loss_masks": _tensor(axes)}


_OPENRLHF_PAIRS: Form = {
    **dict.fromkeys(("chosen_ids", "chosen_mask", "rejected_ids", "rejected_mask"), _tensor(2, 3, whole=True)),
    "extras": lambda value: isinstance(value, list),
}

# Each form, with the framework that it shows if only one has it.
_FORMS: tuple[tuple[Form, str], ...] = (
    (_MEGATRON_SORTED, "megatron"),
    (_MEGATRON_PACKED | {"padding_mask": _ROWS}, "megatron"),
    (_MEGATRON_PACKED, "megatron"),
    (_MEGATRON_UNPACKED, ""),
    (_OPENRLHF_PAIRS, ""),
    (_openrlhf_sft(3), "openrlhf"),
    (_openrlhf_sft(2), ""),  # its later releases have no middle axis, and so nothing that is theirs alone
)


def named_members(value: Any) -> dict[str, Any] | None:
    """Give a tuple's members by name, with a context if its form shows the framework. Return None for other values."""
    if isinstance(value, ValuesView):  # Megatron's `get_batch` once returned `batch.values()`
        value = list(value)
    if type(value) not in (list, tuple):
        return None
    if _is_inputs_and_targets(value):
        return dict(zip(("inputs", "targets"), value, strict=True))
    for form, framework in _FORMS:
        if len(form) != len(value) or not all(fits(part) for fits, part in zip(form.values(), value, strict=True)):
            continue
        members = dict(zip(form, value, strict=True))
        if "loss_masks" in members and not _are_flags_for(members["inputs"], value[1:]):
            continue
        return members | ({"context": detected(framework, "batch")} if framework else {})
    return None


def _are_flags_for(ids: Any, masks: Any) -> bool:
    """Whether each has a 0 or a 1 for each id, which labels and the ids of another batch do not."""
    return all(mask.shape == ids.shape and bool(((mask == 0) | (mask == 1)).all()) for mask in masks)


def _is_inputs_and_targets(value: Any) -> bool:
    """Whether it is two tensors, or two lists of numbers. A DataLoader turns a tuple into a list."""
    if len(value) != 2:
        return False
    if all(map(_tensor(1, 2), value)):
        return True
    # A list of two lists is more likely two rows.
    return type(value) is tuple and all(
        isinstance(part, list) and part and isinstance(part[0], int | list) for part in value
    )
