"""What attention does with a batch of rows that brings no 4D mask. docs/reference/dumps.md lists the cases."""

from dataclasses import replace

import numpy as np

from seqviz.core.layout.boundaries import Boundaries
from seqviz.formats.dumps.architectures import architecture_of, kernel_family
from seqviz.formats.dumps.causes import LeakCause
from seqviz.formats.dumps.columns import DumpColumns, KernelSegments
from seqviz.formats.dumps.keys import DumpInputs

_PATCHING_TRAINERS = ("llama-factory", "llamafactory", "llama_factory", "axolotl")
_VARLEN_ROLES = ("cu_seqlens_k", "max_seqlen", "max_seqlen_k")


def kernel_segments(inputs: DumpInputs, columns: DumpColumns) -> KernelSegments:
    """Follows transformers' `create_causal_mask` and its flash attention, or Megatron's THD kernels."""
    model_config, mask, offsets = inputs.model_config, columns.key_mask, columns.offsets
    rows = Boundaries.from_offsets(columns.row_edges)
    kernel = kernel_family(model_config.attn_implementation)
    if inputs.traits.thd:
        return _megatron(inputs, columns, rows)
    if (
        mask
        and mask.numbers is not None
        and (model_config.neat_packing or model_config.framework in _PATCHING_TRAINERS)
    ):
        return KernelSegments(columns.boundaries_by_role["attention_mask"], LeakCause.NUMBERS)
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
        found = _by_positions(inputs, columns, rows, "flash")
        return (
            replace(found, cause=LeakCause.OFFSETS_ALONE, needs=needs) if kernel else replace(by_offsets, needs=needs)
        )
    return replace(_by_positions(inputs, columns, rows, kernel), needs=needs)


def names_megatron(inputs: DumpInputs) -> bool:
    """Other trainers use Megatron's keys with kernels of their own, so its keys alone do not say what runs."""
    return (
        any(name in inputs.model_config.framework for name in ("megatron", "nemo"))
        or inputs.model_config.convention == "megatron"
    )


def _megatron(inputs: DumpInputs, columns: DumpColumns, rows: Boundaries) -> KernelSegments:
    if (offsets := columns.offsets) and offsets.sound:
        return KernelSegments(offsets.boundaries, LeakCause.OFFSETS, unreached=offsets.unreached)
    if offsets is None and names_megatron(inputs):
        return KernelSegments(rows, LeakCause.NO_THD)
    return KernelSegments(columns.boundaries, needs=() if offsets else ("framework",))


def uses_cache(inputs: DumpInputs) -> bool | None:
    """The batch's own value wins over the config's. TRL and checkpointing turn it off; an encoder has none."""
    model_config = inputs.model_config
    if model_config.gradient_checkpointing or model_config.is_causal is False:
        return False
    if (own := inputs.dump.fields.get("use_cache")) is not None:
        return bool(own.values.all())
    return False if model_config.framework == "trl" else model_config.use_cache


def _needs(inputs: DumpInputs, kernel: str) -> tuple[str, ...]:
    architecture = architecture_of(inputs.model_config)
    cache_matters = (kernel or "sdpa") in set(architecture.reads_positions) - set(architecture.despite_cache)
    return ("attn_implementation",) * (not kernel) + ("use_cache",) * (cache_matters and uses_cache(inputs) is None)


def _by_positions(inputs: DumpInputs, columns: DumpColumns, rows: Boundaries, kernel: str) -> KernelSegments:
    architecture, positions = architecture_of(inputs.model_config), columns.positions
    if not (kernel in architecture.reads_positions if kernel else architecture.reads_positions):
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
        return KernelSegments(
            rows.with_starts(np.flatnonzero(np.diff(positions.text, prepend=0) != 1)), LeakCause.POSITIONS
        )
    if len(columns.row_edges) > 2:
        return KernelSegments(rows, LeakCause.SEVERAL_ROWS)
    return KernelSegments(
        rows.with_starts(np.flatnonzero(positions.text == positions.text.min())), LeakCause.LOWEST_POSITION
    )
