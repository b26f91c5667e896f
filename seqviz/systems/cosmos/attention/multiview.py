"""The two masks that narrow a generation split: `multiview`, and the one for several controls."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Layout, Loss, Modality, Mode
from seqviz.core.masks import Blocks, Reason
from seqviz.core.run_lengths import Bools, Ints, expand_runs, find_run, ints, run_starts
from seqviz.systems.cosmos.schema import Scope

LIDAR_VIEW = -1
CONTROL, CLEAN, NOISY = range(3)
_LIMIT_REMEDY = "Use fewer cameras, frames or samples."


@dataclass(frozen=True, eq=False)
class ViewFrames:
    """Runs of vision and LiDAR tokens in pack order. Every field is an array with one entry per run."""

    start: Ints
    stop: Ints
    sample: Ints
    item: Ints  # counts through the pack
    view: Ints  # the camera, or LIDAR_VIEW
    frame: Ints  # within the view
    state: Ints  # CONTROL, CLEAN or NOISY

    @classmethod
    def of(cls, layout: Layout, views: Ints) -> Self:
        """Make one run for each frame. `views` counts each vision item's cameras, or is empty if all have one."""
        table = layout.segments
        segments = np.flatnonzero((table.modality == Modality.VISION) | (table.modality == Modality.LIDAR))

        # These arrays have one entry per item.
        item_starts = run_starts(table.sample[segments], table.modality[segments], table.item[segments])
        first_segment = segments[item_starts]
        area = table.height[first_segment] * table.width[first_segment]
        frames = np.add.reduceat(table.length[segments], item_starts) // area if len(segments) else area
        limits.require_within(int(frames.sum()), limits.SEGMENTS, "latent frames", _LIMIT_REMEDY)
        is_lidar = table.modality[first_segment] == Modality.LIDAR
        cameras = np.ones_like(first_segment)
        cameras[~is_lidar] = views if len(views) else 1
        # A sample's last item of each modality is its target, and the items before that are controls.
        is_control = np.ones(len(first_segment), dtype=bool)
        is_control[run_starts(table.sample[first_segment], table.modality[first_segment]) - 1] = False

        # These have one entry per frame.
        item, frame_in_item = expand_runs(frames)
        start = table.start[first_segment][item] + frame_in_item * area[item]
        view, frame = np.divmod(frame_in_item, (frames // cameras)[item])
        is_noisy = table.loss[find_run(table.start, start)] == Loss.MSE
        state = np.where(is_control[item], CONTROL, np.where(is_noisy, NOISY, CLEAN))
        view = np.where(is_lidar[item], LIDAR_VIEW, view)
        return cls(start, start + area[item], table.sample[first_segment][item], item, view, frame, state)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(*[column[which] for column in vars(self).values()])

    def joined(self, *columns: Ints) -> Self:
        """Merge adjacent runs of one sample that agree in these columns."""
        # The number of tokens outside any run so far stays the same exactly while runs touch.
        tokens_skipped = self.stop - np.cumsum(self.stop - self.start)
        first = run_starts(self.sample, tokens_skipped, *columns)
        last = np.append(first[1:], len(self.stop))[: len(first)] - 1
        runs = self[first]
        runs.stop[:] = self.stop[last]
        return runs


def multiview_blocks(frames: ViewFrames, scope: Scope) -> Blocks:
    """Return what generation tokens see of each other under multiview attention.

    Every frame sees the controls of its view. A target frame also sees the target frames within `scope`, except that
    a clean frame never sees a noisy one.
    """
    by_view, controls = frames.joined(frames.view), frames[frames.state == CONTROL]
    parts = [_block_columns(*_pairs(by_view, controls.joined(controls.view), "view"), Reason.CONTROL_OF_VIEW)]
    target = frames[frames.state != CONTROL]
    if scope == "all_views":
        runs = target.joined(target.state)
        parts.append(_blocks_without_noisier_keys(*_pairs(runs, runs, "sample"), Reason.ALL_VIEWS))
    else:
        runs = target.joined(target.view, target.state)
        parts.append(_blocks_without_noisier_keys(*_pairs(runs, runs, "view"), Reason.SAME_VIEW))
    if scope == "same_view_or_frame":
        queries, keys = _pairs(target, target, "frame")
        parts.append(_blocks_without_noisier_keys(queries, keys, Reason.SAME_FRAME, queries.view != keys.view))
    return Blocks.of(*np.concatenate(parts, axis=1))


def control_blocks(frames: ViewFrames, weights: tuple[float, ...]) -> Blocks:
    """Return what the vision items of one sample see of each other when there are several controls.

    A control sees itself and the target. The target, which comes last, sees itself and the controls with a weight.
    """
    items = frames.joined(frames.item)
    start, stop = items.start, items.stop
    seen_by_target = np.append(np.array(weights) > 0, True)
    return Blocks.join(
        Blocks.of(start[:-1], stop[:-1], start[:-1], stop[:-1], Reason.WEIGHTED_CONTROL),
        Blocks.of(start[:-1], stop[:-1], start[-1], stop[-1], Reason.WEIGHTED_CONTROL),
        Blocks.of(start[-1], stop[-1], start[seen_by_target], stop[seen_by_target], Reason.WEIGHTED_CONTROL),
    )


def _pairs(queries: ViewFrames, keys: ViewFrames, column: str) -> tuple[ViewFrames, ViewFrames]:
    """Pair every query run with every key run of its sample that has the same value in `column`."""
    # One integer stands for (sample, value). Adding 1 keeps LIDAR_VIEW from being negative.
    query_groups, key_groups = ((runs.sample << 32) + getattr(runs, column) + 1 for runs in (queries, keys))
    order = np.argsort(key_groups, kind="stable")
    first = np.searchsorted(key_groups[order], query_groups, "left")
    stop = np.searchsorted(key_groups[order], query_groups, "right")
    limits.require_within(int((stop - first).sum()), limits.SEGMENTS, "blocks in the multiview mask", _LIMIT_REMEDY)
    query, key_in_group = expand_runs(ints(stop - first))
    return queries[query], keys[order[first[query] + key_in_group]]


def _blocks_without_noisier_keys(
    queries: ViewFrames, keys: ViewFrames, reason: Reason, among: Bools | bool = True
) -> Ints:
    return _block_columns(queries, keys, reason)[:, (keys.state <= queries.state) & among]


def _block_columns(queries: ViewFrames, keys: ViewFrames, reason: Reason) -> Ints:
    """Return the arguments of `Blocks.of` as one array of shape [5, pairs]."""
    return ints([queries.start, queries.stop, keys.start, keys.stop, np.full(len(keys.start), reason)])


def require_multiview(layout: Layout, frames: ViewFrames, scope: Scope) -> None:
    """Raise if Cosmos's multiview attention would refuse this pack."""
    for modality in (Modality.ACTION, Modality.SOUND, Modality.OTHER):
        if modality in layout.modality_counts:
            raise SeqvizError(
                f"multiview attention has no rule for {modality.label} tokens. Remove them, or use two_way."
            )
    if not len(frames.start):
        raise SeqvizError("multiview attention needs vision or LiDAR, and there is none. Use two_way.")
    is_lidar = frames.view == LIDAR_VIEW
    if scope == "same_view_or_frame" and is_lidar.any() and not is_lidar.all():
        raise SeqvizError(
            "same_view_or_frame cannot match a LiDAR sweep with a camera's frame. Use all_views or same_view."
        )
    # An item's last frame tells its numbers of cameras and frames. These may change only where a new sample, or a
    # sample's LiDAR, begins.
    last_frames = frames[np.append(run_starts(frames.item)[1:], len(frames.item)) - 1]
    allowed_changes = run_starts(last_frames.sample, last_frames.view == LIDAR_VIEW)
    changes = run_starts(last_frames.sample, last_frames.view, last_frames.frame)
    mismatched = sorted(set(changes.tolist()) - set(allowed_changes.tolist()))
    if mismatched:
        sample = last_frames.sample[mismatched[0]]
        if last_frames.view[mismatched[0]] == LIDAR_VIEW:
            difference = "LiDAR items differ in frames"
        else:
            difference = "vision items differ in cameras or frames"
        raise SeqvizError(
            f"multiview attention matches frames by number, but sample {sample}'s {difference}. "
            "Make them equal; height and width may differ."
        )


def require_controls(layout: Layout) -> None:
    """Raise unless the pack is one sample whose generation split is all vision, as several controls need."""
    if layout.sample_count > 1:
        raise SeqvizError(
            "control_weights: with two or more, the vision tokens would read every sample's text. Pack one sample."
        )
    table = layout.segments
    others = table.modality[(layout.splits.mode[table.split] == Mode.FULL) & (table.modality != Modality.VISION)]
    if len(others):
        what = "the closing token" if others[0] == Modality.TEXT else f"the {Modality(others[0]).label} tokens"
        raise SeqvizError(f"control_weights: with two or more, the generation split holds only vision. Remove {what}.")
