"""One sample's splits and segments, in token order."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Kind, Loss, Modality, Mode, Placement, Segment, Split
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.samples import Frames, Sample, SlotCase, token_shape

BOS = Kind(Modality.TEXT, "BOS", role="bos")
CAPTION = Kind(Modality.TEXT, "caption", "token")
EOS = Kind(Modality.TEXT, "EOS", role="eos")
OPENING = Kind(Modality.TEXT, "start of generation", role="opening")
CLOSING = Kind(Modality.TEXT, "end of generation", role="closing")
ACTION = Kind(Modality.ACTION, "action", "step")
NULL_SLOT = Kind(Modality.ACTION, "null action", "slot", role="null")
SOUND = Kind(Modality.SOUND, "sound", "frame")

_CLEAN = math.nan
_LOSSES = (Loss.MSE, Loss.NONE)  # by whether a run is clean


def item_kind(modality: Modality, is_video: bool, title: str = "", camera: int | None = None) -> Kind:
    """`title` names a context item. The first camera has no role, so that it matches a clip of one camera."""
    if modality is Modality.LIDAR:
        return Kind(modality, f"{title} LiDAR".lstrip(), "frame", grid=True)
    noun = ("video" if is_video else "image") if camera is None else f"camera {camera}"
    kind = Kind(modality, f"{title} {noun}".lstrip(), "frame" * is_video, True, noun if camera else "")
    return kind if camera is None else kind._replace(camera=camera, context_name=title)


_IMAGE = item_kind(Modality.VISION, is_video=False)
_VIDEO = item_kind(Modality.VISION, is_video=True)


def text_split(before: Sequence[int], caption: Ids, after: Sequence[int], placement: Placement) -> Split:
    """`before` is BOS, if there is one; `after` is EOS, and the start of generation if there are media."""
    segments = [Segment(BOS, 1, placement, loss=Loss.CROSS_ENTROPY, ids=(token,)) for token in before]
    offset = len(before)
    segments.append(
        Segment(CAPTION, len(caption), placement._replace(offset=offset), loss=Loss.CROSS_ENTROPY, ids=caption)
    )
    offset += len(caption)
    for kind, token in zip((EOS, OPENING), after, strict=False):
        segments.append(Segment(kind, 1, placement._replace(offset=offset), ids=(token,)))
        offset += 1
    return Split(Mode.CAUSAL, segments, "text")


def media_segments(
    sample: Sample,
    shapes: Sequence[Shape],
    patch: int,
    case: SlotCase | None,
    start: float,
    clocks: Clocks,
    closing: tuple[int] | None,
) -> list[Segment]:
    """Vision, LiDAR, actions and sound from the clock `start`, then the `closing` token if there is one."""
    vision, clock = sample.vision, start
    segments: list[Segment]
    if not vision:
        segments = []
    elif len(shapes) == 1 and not (case or sample.views or sample.times):
        # Nearly every sample of a loader is one clip from one camera, which needs none of `_vision`'s bookkeeping.
        shape, placement = shapes[0], clocks.vision(start, vision.fps, 0)
        frames = shape[0]
        kind = _VIDEO if frames > 1 else _IMAGE
        segments = []
        for first, stop, timestep in _noise_runs(frames, vision.clean, sample.timesteps[:frames], False):
            segments.append(_frames(kind, shape, placement, 0, first, stop, timestep))
        if closing:
            clock = clocks.after(placement, shape)
    else:
        segments, clock = _vision(sample, vision, shapes, case, start, clocks)
    if lidar := sample.lidar:
        placement, target = clocks.lidar(start, lidar), len(sample.lidar_latents) - 1
        for number, latent in enumerate(sample.lidar_latents):
            shape = token_shape(latent, patch)
            kind = item_kind(Modality.LIDAR, True, "" if number == target else f"control {number}")
            runs = _timed_runs(kind, lidar, sample.timesteps) if number == target else [(0, shape[0], _CLEAN)]
            segments += [_frames(kind, shape, placement, number, *run) for run in runs]
            clock = max(clock, clocks.after(placement, shape))
    if (action := sample.action) and case:
        slots = _slots(action, case, len(segments), start, clocks)
        segments = [segment for supertoken in zip(slots, segments, strict=True) for segment in supertoken]
    elif action:
        segments += _stream(ACTION, action, clocks.action(start, action, action.offset), sample.timesteps)
    if sample.sound:
        segments += _stream(SOUND, sample.sound, clocks.sound(start, sample.sound), sample.timesteps)
    if closing:
        segments.append(Segment(CLOSING, 1, clocks.text(clock), ids=closing))
    return segments


def _vision(
    sample: Sample, vision: Frames, shapes: Sequence[Shape], case: SlotCase | None, start: float, clocks: Clocks
) -> tuple[list[Segment], float]:
    segments: list[Segment] = []
    offset = clocks.continuation_offset if case is SlotCase.CONTINUATION else int(case is SlotCase.STEP)
    clock = latest = start
    placed: list[float] = []
    for number, shape in enumerate(shapes):
        leader = _leader(sample, number) if number else 0
        placed.append(clock if leader == number else placed[leader])
        placements, clock = _placed_item(
            clocks, placed[-1], vision.fps, offset, shape, sample.times[number] if sample.times else ()
        )
        latest = max(latest, clock)
        segments += _cameras(sample, vision, number, shape, placements, bool(case or sample.times))
    return segments, latest if sample.groups else clock


def _placed_item(
    clocks: Clocks, clock: float, fps: float | None, offset: int, shape: Shape, times: tuple[float, ...]
) -> tuple[Sequence[Placement], float]:
    """A vision item's one placement, or one for each explicit time; and the clock after it."""
    if times:
        placements = clocks.explicit_frames(clock, fps, times)
        return placements, clocks.after(max(placements), (1, *shape[1:]))
    placement = clocks.vision(clock, fps, offset)
    return (placement,), clocks.after(placement, shape)


def _leader(sample: Sample, number: int) -> int:
    """The first vision item that shares this one's place."""
    if sample.share_temporal_positions:
        leader, cause = 0, "share_temporal_positions needs vision items"
    elif sample.groups and sample.groups[number] is not None:
        leader, cause = sample.groups.index(sample.groups[number]), "temporal_position_groups need a group's items"
    else:
        return number
    if sample.latents[leader] != sample.latents[number]:
        raise SeqvizError(f"{cause} of one latent shape. Make them equal, or turn it off.")
    if sample.times and sample.times[leader] != sample.times[number]:
        raise SeqvizError(f"{cause} with the same temporal_positions. Make them equal, or turn it off.")
    return leader


def _cameras(
    sample: Sample, vision: Frames, number: int, shape: Shape, placements: Sequence[Placement], each_frame: bool
) -> Iterator[Segment]:
    """One vision item, whose frames count within their camera. It has one placement, or one for each frame."""
    views, is_target = sample.views[number] if sample.views else 1, number == len(sample.latents) - 1
    frames, title = shape[0] // views, "" if is_target else _title(sample, number)
    for view in range(views):
        kind, before = item_kind(Modality.VISION, frames > 1, title, view if views > 1 else None), view * frames
        timesteps = sample.timesteps[before : before + frames] if len(sample.timesteps) > 1 else sample.timesteps
        placement = placements[0]._replace(offset=before) if view else placements[0]
        for run in _noise_runs(frames, vision.clean if is_target else range(frames), timesteps, each_frame):
            yield _frames(kind, shape, placements[before + run[0]] if sample.times else placement, number, *run)


def _title(sample: Sample, number: int) -> str:
    is_control = sample.weights or sample.lidar or sample.has_cameras
    return (sample.names and sample.names[number]) or f"{'control' if is_control else 'context'} {number}"


def _frames(
    kind: Kind, shape: Shape, placement: Placement, item: int, first: int, stop: int, timestep: float
) -> Segment:
    _, height, width = shape
    area, loss = height * width, _LOSSES[timestep is _CLEAN]
    return Segment(kind, (stop - first) * area, placement, item, first * area, height, width, loss, timestep)


def _slots(action: Frames, case: SlotCase, frames: int, start: float, clocks: Clocks) -> Iterator[Segment]:
    """Each frame's action slots."""
    tcf = clocks.tcf
    grid = clocks.action(start, action, clocks.continuation_offset if case is SlotCase.CONTINUATION else 1)
    if case.has_null_slots:
        yield Segment(NULL_SLOT, tcf, grid._replace(offset=0, step=0, corner=0))
    if case is SlotCase.NO_ACTIONS_YET:
        # These slots are numbered from frame 0, while their grid starts at frame 1.
        later = grid._replace(offset=grid.offset - tcf)
        yield from (Segment(NULL_SLOT, tcf, later, first=frame * tcf) for frame in range(1, frames))
    else:
        yield from (Segment(ACTION, tcf, grid, first=first) for first in range(0, action.length, tcf))


def _stream(kind: Kind, stream: Frames, placement: Placement, timesteps: tuple[float, ...]) -> list[Segment]:
    return [_frames(kind, (1, 1, 1), placement, 0, *run) for run in _timed_runs(kind, stream, timesteps)]


def _timed_runs(kind: Kind, stream: Frames, timesteps: tuple[float, ...]) -> list[tuple[int, int, float]]:
    """For a stream other than vision, which has only the sample's one timestep."""
    runs = _noise_runs(stream.length, stream.clean, timesteps[:1], False)
    if len(set(timesteps)) > 1 and any(timestep is not _CLEAN for _, _, timestep in runs):
        raise SeqvizError(
            f"timesteps are per video frame, so the noisy {kind.label} {kind.unit}s have none. "
            f"Give one timestep, or make all {kind.label} {kind.unit}s clean."
        )
    return runs


def _noise_runs(
    frames: int, clean: Sequence[int], timesteps: tuple[float, ...], each_frame: bool
) -> list[tuple[int, int, float]]:
    """Runs of frames with one timestep, or of clean ones."""
    if each_frame or len(timesteps) > 1:
        limits.require_within(frames, limits.FRAME_SEGMENTS, "frames packed one by one", "Use a shorter clip.")
        known = clean if isinstance(clean, range) else set(clean)
        return [(t, t + 1, _CLEAN if t in known else timesteps[t % len(timesteps)]) for t in range(frames)]
    if not clean or clean == range(frames):
        return [(0, frames, _CLEAN if clean else timesteps[0])]
    known = {t for t in clean if 0 <= t < frames}
    turns = {t for t in known if t - 1 not in known} | {t + 1 for t in known if t + 1 not in known}
    return [(a, b, _CLEAN if a in known else timesteps[0]) for a, b in pairwise(sorted({0, frames} | turns))]
