"""The mask that each layer applies to a dump: the dump's 4D mask, or the one that the model and kernel would build."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from seqviz.core.batch import Layer, ModelConfig
from seqviz.core.batch.layers import LayerKind, declared_mask
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout
from seqviz.core.layout.boundaries import Boundaries
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.algebra import intersection
from seqviz.core.masks.narrowing import in_chunks, in_window
from seqviz.core.masks.splits import split_blocks
from seqviz.core.run_lengths import Bools, Ints, expand_runs, run_starts, runs_to_flags, true_runs
from seqviz.formats.config.stated_mask import CHUNKED, SLIDING
from seqviz.formats.dumps.architectures import (
    architecture_of,
    kernel_family,
    known_architecture,
    measured_architecture,
    release_of,
    unmeasured,
)
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask
from seqviz.formats.dumps.causes import CAUSES, LeakCause
from seqviz.formats.dumps.columns import DumpColumns, KernelSegments
from seqviz.formats.dumps.kernel import kernel_segments
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.layout import split_table

_KIND_OF_LAYER_TYPE: dict[str, LayerKind] = {
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "conv": "convolution",
    "mlp": "feed-forward",
    "moe": "feed-forward",
    "recurrent": "recurrent",
    "convolution": "convolution",
}

_SIZE_FIELDS: dict[str, str] = {SLIDING: "sliding_window", CHUNKED: "attention_chunk_size"}
_STATE_CAUSES = {"recurrent": LeakCause.RECURRENT, "convolution": LeakCause.CONVOLUTION}


def layers_of(inputs: DumpInputs, columns: DumpColumns, layout: Layout) -> tuple[Layer, ...]:
    """Return the model's layers in order. If they are all of one type, a single layer stands for them."""
    if columns.kernel is None and not inputs.traits.trains_on_ids:
        return (_attention_layer(inputs, columns, layout),)
    names = _layer_types(inputs, columns)
    by_type = {name: _with_needs(inputs, _layer(inputs, columns, layout, name)) for name in dict.fromkeys(names)}
    if len(by_type) == 1:
        return tuple(by_type.values())
    return tuple(by_type[name] for name in names)


def _kind(model_config: ModelConfig, layer_type: str) -> LayerKind:
    return (
        architecture_of(model_config).layer_kinds.get(layer_type) or _KIND_OF_LAYER_TYPE.get(layer_type) or "attention"
    )


def uniform_layer_type(model_config: ModelConfig) -> str:
    """Name the type of all attention layers, in a model that lists no types. It is empty for plain attention."""
    slides = model_config.use_sliding_window is not False and architecture_of(model_config).window_on_every_layer
    if model_config.sliding_window and slides:
        return SLIDING
    return CHUNKED if model_config.attention_chunk_size else ""


def _layer_types(inputs: DumpInputs, columns: DumpColumns) -> tuple[str, ...]:
    """List each layer's type. If the model config does not list them, there is one layer of each type."""
    model_config, architecture = inputs.model_config, architecture_of(inputs.model_config)
    names = model_config.layer_types or tuple(columns.masks_by_type) or architecture.layer_types
    if not names and architecture.attends:
        names = (uniform_layer_type(model_config),)
    if model_config.layer_types and columns.masks_by_type:
        missing = [
            name for name in names if name not in columns.masks_by_type and _kind(model_config, name) == "attention"
        ]
        if missing:
            raise SeqvizError(f"attention_mask: there is none for the layer type `{missing[0][:60]}`. Add it.")
    stateless = all(_kind(model_config, name) in ("attention", "feed-forward") for name in names)
    return (*names, *architecture.states) if stateless else names


def _layer(inputs: DumpInputs, columns: DumpColumns, layout: Layout, name: str) -> Layer:
    """Build the layer of one type, such as "sliding_attention" or "mamba"."""
    if (kind := _kind(inputs.model_config, name)) == "feed-forward":
        itself = Blocks.of(0, layout.length, 0, layout.length, Reason.GIVEN, 0, 0)
        return Layer(partial(Mask, layout.length, itself), "assumed", kind, name, "each token is worked on alone")
    if kind != "attention":
        return replace(_state_layer(inputs, columns, layout, kind), name=name)
    if name in columns.masks_by_type:
        columns = _with_mask(inputs, columns, columns.masks_by_type[name])
    layer = replace(_attention_layer(inputs, columns, layout), name=name)
    # A 4D mask goes to every layer as it is.
    if columns.kernel is None:
        return layer
    return _narrowed(inputs, columns, columns.kernel, layer, layout.length)


def _narrowed(inputs: DumpInputs, columns: DumpColumns, kernel: KernelSegments, layer: Layer, length: int) -> Layer:
    """Apply what the model adds when it builds the mask itself: bidirectional images, a sliding window or chunks."""
    model_config = inputs.model_config
    make_mask, assumption = layer.make_mask, layer.assumption
    if architecture_of(model_config).images_see_themselves:
        token_types = inputs.flat("token_type_ids")
        if token_types is not None and len(token_types) == length:
            is_image = (token_types == 1) & ~columns.padding
            make_mask = _then(make_mask, partial(_with_whole_images, is_image, kernel.boundaries))
    if layer.name == SLIDING and (window := model_config.sliding_window):
        make_mask = _then(make_mask, partial(in_window, window=window, ahead=None if columns.causal else window - 1))
    if layer.name == CHUNKED and (size := model_config.attention_chunk_size):
        make_mask = _then(make_mask, partial(in_chunks, size=size, starts=_chunk_starts(columns, size)))
    size_field = _SIZE_FIELDS.get(layer.name)
    if size_field and model_config.lacks(size_field):
        assumption += f"; with no `{size_field}`, it is not narrowed"
    return replace(layer, make_mask=make_mask, assumption=assumption)


def _chunk_starts(columns: DumpColumns, size: int) -> Ints:
    """Return the tokens from which chunks are counted: after left padding and, in a packed row, by the positions."""
    assert columns.kernel
    starts, real = columns.kernel.boundaries.flags.copy(), np.flatnonzero(~columns.masked)
    starts[real[run_starts(columns.row_of(real))]] = True
    if starts.sum() > len(columns.row_edges) - 1 and not columns.key_mask and columns.positions:
        starts |= columns.positions.values[0] % size == 0
    return np.flatnonzero(starts)


def _then(make: Callable[[], Mask], change: Callable[[Mask], Mask]) -> Callable[[], Mask]:
    """Add a step to the making of a mask, without making it yet."""
    return lambda: change(make())


def _with_needs(inputs: DumpInputs, layer: Layer) -> Layer:
    """Record what must be known before this layer can be trusted.

    Even a 4D mask does not settle it, since the model may also have layers that carry state across samples.
    """
    model_config = inputs.model_config
    if layer.needs or not inputs.traits.trains_on_ids:
        return layer
    if inputs.traits.thd:
        return layer if layer.basis == "assumed" else replace(layer, needs=("framework",))
    if inputs.framework.splits_at_position_zero and "position_ids" in inputs:
        return layer  # the framework has models of its own, of which transformers' table says nothing
    if need := unmeasured(model_config):
        return replace(layer, needs=(need,))
    if layer.basis == "given":
        return replace(layer, assumption=f"the model applies the mask as {_model_description(inputs)} does")
    return layer


def _with_mask(inputs: DumpInputs, columns: DumpColumns, mask: KeyMask | FullMask | None) -> DumpColumns:
    """Return the columns as they are for a layer type that has its own mask."""
    if isinstance(mask, FullMask):
        return replace(columns, full_mask=mask, kernel=None)
    with_key_mask = replace(columns, key_mask=mask, full_mask=None)
    return replace(with_key_mask, kernel=kernel_segments(inputs, with_key_mask))


def _row_boundaries(columns: DumpColumns) -> Boundaries:
    return Boundaries.from_offsets(columns.row_edges)


def _attention_layer(inputs: DumpInputs, columns: DumpColumns, layout: Layout) -> Layer:
    """Build a full attention layer from the kernel's segments, the dump's 4D mask or its declared splits."""
    full, kernel, model_config = columns.full_mask, columns.kernel, inputs.model_config
    if kernel:
        return _assumed_layer(inputs, columns, layout, kernel)
    if full is None:
        return Layer(partial(declared_mask, layout), "given")
    needs: tuple[str, ...] = ()
    if inputs.traits.trains_on_ids and not inputs.traits.thd and not inputs.framework.splits_at_position_zero:
        if not architecture_of(model_config).obeys_4d_mask:
            return _assumed_layer(
                inputs, columns, layout, KernelSegments(_row_boundaries(columns), LeakCause.IGNORES_4D_MASK)
            )
        is_bool = any(
            field.dtype == "bool"
            for role, field in inputs.roles.items()
            if role.startswith("attention_mask") and field.is_tensor
        )
        if is_bool and kernel_family(model_config.attn_implementation) == "eager":
            everything = replace(columns, causal=False, padding=np.zeros(columns.length, dtype=bool))
            return _assumed_layer(
                inputs, everything, layout, KernelSegments(_row_boundaries(columns), LeakCause.BOOL_UNDER_EAGER)
            )
        if is_bool and not model_config.attn_implementation:
            needs = ("attn_implementation",)
    layer = Layer(lambda: _mask_over_layout(full.blocks(), columns, layout), "given", needs=needs)
    if full.every_head is None:
        return layer
    return replace(layer, make_every_head=partial(_mask_over_layout, full.every_head.blocks, columns, layout))


def _state_layer(inputs: DumpInputs, columns: DumpColumns, layout: Layout, kind: LayerKind) -> Layer:
    """Build a recurrent or convolutional layer. Its mask shows what the state can carry: the row so far."""
    # A trainer that has offsets of its own hands them to its own kernels.
    fused = "cu_seqlens" in inputs and ("seq_idx" in inputs or not inputs["cu_seqlens"].key.endswith("cu_seq_lens_q"))
    fused = fused or (inputs.framework.splits_at_position_zero and "position_ids" in inputs)
    cause = LeakCause.FUSED if fused else _STATE_CAUSES.get(kind)
    layer = _assumed_layer(inputs, columns, layout, KernelSegments(_row_boundaries(columns), cause))
    if kind == "convolution" and (width := inputs.model_config.conv_width):
        layer = replace(layer, make_mask=_then(layer.make_mask, partial(in_window, window=width)))
    assumption = f"{_model_description(inputs)} carries state along each row"
    return replace(layer, kind=kind, assumption=assumption, leak_severity="note" if fused else "error")


def _model_description(inputs: DumpInputs) -> str:
    model_config = inputs.model_config
    model_type, release = model_config.model_type, release_of(model_config)
    if measured_architecture(model_type, release):
        return f"{model_type} in transformers {release}"
    if (design := known_architecture(model_type)) and design.states:
        return model_type
    return "a standard encoder" if model_config.is_causal is False else "a standard decoder"


def _assumed_layer(inputs: DumpInputs, columns: DumpColumns, layout: Layout, kernel: KernelSegments) -> Layer:
    """Build a layer whose mask is assumed from the kernel's segments, and say what was assumed."""
    kernel_name = inputs.model_config.attn_implementation or "its kernel"
    assumption = f"the model attends as {_model_description(inputs)} does under {kernel_name}"
    if not columns.causal:
        assumption += ", in both directions"
    if kernel.assumption:
        assumption += f", and {kernel.assumption}"
    layer = Layer(
        lambda: _mask_over_layout(_kernel_blocks(columns, kernel), columns, layout),
        "assumed",
        assumption=assumption,
        needs=kernel.needs,
    )
    if kernel.cause is None:
        return layer
    cause, fix = CAUSES[kernel.cause]
    return replace(layer, leak_cause=cause, leak_fix=fix)


def _mask_over_layout(blocks: Blocks, columns: DumpColumns, layout: Layout) -> Mask:
    """Make a mask over the whole layout. Rows that are only drawn get the mask that the layout declares."""
    if columns.length < layout.length:
        rest = declared_mask(layout).blocks.within(columns.length, layout.length, columns.length, layout.length)
        blocks = Blocks.join(blocks, rest)
    return Mask(layout.length, blocks)


def _kernel_blocks(columns: DumpColumns, kernel: KernelSegments) -> Blocks:
    """Return the pairs that attend within the kernel's segments, without the keys that are hidden."""
    padding, key_mask = columns.padding, columns.key_mask
    hidden = padding if key_mask is None else ~key_mask.kept | (padding & ~columns.masked)
    hidden = hidden & ~_padding_that_is_read(columns, kernel)
    if kernel.unreached is not None:
        hidden = hidden | kernel.unreached
    lens, modes = split_table(replace(columns, padding=hidden), kernel.boundaries)
    if not columns.causal:
        return _bidirectional_blocks(~hidden, kernel.boundaries)
    blocks = split_blocks(kernel.boundaries.lengths, lens, modes)
    as_declared = (hidden == padding).all() and np.array_equal(kernel.boundaries.starts, columns.boundaries.starts)
    return blocks if as_declared else replace(blocks, reason=np.full(len(blocks), Reason.GIVEN))


def _padding_that_is_read(columns: DumpColumns, kernel: KernelSegments) -> Bools:
    """Flag the padding that no mask hides, and that a real token of its segment therefore reads.

    Other padding is left out of the mask, since it changes no real token.
    """
    unmasked = columns.padding & ~columns.masked
    if not unmasked.any():
        return unmasked
    start, stop = kernel.boundaries.without_padding(*true_runs(~columns.padding))
    segment = kernel.boundaries.sample_at(start)
    last_read = stop if columns.causal else kernel.boundaries.stops[segment]
    return unmasked & runs_to_flags(kernel.boundaries.starts[segment], last_read, columns.length)


def _bidirectional_blocks(kept: Bools, boundaries: Boundaries) -> Blocks:
    """Allow every pair of kept tokens within one segment, in both directions."""
    segment = boundaries.sample_of_token
    start, stop = true_runs(kept, segment)
    # Each run of kept tokens gets one block with every run of its segment, which are the runs `low` to `high`.
    low, high = (np.searchsorted(segment[start], segment[start], side) for side in ("left", "right"))
    query, place = expand_runs(high - low)
    return Blocks.of(start[query], stop[query], start[low[query] + place], stop[low[query] + place], Reason.FULL)


def _with_whole_images(is_image: Bools, boundaries: Boundaries, mask: Mask) -> Mask:
    """Let each image's tokens attend to one another in both directions, as Gemma 3 does."""
    first = run_starts(is_image, boundaries.sample_of_token)
    stop, image_runs = np.append(first[1:], mask.length), is_image[first]
    outside = Blocks.join(
        Blocks.of(first, stop, 0, np.where(image_runs, first, mask.length), Reason.GIVEN),
        Blocks.of(first[image_runs], stop[image_runs], stop[image_runs], mask.length, Reason.GIVEN),
    )
    images = Blocks.of(first[image_runs], stop[image_runs], first[image_runs], stop[image_runs], Reason.FULL)
    return Mask(mask.length, Blocks.join(intersection(mask.blocks, outside), images))
