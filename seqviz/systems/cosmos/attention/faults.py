"""Findings about settings and batches for which Cosmos's attention does something unexpected."""

from collections.abc import Iterator

import numpy as np

from seqviz.core.layout import Finding, Modality
from seqviz.core.layout.findings import span_tokens
from seqviz.core.layout.naming import pluralize
from seqviz.core.masks.leaks import leaks
from seqviz.core.run_lengths import find_run, offsets
from seqviz.systems.cosmos.attention.factored import Streams
from seqviz.systems.cosmos.attention.neighbourhoods import dropped_axes_warning
from seqviz.systems.cosmos.attention.runtime import AttentionRuntime, closing_tokens


def runtime_findings(runtime: AttentionRuntime, num_heads: int | None) -> Iterator[Finding]:
    """Yield every finding about the runtime. `num_heads` is None unless the user stated it."""
    yield from _ignored_settings(runtime)
    yield from _not_runnable(runtime)
    yield from _multiview_surprises(runtime)
    if num_heads and num_heads % runtime.cp_world_size:
        sizes = ", ".join(str(size) for size in range(1, num_heads + 1) if num_heads % size == 0)
        yield Finding(
            "context-parallel-heads",
            "error",
            f"Ranks regroup by head before attending, and {runtime.cp_world_size} ranks do not divide {num_heads} "
            "query heads.",
            f"Set cp_world_size to one of {sizes}.",
            topic="runtime",
        )
    if runtime.streams is None:
        return
    yield from _mispaired_splits(runtime, runtime.streams)
    sparse_layers = [layer for layer, windows in enumerate(runtime.windows) if windows]
    if sparse_layers:
        yield from _shifted_grids(runtime, runtime.streams, sparse_layers)
    if sparse_layers and not runtime.media.temporal_causal:
        yield from _isolated_items(runtime)
        yield from _dropped_axes(runtime)


def _ignored_settings(runtime: AttentionRuntime) -> Iterator[Finding]:
    if runtime.media.temporal_causal and any(runtime.schedule.layers):
        message = "natten_parameter_list has no effect under video_temporal_causal: every layer is frame-causal."
        yield Finding("natten-setting-ignored", "warning", message, "Remove one of the two.", topic="mask")
    if ignored := runtime.schedule.ignored:
        more = f" and {len(ignored) - 5} more" if len(ignored) > 5 else ""
        yield Finding(
            "natten-setting-ignored",
            "warning",
            f"These keys have no effect: {', '.join(ignored[:5])}{more}.",
            "A set takes window_size, stride, dilation (or their _float forms) and is_causal. "
            "With profiles, put each key inside 1d, 2d or 3d.",
            topic="mask",
        )


def _multiview_surprises(runtime: AttentionRuntime) -> Iterator[Finding]:
    is_multiview = runtime.implementation == "multiview"
    scope = runtime.attention_scope
    if scope != "all_views" and not is_multiview:
        message = f"attention_scope: {scope} has no effect without multiview attention, so every view sees every other."
        yield Finding("scope-ignored", "warning", message, "Set implementation: multiview.", topic="mask")
    if runtime.media.has_several_controls and (is_multiview or any(runtime.schedule.layers)):
        lost = "the multiview mask, so cameras and controls mix" if is_multiview else "the NATTEN windows"
        yield Finding(
            "controls-replace-mask",
            "warning",
            f"With two or more control_weights, Cosmos silently drops {lost}. Clean frames see noisy ones.",
            "Remove control_weights, or keep one control.",
            topic="mask",
        )
        return
    modalities = runtime.layout.modality_counts
    if is_multiview and scope == "same_view" and Modality.VISION in modalities and Modality.LIDAR in modalities:
        message = "Under same_view, LiDAR and the cameras never meet: each reads only itself and the text."
        yield Finding("lidar-isolated", "note", message, "Use all_views to let them share what they see.", topic="mask")


def _not_runnable(runtime: AttentionRuntime) -> Iterator[Finding]:
    """Report a batch that Cosmos would refuse, and say what is drawn in its place."""
    layout = runtime.layout
    if runtime.refusal:
        narrowed = ""
        if runtime.media.has_several_controls:
            narrowed = ", narrowed by control"
        elif runtime.media.temporal_causal:
            narrowed = ", narrowed to frame-causal supertokens"
        message = f"The applied mask is the declared one{narrowed}, since Cosmos would not run this batch."
        yield Finding("attention-falls-back", "note", message, runtime.refusal, topic="mask")
    if not runtime.media.temporal_causal:
        return
    sound = layout.segments.start[layout.segments.modality == Modality.SOUND]
    for rule, starts, cause, fix in (
        ("supertoken-sound", sound, "refuses sound", "Drop the sound"),
        (
            "supertoken-closing-token",
            closing_tokens(layout),
            "has no rule for the closing token",
            "Drop the closing token",
        ),
    ):
        if len(starts):
            yield Finding(
                rule,
                "warning",
                f"With supertokens, Cosmos's network {cause}. It is drawn as seeing its whole sample, unseen "
                "by supertokens.",
                f"{fix}, or turn video_temporal_causal off.",
                tokens=(int(starts[0]),),
                topic="mask",
            )


def _mispaired_splits(runtime: AttentionRuntime, streams: Streams) -> Iterator[Finding]:
    irregular = streams.irregular_samples()
    if not len(irregular):
        return
    sample = int(irregular[0])
    leaked_pairs = leaks(runtime.mask(0), runtime.layout).count()
    if leaked_pairs:
        effect = f"{pluralize(leaked_pairs, 'pair')} cross samples."
    else:
        effect = "Tokens may see later text, or miss earlier splits."
    yield Finding(
        "ordinal-pairing",
        "error",
        f"{runtime.implementation} attention pairs the n-th full split by its number, and sample {sample} is not one "
        f"causal split followed by one full split. {effect}",
        "Give each sample one causal split, then one full split; or use flex.",
        tokens=span_tokens(*runtime.layout.sample_span(sample)),
        topic="mask",
    )


def _shifted_grids(runtime: AttentionRuntime, streams: Streams, sparse_layers: list[int]) -> Iterator[Finding]:
    """Report a full split that does not end where a vision grid ends, which shifts every later grid."""
    grid_edges = offsets(runtime.media.frames * runtime.media.frame_sizes)
    full = streams.full
    misfits = np.flatnonzero(~np.isin(full.offsets[1:], grid_edges))
    if not len(misfits):
        return
    leaked_pairs = leaks(runtime.mask(sparse_layers[0]), runtime.layout).count()
    split = misfits[0]
    # Point at the split's tokens that lie past the last grid that it holds whole.
    last_grid_edge = grid_edges[find_run(grid_edges, full.offsets[split + 1])]
    start = full.start[split] + max(last_grid_edge - full.offsets[split], 0)
    effect = ""
    if leaked_pairs:
        pairs = pluralize(leaked_pairs, "pair")
        effect = f"Later grids slide across samples: {pairs} leak on layer {sparse_layers[0]}. "
    yield Finding(
        "grids-do-not-tile",
        "error",
        "Sparse layers lay the vision grids end to end and leave no room for the LiDAR, action or sound tokens "
        f"between them. {effect}The last {pluralize(full.size - int(grid_edges[-1]), 'generation token')} lie in no "
        "grid, and see only text.",
        "Grids must tile each full split exactly: keep actions and sound out of batches with sparse layers, "
        "or pack the actions as supertokens.",
        tokens=span_tokens(int(start), int(full.stop[split])),
        topic="mask",
    )


def _isolated_items(runtime: AttentionRuntime) -> Iterator[Finding]:
    table = runtime.layout.segments
    later = np.flatnonzero((table.modality == Modality.VISION) & (table.item > 0))
    if len(later):
        yield Finding(
            "items-isolated",
            "warning",
            f"On sparse layers each vision item is a grid of its own, so in sample {table.sample[later[0]]} the target "
            "cannot see its source, even with a full window.",
            "Keep some layers dense (null) to connect them.",
            tokens=span_tokens(int(table.start[later[0]]), int(table.stop[later[0]])),
            topic="mask",
        )


def _dropped_axes(runtime: AttentionRuntime) -> Iterator[Finding]:
    if warning := dropped_axes_warning(runtime.media.shapes):
        fix = "Use a larger frame, or write that profile for this shape."
        yield Finding("axis-dropped", "warning", warning, fix, topic="mask")
