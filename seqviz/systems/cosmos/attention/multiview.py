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
_SMALLER = "Use fewer cameras, frames or samples."


@dataclass(frozen=True, eq=False)
class ViewFrames:
    """Runs of vision and LiDAR tokens in pack order, as columns. `of` gives one run for each frame."""

    start: Ints
    stop: Ints
    sample: Ints
    item: Ints  # counts through the pack
    view: Ints  # the camera, or LIDAR_VIEW
    frame: Ints  # within the view
    state: Ints  # CONTROL, CLEAN or NOISY

    @classmethod
    def of(cls, layout: Layout, views: Ints) -> Self:
        """`views` has a count for each vision item, or is empty for one camera each."""
        table = layout.segments
        own = np.flatnonzero((table.modality == Modality.VISION) | (table.modality == Modality.LIDAR))
        first = run_starts(table.sample[own], table.modality[own], table.item[own])
        head = own[first]
        area = table.height[head] * table.width[head]
        frames = np.add.reduceat(table.length[own], first) // area if len(own) else area
        limits.require_within(int(frames.sum()), limits.SEGMENTS, "latent frames", _SMALLER)
        is_lidar, cameras = table.modality[head] == Modality.LIDAR, np.ones_like(head)
        cameras[~is_lidar] = views if len(views) else 1
        is_control = np.ones(len(head), dtype=bool)
        is_control[run_starts(table.sample[head], table.modality[head]) - 1] = False
        item, place = expand_runs(frames)
        start = table.start[head][item] + place * area[item]
        view, frame = np.divmod(place, (frames // cameras)[item])
        noisy = table.loss[find_run(table.start, start)] == Loss.MSE
        state = np.where(is_control[item], CONTROL, np.where(noisy, NOISY, CLEAN))
        view = np.where(is_lidar[item], LIDAR_VIEW, view)
        return cls(start, start + area[item], table.sample[head][item], item, view, frame, state)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(*[column[which] for column in vars(self).values()])

    def joined(self, *columns: Ints) -> Self:
        """Touching runs of one sample that agree in these columns, as one."""
        before = np.cumsum(self.stop - self.start)
        first = run_starts(self.sample, self.stop - before, *columns)
        runs = self[first]
        runs.stop[:] = self.stop[np.append(first[1:], len(self.stop))[: len(first)] - 1]
        return runs


def multiview_blocks(frames: ViewFrames, scope: Scope) -> Blocks:
    """What generation tokens see of each other."""
    by_view, controls = frames.joined(frames.view), frames[frames.state == CONTROL]
    parts = [_columns(*_pairs(by_view, controls.joined(controls.view), "view"), Reason.CONTROL_OF_VIEW)]
    target = frames[frames.state != CONTROL]
    if scope == "all_views":
        runs = target.joined(target.state)
        parts.append(_no_noisier(*_pairs(runs, runs, "sample"), Reason.ALL_VIEWS))
    else:
        runs = target.joined(target.view, target.state)
        parts.append(_no_noisier(*_pairs(runs, runs, "view"), Reason.SAME_VIEW))
    if scope == "same_view_or_frame":
        queries, keys = _pairs(target, target, "frame")
        parts.append(_no_noisier(queries, keys, Reason.SAME_FRAME, queries.view != keys.view))
    return Blocks.of(*np.concatenate(parts, axis=1))


def control_blocks(frames: ViewFrames, weights: tuple[float, ...]) -> Blocks:
    """For one sample: each control with the target, which reads only the controls that have weight."""
    items = frames.joined(frames.item)
    start, stop, read = items.start, items.stop, np.append(np.array(weights) > 0, True)
    return Blocks.join(
        Blocks.of(start[:-1], stop[:-1], start[:-1], stop[:-1], Reason.WEIGHTED_CONTROL),
        Blocks.of(start[:-1], stop[:-1], start[-1], stop[-1], Reason.WEIGHTED_CONTROL),
        Blocks.of(start[-1], stop[-1], start[read], stop[read], Reason.WEIGHTED_CONTROL),
    )


def _pairs(queries: ViewFrames, keys: ViewFrames, column: str) -> tuple[ViewFrames, ViewFrames]:
    """Every query run with every key run of its sample that has the same value in this column."""
    q_name, k_name = ((each.sample << 32) + getattr(each, column) + 1 for each in (queries, keys))
    order = np.argsort(k_name, kind="stable")
    first, last = (np.searchsorted(k_name[order], q_name, side) for side in ("left", "right"))
    limits.require_within(int((last - first).sum()), limits.SEGMENTS, "blocks in the multiview mask", _SMALLER)
    query, place = expand_runs(ints(last - first))
    return queries[query], keys[order[first[query] + place]]


def _no_noisier(queries: ViewFrames, keys: ViewFrames, reason: Reason, among: Bools | bool = True) -> Ints:
    return _columns(queries, keys, reason)[:, (keys.state <= queries.state) & among]


def _columns(queries: ViewFrames, keys: ViewFrames, reason: Reason) -> Ints:
    """The arguments of `Blocks.of`."""
    return ints([queries.start, queries.stop, keys.start, keys.stop, np.full(len(keys.start), reason)])


def require_multiview(layout: Layout, frames: ViewFrames, scope: Scope) -> None:
    for modality in (Modality.ACTION, Modality.SOUND):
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
    ends = frames[np.append(run_starts(frames.item)[1:], len(frames.item)) - 1]
    streams = run_starts(ends.sample, ends.view == LIDAR_VIEW)
    if odd := sorted({*run_starts(ends.sample, ends.view, ends.frame).tolist()} - {*streams.tolist()}):
        unlike = (
            "LiDAR items differ in frames"
            if ends.view[odd[0]] == LIDAR_VIEW
            else "vision items differ in cameras or frames"
        )
        raise SeqvizError(
            f"multiview attention matches frames by number, but sample {ends.sample[odd[0]]}'s {unlike}. "
            "Make them equal; height and width may differ."
        )


def require_controls(layout: Layout) -> None:
    if layout.sample_count > 1:
        raise SeqvizError(
            "control_weights: with two or more, the vision tokens would read every sample's text. Pack one sample."
        )
    table = layout.segments
    others = table.modality[(layout.splits.mode[table.split] == Mode.FULL) & (table.modality != Modality.VISION)]
    if len(others):
        what = "the closing token" if others[0] == Modality.TEXT else f"the {Modality(others[0]).label} tokens"
        raise SeqvizError(f"control_weights: with two or more, the generation split holds only vision. Remove {what}.")
