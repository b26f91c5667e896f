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
from seqviz.systems.cosmos.attention.neighbourhoods import Shape, Windows, spatial_windows, temporal_causal_windows
from seqviz.systems.cosmos.schema import AUGUST_2026, Implementation, Release, Scope

IMPLEMENTATIONS: tuple[Implementation, ...] = get_args(Implementation)
_NO_FLEX = "With no implementation named, the declared mask is drawn."


@dataclass(frozen=True, eq=False)
class VisionItems:
    """What the network is told about a pack's vision items."""

    shapes: Sequence[Shape] = ()
    temporal_causal: bool = False
    action_slots: int = 0
    null_actions: bool = False
    views: Sequence[int] = ()  # for each item; empty for one camera each
    weights: Sequence[tuple[float, ...]] = ()  # of the controls, for each sample with vision

    @property
    def has_several_controls(self) -> bool:
        return any(len(each) > 1 for each in self.weights)

    @cached_property
    def frames(self) -> Ints:
        return ints(self.shapes).reshape(-1, 3)[:, 0]

    @cached_property
    def frame_sizes(self) -> Ints:
        return ints(self.shapes).reshape(-1, 3)[:, 1:].prod(axis=1) + self.action_slots


@dataclass(frozen=True, eq=False)
class Runtime:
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
            return _narrowed(declared, layout, media) if media.temporal_causal else declared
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
        """Starts and stops of the keys whose values are zeroed. They still take softmax weight."""
        splits = self.layout.splits
        chosen = (splits.mode == Mode.FULL) & (splits.length > 0) & self.media.null_actions
        start = splits.start[chosen]
        return start, start + np.minimum(splits.length[chosen], self.media.action_slots)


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
) -> Runtime:
    """A named implementation refuses what Cosmos does. An unnamed one falls back to the declared mask."""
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
    if media.temporal_causal and _has_unruled_tokens(layout):
        windows = dense
    elif chosen != "flex":
        try:
            streams = _factor(layout, chosen)
            if media.temporal_causal:
                windows = (temporal_causal_windows(media.shapes, media.action_slots),) * num_layers
                _require_grids_fit(media, streams)
            elif chosen == "three_way" and not media.shapes:
                spatial_windows((), schedule)
        except SeqvizError as error:
            refusal = str(error)
            if release == AUGUST_2026 or chosen == "multiview":
                refusal = refusal.replace(", or use flex.", ".").replace("Use flex.", _NO_FLEX)
            if implementation:
                raise SeqvizError(f"implementation: {refusal}") from None
            windows, streams = dense, None
            chosen = "three_way" if media.temporal_causal else "flex"
    settings = cp_world_size, pad_for_cuda_graphs, release, attention_scope, query_block_size
    runtime = Runtime(layout, media, chosen, schedule, windows, streams, refusal, *settings)
    if chosen == "multiview":
        with error_location("implementation"):
            require_multiview(layout, runtime.view_frames, attention_scope)
    return runtime


def _factor(layout: Layout, implementation: str) -> Streams:
    streams = Streams.of(layout.document_lens, layout.splits.length, layout.splits.mode)
    if len(closing_tokens(layout)):
        raise SeqvizError(
            f"{implementation} attention refuses a text token in a full split, such as the closing token. Use flex."
        )
    streams.require_pairs(implementation)
    return streams


def _require_grids_fit(media: VisionItems, streams: Streams) -> None:
    if (needed := int(media.frames @ media.frame_sizes)) > streams.full.size:
        raise SeqvizError(
            f"The supertoken grids need {needed:,} rows, but the full stream has {streams.full.size:,}. "
            "Give every sample actions, or none."
        )


def closing_tokens(layout: Layout) -> Ints:
    table = layout.segments
    return table.start[(table.modality == Modality.TEXT) & (layout.splits.mode[table.split] == Mode.FULL)]


def _has_unruled_tokens(layout: Layout) -> bool:
    """Whether there are tokens for which temporal-causal attention has no rule."""
    return Modality.SOUND in layout.modality_counts or bool(len(closing_tokens(layout)))


def _narrowed(declared: Blocks, layout: Layout, media: VisionItems) -> Blocks:
    """The declared mask with frame-causal supertokens. What follows them sees the whole sample."""
    table = layout.segments
    splits = table.split[table.modality == Modality.VISION]
    splits = splits[run_starts(splits)]
    start = layout.splits.start[splits]
    stop, last = start + layout.splits.length[splits], start + media.frames * media.frame_sizes
    replaced = (declared.reason == Reason.FULL) & np.isin(declared.q0, start)
    return Blocks.join(
        declared[~replaced],
        frame_causal_blocks(start, media.frames, media.frame_sizes),
        Blocks.of(last, stop, start, stop, Reason.WHOLE_SAMPLE),
    )
