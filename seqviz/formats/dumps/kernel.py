"""Which segments the attention kernel keeps apart when a batch of rows has no 4D mask.

docs/reference/dumps.md lists the cases.
"""

from dataclasses import replace

import numpy as np

from seqviz.core.layout.boundaries import Boundaries
from seqviz.formats.dumps.architectures import KERNELS, architecture_of, flash_starts_at_zero, kernel_family, release_of
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import DumpColumns, KernelSegments
from seqviz.formats.dumps.keys import DumpInputs

_VARLEN_ROLES = ("cu_seqlens_k", "max_seqlen", "max_seqlen_k")


def kernel_segments(inputs: DumpInputs, columns: DumpColumns) -> KernelSegments:
    """Predict the segments. If no kernel is named, it is asked for only where the kernels would differ."""
    segments = _segments_under(kernel_family(inputs.model_config.attn_implementation), inputs, columns)
    is_packed = segments.boundaries.count > len(columns.row_edges) - 1
    if segments.needs != ("attn_implementation",) or not is_packed:
        return segments
    for kernel in KERNELS:
        under_kernel = _segments_under(kernel, inputs, columns)
        is_measured = kernel in architecture_of(inputs.model_config).kernels
        if not is_measured or not np.array_equal(under_kernel.boundaries.starts, segments.boundaries.starts):
            return segments
    return replace(segments, needs=(), assumption="")


def _segments_under(kernel: str, inputs: DumpInputs, columns: DumpColumns) -> KernelSegments:
    """Follow transformers' `create_causal_mask` and flash attention, or Megatron's THD. `kernel` may be empty."""
    model_config, mask, offsets = inputs.model_config, columns.key_mask, columns.offsets
    rows = Boundaries.from_offsets(columns.row_edges)
    if by_trainer := _by_position_zero(inputs, columns, rows):
        return by_trainer
    if inputs.traits.thd:
        return _megatron(inputs, columns, rows)
    if mask and mask.numbers is not None:
        by_numbers = KernelSegments(columns.boundaries_by_role["attention_mask"], LeakCause.NUMBERS)
        if model_config.neat_packing or inputs.framework.reads_mask_numbers:
            return replace(by_numbers, assumption="the trainer separates the samples that the mask numbers")
        if model_config.neat_packing is None and not inputs.knows_framework:
            # Some trainers honour the numbers, and transformers alone does not.
            return replace(by_numbers, needs=("framework",))
    # Flash attention drops a mask that hides nothing, and offsets that skip the padding have taken its place.
    if mask and not (kernel == "flash" and mask.kept.all()) and not (offsets and offsets.unpadded is not None):
        return KernelSegments(rows, LeakCause.KEY_MASK if mask.numbers is None else LeakCause.NUMBERS_AS_BOOL)
    architecture, needs = architecture_of(model_config), _needs(inputs, kernel)
    if offsets and kernel in ("flash", "") and architecture.reads_offsets:
        if not offsets.sound:
            return KernelSegments(columns.boundaries, assumption="the broken offsets were meant to mark the samples")
        by_offsets = KernelSegments(offsets.boundaries, LeakCause.OFFSETS, needs, offsets.unreached)
        if not offsets.key.endswith("cu_seq_lens_q"):
            return replace(by_offsets, assumption=f"the trainer hands `{offsets.key}` to the kernel")
        if all(role in inputs for role in _VARLEN_ROLES):
            return by_offsets
        if not kernel:
            return by_offsets
        # transformers ignores incomplete offsets, and falls back on the positions.
        return replace(_by_positions(inputs, columns, rows, "flash"), cause=LeakCause.OFFSETS_ALONE, needs=needs)
    return replace(_by_positions(inputs, columns, rows, kernel), needs=needs)


def _by_position_zero(inputs: DumpInputs, columns: DumpColumns, rows: Boundaries) -> KernelSegments | None:
    """The segments of a framework that has yet to build its mask or its offsets from the positions."""
    framework, positions = inputs.framework, columns.positions
    if not framework.splits_at_position_zero or columns.offsets or columns.full_mask:
        return None
    if positions is None or positions.text is None:
        return None
    return KernelSegments(
        rows.with_starts(np.flatnonzero(positions.text == 0)),
        LeakCause.POSITION_ZERO,
        assumption=f"{framework.title} starts a sample at every position 0",
    )


def _megatron(inputs: DumpInputs, columns: DumpColumns, rows: Boundaries) -> KernelSegments:
    if (offsets := columns.offsets) and offsets.sound:
        return KernelSegments(offsets.boundaries, LeakCause.OFFSETS, unreached=offsets.unreached)
    if offsets is None and inputs.framework.ignores_mask:
        return KernelSegments(rows, LeakCause.NO_THD)
    return KernelSegments(columns.boundaries, needs=() if offsets else ("framework",))


def uses_cache(inputs: DumpInputs) -> bool | None:
    """Whether the forward pass has `use_cache` on, or None if that is unknown.

    The batch's value wins over the config's. Most trainers and gradient checkpointing turn it off, and an encoder has
    no cache.
    """
    model_config = inputs.model_config
    if model_config.gradient_checkpointing or model_config.is_causal is False:
        return False
    if (in_batch := inputs.dump.fields.get("use_cache")) is not None:
        return bool(in_batch.values.all())
    return False if turns_cache_off(inputs) else model_config.use_cache


def turns_cache_off(inputs: DumpInputs) -> bool:
    """Whether the framework runs the model without its cache, whatever the model's own config says."""
    if inputs.framework.cache == "off by default":
        # Before transformers 5, Trainer left the cache as the model's config had it.
        major = release_of(inputs.model_config).partition(".")[0]
        return inputs.model_config.use_cache is None and major.isdecimal() and int(major) >= 5
    return inputs.framework.cache == "off"


def _needs(inputs: DumpInputs, kernel: str) -> tuple[str, ...]:
    """List the model config fields that are missing and could change the segments."""
    architecture = architecture_of(inputs.model_config)
    cache_matters = (kernel or "sdpa") in set(architecture.reads_positions) - set(architecture.despite_cache)
    needs = []
    if not kernel:
        needs.append("attn_implementation")
    if cache_matters and uses_cache(inputs) is None:
        needs.append("use_cache")
    return tuple(needs)


def _by_positions(inputs: DumpInputs, columns: DumpColumns, rows: Boundaries, kernel: str) -> KernelSegments:
    """Predict the segments that transformers finds in position_ids. `kernel` is empty if it is unknown."""
    architecture, positions = architecture_of(inputs.model_config), columns.positions
    # Under a kernel that it was not measured with, nothing says that it leaks. The verdict is then incomplete.
    if not architecture.reads_positions or kernel in set(architecture.kernels) - set(architecture.reads_positions):
        return KernelSegments(rows, LeakCause.NEVER_READS_POSITIONS)
    if kernel and uses_cache(inputs) and kernel not in architecture.despite_cache:
        return KernelSegments(rows, LeakCause.CACHE)
    if positions and (positions.text is None or (architecture.needs_text_row and len(positions.values) == 1)):
        return KernelSegments(rows, LeakCause.NO_TEXT_ROW)
    if not kernel:
        return KernelSegments(columns.boundaries, assumption="the kernel finds every sample's start")
    if positions is None or positions.text is None:
        return KernelSegments(rows, LeakCause.POSITIONS)
    if kernel != "flash":
        # Eager attention and sdpa start a segment wherever a position is not one more than the last.
        return KernelSegments(
            rows.with_starts(np.flatnonzero(np.diff(positions.text, prepend=0) != 1)), LeakCause.POSITIONS
        )
    if len(columns.row_edges) > 2:
        return KernelSegments(rows, LeakCause.SEVERAL_ROWS)
    first = 0 if flash_starts_at_zero(inputs.model_config) else positions.text.min()
    return KernelSegments(rows.with_starts(np.flatnonzero(positions.text == first)), LeakCause.LOWEST_POSITION)
