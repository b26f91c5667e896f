"""Which mask each layer of the model applies to a pack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.layout import Layout, Modality, Mode
from seqviz.core.masks import Blocks, Mask, Reason
from seqviz.core.masks.splits import split_blocks
from seqviz.core.run_lengths import Ints, ints, offsets, run_starts
from seqviz.systems.cosmos.attention.factored import Streams, frame_causal_blocks, window_blocks
from seqviz.systems.cosmos.attention.multiview import (
    ViewFrames,
    control_blocks,
    multiview_blocks,
    require_controls,
    require_multiview,
)
from seqviz.systems.cosmos.attention.natten import Schedule, read_schedule
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape, Windows, spatial_windows, temporal_causal_windows
from seqviz.systems.cosmos.schema import AUGUST_2026, Implementation, Release, Scope

IMPLEMENTATIONS: tuple[Implementation, ...] = get_args(Implementation)
_REMEDY_WITHOUT_FLEX = "With no implementation named, the declared mask is drawn."


@dataclass(frozen=True, eq=False)
class VisionItems:
    """What the network is told about a pack's vision items."""

    shapes: Sequence[GridShape] = ()
    temporal_causal: bool = False  # whether frames are packed as supertokens
    action_slots: int = 0  # in each supertoken
    null_actions: bool = False  # whether the slots of a clip's first supertoken are null
    views: Sequence[int] = ()  # each item's number of cameras; empty if all have one
    weights: Sequence[tuple[float, ...]] = ()  # of the controls, for each sample with vision

    @property
    def has_several_controls(self) -> bool:
        return any(len(weights) > 1 for weights in self.weights)

    @cached_property
    def frames(self) -> Ints:
        return ints(self.shapes).reshape(-1, 3)[:, 0]

    @cached_property
    def frame_sizes(self) -> Ints:
        """The tokens in one frame of each item, with its action slots."""
        return ints(self.shapes).reshape(-1, 3)[:, 1:].prod(axis=1) + self.action_slots


@dataclass(frozen=True, eq=False)
class AttentionRuntime:
    """How Cosmos would run attention over one pack. `plan_runtime` makes it, and `mask` gives a layer's mask."""

    layout: Layout
    media: VisionItems
    implementation: Implementation
    schedule: Schedule
    windows: tuple[Windows | None, ...]  # per layer; None unless the layer has a neighbourhood
    streams: Streams | None  # None where Cosmos would not factor this pack
    refusal: str = ""  # why Cosmos would not run it, when we draw it all the same
    cp_world_size: int = 1
    pad_for_cuda_graphs: bool = False
    release: Release = "original"
    attention_scope: Scope = "all_views"
    query_block_size: int = 128

    @cached_property
    def view_frames(self) -> ViewFrames:
        return ViewFrames.of(self.layout, ints(self.media.views))

    def mask(self, layer: int) -> Mask:
        return Mask(self.layout.length, self._blocks(self.windows[layer]))

    def _blocks(self, windows: Windows | None) -> Blocks:
        media, layout = self.media, self.layout
        if media.has_several_controls:
            declared = split_blocks(layout.document_lens, layout.splits.length, layout.splits.mode)
            controls = control_blocks(self.view_frames, media.weights[0])
            return Blocks.join(declared[declared.reason != Reason.FULL], controls)
        if self.streams is None:
            declared = split_blocks(layout.document_lens, layout.splits.length, layout.splits.mode)
            return _narrowed_to_supertokens(declared, layout, media) if media.temporal_causal else declared
        if self.implementation == "two_way":
            return self.streams.two_way()
        if self.implementation == "multiview":
            return self.streams.with_text(multiview_blocks(self.view_frames, self.attention_scope))
        if windows is None:
            return self.streams.three_way(None)
        if media.temporal_causal:
            start = offsets(media.frames * media.frame_sizes)[:-1]
            return self.streams.three_way(frame_causal_blocks(start, media.frames, media.frame_sizes))
        return self.streams.three_way(window_blocks(media.shapes, windows))

    @cached_property
    def zeroed(self) -> tuple[Ints, Ints]:
        """The starts and stops of the null action slots, whose values are zeroed. They still take softmax weight."""
        splits = self.layout.splits
        has_null_slots = (splits.mode == Mode.FULL) & (splits.length > 0) & self.media.null_actions
        start = splits.start[has_null_slots]
        return start, start + np.minimum(splits.length[has_null_slots], self.media.action_slots)


def plan_runtime(
    layout: Layout,
    media: VisionItems,
    *,
    num_layers: int,
    implementation: Implementation | None = None,
    natten_parameter_list: Any = None,
    cp_world_size: int = 1,
    pad_for_cuda_graphs: bool = False,
    release: Release = "original",
    attention_scope: Scope = "all_views",
    query_block_size: int = 128,
) -> AttentionRuntime:
    """Choose the attention implementation, and resolve each layer's windows.

    If `implementation` is given, a batch that Cosmos would refuse raises. If it is None, such a batch gets the
    declared mask, and `Runtime.refusal` says why.
    """
    schedule = read_schedule(natten_parameter_list, num_layers)
    needs_three_way = media.temporal_causal or natten_parameter_list is not None
    chosen = implementation or ("three_way" if needs_three_way else "two_way")
    if needs_three_way and chosen != "three_way":
        cause = "video_temporal_causal" if media.temporal_causal else "natten_parameter_list"
        raise SeqvizError(
            f"implementation: {cause} needs three_way, not {chosen}. Use three_way, or leave this key out."
        )
    if chosen == "flex" and release == AUGUST_2026:
        raise SeqvizError(
            f"implementation: release {AUGUST_2026} has no flex attention. Use two_way, or leave this key out."
        )
    if media.has_several_controls:
        require_controls(layout)
    if chosen == "flex" and cp_world_size > 1:
        raise SeqvizError("cp_world_size: flex attention cannot be sharded. Use 1, or two_way or three_way.")

    dense: tuple[Windows | None, ...] = (None,) * num_layers
    windows, streams, refusal = dense, None, ""
    if any(schedule.layers) and media.shapes and not media.temporal_causal and not media.has_several_controls:
        windows = spatial_windows(media.shapes, schedule)
    keeps_declared_mask = chosen == "flex" or (media.temporal_causal and _has_unsupported_tokens(layout))
    if not keeps_declared_mask:
        try:
            streams = _factor(layout, chosen)
            if media.temporal_causal:
                windows = (temporal_causal_windows(media.shapes, media.action_slots),) * num_layers
                _require_grids_fit(media, streams)
            elif chosen == "three_way" and not media.shapes:
                spatial_windows((), schedule)  # raises, because three_way needs a vision item
        except SeqvizError as error:
            refusal = str(error)
            if release == AUGUST_2026 or chosen == "multiview":  # flex is no remedy for these
                refusal = refusal.replace(", or use flex.", ".").replace("Use flex.", _REMEDY_WITHOUT_FLEX)
            if implementation:
                raise SeqvizError(f"implementation: {refusal}") from None
            windows, streams = dense, None
            chosen = "three_way" if media.temporal_causal else "flex"
    settings = cp_world_size, pad_for_cuda_graphs, release, attention_scope, query_block_size
    runtime = AttentionRuntime(layout, media, chosen, schedule, windows, streams, refusal, *settings)
    if chosen == "multiview":
        with error_location("implementation"):
            require_multiview(layout, runtime.view_frames, attention_scope)
    return runtime


def _factor(layout: Layout, implementation: str) -> Streams:
    """Factor the pack into its two streams, or raise where Cosmos would."""
    streams = Streams.of(layout.document_lens, layout.splits.length, layout.splits.mode)
    if len(closing_tokens(layout)):
        raise SeqvizError(
            f"{implementation} attention refuses a text token in a full split, such as the closing token. Use flex."
        )
    streams.require_pairs(implementation)
    return streams


def _require_grids_fit(media: VisionItems, streams: Streams) -> None:
    needed = int(media.frames @ media.frame_sizes)
    if needed > streams.full.size:
        raise SeqvizError(
            f"The supertoken grids need {needed:,} rows, but the full stream has {streams.full.size:,}. "
            "Give every sample actions, or none."
        )


def closing_tokens(layout: Layout) -> Ints:
    """Return where text starts inside a full split, as the end-of-generation token does."""
    table = layout.segments
    return table.start[(table.modality == Modality.TEXT) & (layout.splits.mode[table.split] == Mode.FULL)]


def _has_unsupported_tokens(layout: Layout) -> bool:
    """Whether there are tokens for which temporal-causal attention has no rule."""
    return Modality.SOUND in layout.modality_counts or bool(len(closing_tokens(layout)))


def _narrowed_to_supertokens(declared: Blocks, layout: Layout, media: VisionItems) -> Blocks:
    """Make the declared mask's supertokens frame-causal. Tokens that follow them still see their whole sample."""
    table = layout.segments
    splits = table.split[table.modality == Modality.VISION]
    splits = splits[run_starts(splits)]
    start = layout.splits.start[splits]
    stop = start + layout.splits.length[splits]
    supertokens_stop = start + media.frames * media.frame_sizes
    replaced = (declared.reason == Reason.FULL) & np.isin(declared.q0, start)
    return Blocks.join(
        declared[~replaced],
        frame_causal_blocks(start, media.frames, media.frame_sizes),
        Blocks.of(supertokens_stop, stop, start, stop, Reason.WHOLE_SAMPLE),
    )
