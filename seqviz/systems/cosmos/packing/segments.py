"""Cut one sample into segments, in token order.

A segment is a run of tokens of one kind, with one placement and one timestep. So a clip whose first frame is clean
becomes two segments. This runs for every sample of a loader's batch, so the common case is kept short.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from seqviz.core import limits
from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Kind, Loss, Modality, Mode, Placement, Segment, Split
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.samples import Sample, SlotCase, StreamFrames, token_shape

BOS = Kind(Modality.TEXT, "BOS", role="bos")
CAPTION = Kind(Modality.TEXT, "caption", "token")
EOS = Kind(Modality.TEXT, "EOS", role="eos")
OPENING = Kind(Modality.TEXT, "start of generation", role="opening")
CLOSING = Kind(Modality.TEXT, "end of generation", role="closing")
ACTION = Kind(Modality.ACTION, "action", "step")
NULL_SLOT = Kind(Modality.ACTION, "null action", "slot", role="null")
SOUND = Kind(Modality.SOUND, "sound", "frame")

_CLEAN = math.nan  # the timestep of clean frames; test for it with `is`, since NaN equals nothing
_MSE, _NO_LOSS = Loss.MSE, Loss.NONE  # looking up an enum's member is slow in the hot loop
_NoiseRun = tuple[int, int, float]  # its first frame, the frame after its last, and its timestep


def item_kind(modality: Modality, is_video: bool, title: str = "", camera: int | None = None) -> Kind:
    """Return the kind of a vision or LiDAR item. `title` names a context item, and `camera` one of several views."""
    if modality is Modality.LIDAR:
        return Kind(modality, f"{title} LiDAR".lstrip(), "frame", grid=True)
    unit = "frame" if is_video else ""
    if camera is None:
        noun = "video" if is_video else "image"
        return Kind(modality, f"{title} {noun}".lstrip(), unit, grid=True)
    noun = f"camera {camera}"
    # The first camera has no role, so that it matches a clip of one camera when two batches are compared.
    role = noun if camera else ""
    return Kind(modality, f"{title} {noun}".lstrip(), unit, grid=True, role=role, camera=camera, context_name=title)


_IMAGE = item_kind(Modality.VISION, is_video=False)
_VIDEO = item_kind(Modality.VISION, is_video=True)


def text_split(before: Sequence[int], caption: Ids, after: Sequence[int], placement: Placement) -> Split:
    """Return a sample's text split. `before` and `after` are the special ids around the caption."""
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
    shapes: Sequence[GridShape],
    patch: int,
    case: SlotCase | None,
    start: float,
    clocks: Clocks,
    closing: tuple[int] | None,
) -> list[Segment]:
    """Return the segments of a sample's generation split: vision, LiDAR, actions, sound and the closing token.

    Args:
        sample: The sample.
        shapes: The shape of each of its vision items, in tokens.
        patch: The latent patch size.
        case: What fills its action slots, or None if it is not packed as supertokens.
        start: The clock at which its media start.
        clocks: The options that decide positions.
        closing: The id of the end-of-generation token, if it gets one.
    """
    vision, clock = sample.vision, start
    segments: list[Segment]
    if not vision:
        segments = []
    elif len(shapes) == 1 and not (case or sample.views or sample.times):
        # Nearly every sample of a loader is one clip from one camera, which needs no bookkeeping of items or views.
        shape, placement = shapes[0], clocks.vision(start, vision.fps, 0)
        frames = shape[0]
        kind = _VIDEO if frames > 1 else _IMAGE
        segments = []
        for first, stop, timestep in _noise_runs(frames, vision.clean, sample.timesteps[:frames], False):
            segments.append(_frames_segment(kind, shape, placement, 0, first, stop, timestep))
        if closing:
            clock = clocks.after(placement, shape)
    else:
        segments, clock = _vision_segments(sample, vision, shapes, case, start, clocks)
    if lidar := sample.lidar:
        placement = clocks.lidar(start, lidar)
        for number, latent in enumerate(sample.lidar_latents):
            shape = token_shape(latent, patch)
            if number == len(sample.lidar_latents) - 1:  # the target
                kind = item_kind(Modality.LIDAR, is_video=True)
                runs = _single_timestep_runs(kind, lidar, sample.timesteps)
            else:
                kind = item_kind(Modality.LIDAR, is_video=True, title=f"control {number}")
                runs = [(0, shape[0], _CLEAN)]
            segments += [_frames_segment(kind, shape, placement, number, *run) for run in runs]
            clock = max(clock, clocks.after(placement, shape))
    action = sample.action
    if action and case:
        # In supertokens there is one vision segment per frame, and each gets its slots in front of it.
        slots = _action_slots(action, case, len(segments), start, clocks)
        segments = [segment for supertoken in zip(slots, segments, strict=True) for segment in supertoken]
    elif action:
        segments += _stream_segments(ACTION, action, clocks.action(start, action, action.offset), sample.timesteps)
    if sample.sound:
        segments += _stream_segments(SOUND, sample.sound, clocks.sound(start, sample.sound), sample.timesteps)
    if closing:
        segments.append(Segment(CLOSING, 1, clocks.text(clock), ids=closing))
    return segments


def _vision_segments(
    sample: Sample,
    vision: StreamFrames,
    shapes: Sequence[GridShape],
    case: SlotCase | None,
    start: float,
    clocks: Clocks,
) -> tuple[list[Segment], float]:
    """Return the segments of all the sample's vision items, and the clock after them."""
    first_frame = 0
    if case is SlotCase.CONTINUATION:
        first_frame = clocks.continuation_offset
    elif case is SlotCase.STEP:
        first_frame = 1
    segments: list[Segment] = []
    clock = latest_clock = start
    item_starts: list[float] = []
    for number, shape in enumerate(shapes):
        leader = _first_item_sharing_times(sample, number) if number else 0
        item_starts.append(clock if leader == number else item_starts[leader])
        times = sample.times[number] if sample.times else ()
        placements, clock = _placed_item(clocks, item_starts[-1], vision.fps, first_frame, shape, times)
        latest_clock = max(latest_clock, clock)
        segments += _item_segments(sample, vision, number, shape, placements, each_frame=bool(case or sample.times))
    return segments, latest_clock if sample.groups else clock


def _placed_item(
    clocks: Clocks, clock: float, fps: float | None, offset: int, shape: GridShape, times: tuple[float, ...]
) -> tuple[Sequence[Placement], float]:
    """Return a vision item's placements (one, or one per explicit time), and the clock after it."""
    if times:
        placements = clocks.explicit_frames(clock, fps, times)
        return placements, clocks.after(max(placements), (1, *shape[1:]))
    placement = clocks.vision(clock, fps, offset)
    return (placement,), clocks.after(placement, shape)


def _first_item_sharing_times(sample: Sample, number: int) -> int:
    """Return the first vision item that shares its times with item `number`, which may be that item itself."""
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


def _item_segments(
    sample: Sample,
    vision: StreamFrames,
    number: int,
    shape: GridShape,
    placements: Sequence[Placement],
    each_frame: bool,
) -> Iterator[Segment]:
    """Yield one vision item's segments, camera by camera. Frames are numbered within their camera."""
    views = sample.views[number] if sample.views else 1
    frames = shape[0] // views
    is_target = number == len(sample.latents) - 1
    title = "" if is_target else _context_title(sample, number)
    clean = vision.clean if is_target else range(frames)
    for view in range(views):
        kind = item_kind(Modality.VISION, frames > 1, title, view if views > 1 else None)
        frames_before = view * frames
        timesteps = sample.timesteps
        if len(timesteps) > 1:
            timesteps = timesteps[frames_before : frames_before + frames]
        placement = placements[0]._replace(offset=frames_before) if view else placements[0]
        for first, stop, timestep in _noise_runs(frames, clean, timesteps, each_frame):
            if sample.times:
                placement = placements[frames_before + first]
            yield _frames_segment(kind, shape, placement, number, first, stop, timestep)


def _context_title(sample: Sample, number: int) -> str:
    """Return the name of a context item: the user's, or one such as "control 0"."""
    if sample.names and sample.names[number]:
        return sample.names[number]
    is_control = sample.weights or sample.lidar or sample.has_cameras
    return f"control {number}" if is_control else f"context {number}"


def _frames_segment(
    kind: Kind, shape: GridShape, placement: Placement, item: int, first: int, stop: int, timestep: float
) -> Segment:
    """Return the segment for an item's frames from `first` up to `stop`."""
    _, height, width = shape
    area = height * width
    loss = _NO_LOSS if timestep is _CLEAN else _MSE
    return Segment(kind, (stop - first) * area, placement, item, first * area, height, width, loss, timestep)


def _action_slots(action: StreamFrames, case: SlotCase, frames: int, start: float, clocks: Clocks) -> Iterator[Segment]:
    """Yield one segment of action slots for each frame."""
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


def _stream_segments(
    kind: Kind, stream: StreamFrames, placement: Placement, timesteps: tuple[float, ...]
) -> list[Segment]:
    """Return the segments of actions or sound, which have one token per frame."""
    return [
        _frames_segment(kind, (1, 1, 1), placement, 0, *run) for run in _single_timestep_runs(kind, stream, timesteps)
    ]


def _single_timestep_runs(kind: Kind, stream: StreamFrames, timesteps: tuple[float, ...]) -> list[_NoiseRun]:
    """Return the noise runs of a stream other than vision, which cannot take a timestep per frame."""
    runs = _noise_runs(stream.length, stream.clean, timesteps[:1], False)
    if len(set(timesteps)) > 1 and any(timestep is not _CLEAN for _, _, timestep in runs):
        raise SeqvizError(
            f"timesteps are per video frame, so the noisy {kind.label} {kind.unit}s have none. "
            f"Give one timestep, or make all {kind.label} {kind.unit}s clean."
        )
    return runs


def _noise_runs(frames: int, clean: Sequence[int], timesteps: tuple[float, ...], each_frame: bool) -> list[_NoiseRun]:
    """Cut frames into runs that are clean, or noisy with one timestep.

    Five frames with `clean=[0]` and `timesteps=(0.5,)` give `[(0, 1, _CLEAN), (1, 5, 0.5)]`. With `each_frame`, or
    with a timestep per frame, every frame is a run.
    """
    if each_frame or len(timesteps) > 1:
        limits.require_within(frames, limits.FRAME_SEGMENTS, "frames packed one by one", "Use a shorter clip.")
        clean_frames = clean if isinstance(clean, range) else set(clean)
        return [
            (frame, frame + 1, _CLEAN if frame in clean_frames else timesteps[frame % len(timesteps)])
            for frame in range(frames)
        ]
    if not clean:
        return [(0, frames, timesteps[0])]
    if clean == range(frames):
        return [(0, frames, _CLEAN)]
    clean_frames = {frame for frame in clean if 0 <= frame < frames}
    clean_starts = {frame for frame in clean_frames if frame - 1 not in clean_frames}
    clean_stops = {frame + 1 for frame in clean_frames if frame + 1 not in clean_frames}
    edges = sorted({0, frames, *clean_starts, *clean_stops})
    return [(first, stop, _CLEAN if first in clean_frames else timesteps[0]) for first, stop in pairwise(edges)]
