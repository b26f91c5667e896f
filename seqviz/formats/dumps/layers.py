"""The mask that each layer applies to a dump: its own, or the one that the model and its kernel would build."""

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
from seqviz.core.run_lengths import Bools, Ints, expand_runs, run_starts, true_runs
from seqviz.formats.dumps.architectures import architecture_of, kernel_family, known_architecture
from seqviz.formats.dumps.attention_mask import FullMask, KeyMask
from seqviz.formats.dumps.causes import CAUSES, LeakCause
from seqviz.formats.dumps.columns import DumpColumns, KernelSegments
from seqviz.formats.dumps.kernel import kernel_segments
from seqviz.formats.dumps.keys import DumpInputs
from seqviz.formats.dumps.layout import split_table

_KINDS: dict[str, LayerKind] = {
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "conv": "convolution",
    "mlp": "feed-forward",
    "moe": "feed-forward",
    "recurrent": "recurrent",
    "convolution": "convolution",
}
_SLIDING, _CHUNKED = "sliding_attention", "chunked_attention"

_STATE_CAUSES = {"recurrent": LeakCause.RECURRENT, "convolution": LeakCause.CONVOLUTION}


def layers_of(inputs: DumpInputs, columns: DumpColumns, layout: Layout) -> tuple[Layer, ...]:
    if columns.kernel is None and not inputs.traits.trains_on_ids:
        return (_attention(inputs, columns, layout),)
    names = _layer_types(inputs, columns)
    by_type = {name: _with_needs(inputs, _layer(inputs, columns, layout, name)) for name in dict.fromkeys(names)}
    return tuple(by_type[name] for name in (names if len(by_type) > 1 else by_type))


def _kind(model_config: ModelConfig, layer_type: str) -> LayerKind:
    return architecture_of(model_config).layer_kinds.get(layer_type) or _KINDS.get(layer_type) or "attention"


def _layer_types(inputs: DumpInputs, columns: DumpColumns) -> tuple[str, ...]:
    """Where the context does not list them, there is one layer of each type."""
    model_config, architecture = inputs.model_config, architecture_of(inputs.model_config)
    names = model_config.layer_types or tuple(columns.masks_by_type) or architecture.layer_types
    if not names and architecture.attends:
        slides = (
            model_config.sliding_window
            and model_config.use_sliding_window is not False
            and architecture.window_on_every_layer
        )
        names = (_SLIDING if slides else _CHUNKED if model_config.attention_chunk_size else "",)
    if model_config.layer_types and columns.masks_by_type:
        missing = [
            name for name in names if name not in columns.masks_by_type and _kind(model_config, name) == "attention"
        ]
        if missing:
            raise SeqvizError(f"attention_mask: there is none for the layer type `{missing[0][:60]}`. Add it.")
    stateless = all(_kind(model_config, name) in ("attention", "feed-forward") for name in names)
    return (*names, *architecture.states) if stateless else names


def _layer(inputs: DumpInputs, columns: DumpColumns, layout: Layout, name: str) -> Layer:
    if (kind := _kind(inputs.model_config, name)) == "feed-forward":
        itself = Blocks.of(0, layout.length, 0, layout.length, Reason.GIVEN, 0, 0)
        return Layer(partial(Mask, layout.length, itself), "assumed", kind, name, "each token is worked on alone")
    if kind != "attention":
        return replace(_state(inputs, columns, layout, kind), name=name)
    if name in columns.masks_by_type:
        columns = _with_mask(inputs, columns, columns.masks_by_type[name])
    layer = replace(_attention(inputs, columns, layout), name=name)
    # A 4D mask goes to every layer as it is.
    if columns.kernel is None:
        return layer
    model_config, make = inputs.model_config, layer.make_mask
    if (
        architecture_of(model_config).images_see_themselves
        and (types := inputs.flat("token_type_ids")) is not None
        and len(types) == layout.length
    ):
        make = _then(make, partial(_with_whole_images, (types == 1) & ~columns.padding, columns.kernel.boundaries))
    if name == _SLIDING and model_config.sliding_window:
        make = _then(
            make,
            partial(
                in_window,
                window=model_config.sliding_window,
                ahead=None if columns.causal else model_config.sliding_window - 1,
            ),
        )
    if name == _CHUNKED and model_config.attention_chunk_size:
        make = _then(
            make,
            partial(
                in_chunks,
                size=model_config.attention_chunk_size,
                starts=_chunk_starts(columns, model_config.attention_chunk_size),
            ),
        )
    sizes = {_SLIDING: "sliding_window", _CHUNKED: "attention_chunk_size"}
    unknown = (
        f"; with no `{sizes[name]}`, it is not narrowed" if name in sizes and model_config.lacks(sizes[name]) else ""
    )
    return replace(layer, make_mask=make, assumption=layer.assumption + unknown)


def _chunk_starts(columns: DumpColumns, size: int) -> Ints:
    """After left padding; in a packed row, wherever the positions say."""
    assert columns.kernel
    starts, real = columns.kernel.boundaries.flags.copy(), np.flatnonzero(~columns.masked)
    starts[real[run_starts(columns.row_of(real))]] = True
    if starts.sum() > len(columns.row_edges) - 1 and not columns.key_mask and columns.positions:
        starts |= columns.positions.values[0] % size == 0
    return np.flatnonzero(starts)


def _then(make: Callable[[], Mask], change: Callable[[Mask], Mask]) -> Callable[[], Mask]:
    return lambda: change(make())


def _with_needs(inputs: DumpInputs, layer: Layer) -> Layer:
    """No mask tells whether the model also has layers that carry state."""
    model_config = inputs.model_config
    if layer.needs or not inputs.traits.trains_on_ids:
        return layer
    if inputs.traits.thd:
        return layer if layer.basis == "assumed" else replace(layer, needs=("framework",))
    if (architecture := known_architecture(model_config.model_type)) is None:
        return replace(
            layer,
            needs=("the model itself, since its architecture is unknown" if model_config.model_type else "model_type",),
        )
    kernel = kernel_family(model_config.attn_implementation)
    if kernel and kernel not in architecture.kernels:
        return replace(layer, needs=(f"the model itself, since its architecture was not measured under {kernel}",))
    return layer


def _with_mask(inputs: DumpInputs, columns: DumpColumns, mask: KeyMask | FullMask | None) -> DumpColumns:
    if isinstance(mask, FullMask):
        return replace(columns, full_mask=mask, kernel=None)
    own = replace(columns, key_mask=mask, full_mask=None)
    return replace(own, kernel=kernel_segments(inputs, own))


def _rows(columns: DumpColumns) -> Boundaries:
    return Boundaries.from_offsets(columns.row_edges)


def _attention(inputs: DumpInputs, columns: DumpColumns, layout: Layout) -> Layer:
    full, kernel, model_config = columns.full_mask, columns.kernel, inputs.model_config
    if kernel:
        return _inferred(inputs, columns, layout, kernel)
    if full is None:
        return Layer(partial(declared_mask, layout), "given")
    needs: tuple[str, ...] = ()
    if inputs.traits.trains_on_ids and not inputs.traits.thd:
        if not architecture_of(model_config).obeys_4d_mask:
            return _inferred(inputs, columns, layout, KernelSegments(_rows(columns), LeakCause.IGNORES_4D_MASK))
        is_bool = any(
            field.dtype == "bool"
            for role, field in inputs.roles.items()
            if role.startswith("attention_mask") and field.is_tensor
        )
        if is_bool and kernel_family(model_config.attn_implementation) == "eager":
            everything = replace(columns, causal=False, padding=np.zeros(columns.length, dtype=bool))
            return _inferred(inputs, everything, layout, KernelSegments(_rows(columns), LeakCause.BOOL_UNDER_EAGER))
        needs = ("attn_implementation",) * (is_bool and not model_config.attn_implementation)
    return Layer(lambda: _whole(full.blocks(), columns, layout), "given", needs=needs)


def _state(inputs: DumpInputs, columns: DumpColumns, layout: Layout, kind: LayerKind) -> Layer:
    """All that a state can carry: the row so far."""
    # A trainer that has offsets of its own hands them to its own kernels.
    fused = "cu_seqlens" in inputs and ("seq_idx" in inputs or not inputs["cu_seqlens"].key.endswith("cu_seq_lens_q"))
    cause = LeakCause.FUSED if fused else _STATE_CAUSES.get(kind)
    layer = _inferred(inputs, columns, layout, KernelSegments(_rows(columns), cause))
    if kind == "convolution" and (width := inputs.model_config.conv_width):
        layer = replace(layer, make_mask=_then(layer.make_mask, partial(in_window, window=width)))
    assumption = f"{_model(inputs)} carries state along each row"
    return replace(layer, kind=kind, assumption=assumption, leak_severity="note" if fused else "error")


def _model(inputs: DumpInputs) -> str:
    name = inputs.model_config.model_type
    return (
        name
        if known_architecture(name)
        else "a standard encoder"
        if inputs.model_config.is_causal is False
        else "a standard decoder"
    )


def _inferred(inputs: DumpInputs, columns: DumpColumns, layout: Layout, kernel: KernelSegments) -> Layer:
    runs = f"the model attends as {_model(inputs)} does under {inputs.model_config.attn_implementation or 'its kernel'}"
    if not columns.causal:
        runs += ", in both directions"
    layer = Layer(
        lambda: _whole(_kernel_blocks(columns, kernel), columns, layout),
        "assumed",
        assumption=", and ".join(filter(None, [runs, kernel.assumption])),
        needs=kernel.needs,
    )
    if kernel.cause is None:
        return layer
    cause, fix = CAUSES[kernel.cause]
    return replace(layer, leak_cause=cause, leak_fix=fix)


def _whole(blocks: Blocks, columns: DumpColumns, layout: Layout) -> Mask:
    """With the rows that are only drawn."""
    if columns.length < layout.length:
        rest = declared_mask(layout).blocks.within(columns.length, layout.length, columns.length, layout.length)
        blocks = Blocks.join(blocks, rest)
    return Mask(layout.length, blocks)


def _kernel_blocks(columns: DumpColumns, kernel: KernelSegments) -> Blocks:
    padding, by_key = columns.padding, columns.key_mask
    hidden = padding if by_key is None else ~by_key.kept | (padding & ~columns.masked)
    if kernel.unreached is not None:
        hidden = hidden | kernel.unreached
    lens, modes = split_table(replace(columns, padding=hidden), kernel.boundaries)
    if not columns.causal:
        return _among(~hidden, kernel.boundaries)
    blocks = split_blocks(kernel.boundaries.lengths, lens, modes)
    as_declared = (hidden == padding).all() and np.array_equal(kernel.boundaries.starts, columns.boundaries.starts)
    return blocks if as_declared else replace(blocks, reason=np.full(len(blocks), Reason.GIVEN))


def _among(kept: Bools, boundaries: Boundaries) -> Blocks:
    """Every pair of kept tokens in one segment."""
    segment = boundaries.sample_of_token
    start, stop = true_runs(kept, segment)
    low, high = (np.searchsorted(segment[start], segment[start], side) for side in ("left", "right"))
    query, place = expand_runs(high - low)
    return Blocks.of(start[query], stop[query], start[low[query] + place], stop[low[query] + place], Reason.FULL)


def _with_whole_images(is_image: Bools, boundaries: Boundaries, mask: Mask) -> Mask:
    first = run_starts(is_image, boundaries.sample_of_token)
    stop, own = np.append(first[1:], mask.length), is_image[first]
    outside = Blocks.join(
        Blocks.of(first, stop, 0, np.where(own, first, mask.length), Reason.GIVEN),
        Blocks.of(first[own], stop[own], stop[own], mask.length, Reason.GIVEN),
    )
    images = Blocks.of(first[own], stop[own], first[own], stop[own], Reason.FULL)
    return Mask(mask.length, Blocks.join(intersection(mask.blocks, outside), images))
