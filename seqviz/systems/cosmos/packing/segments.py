"""One sample's splits and segments, in token order."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from seqviz import limits
from seqviz.errors import SeqvizError
from seqviz.layout import Kind, Loss, Modality, Mode, Placement, Segment, Split
from seqviz.layout.parts import Ids
from seqviz.systems.cosmos.attention.neighbourhoods import Shape
from seqviz.systems.cosmos.packing.clocks import Clocks
from seqviz.systems.cosmos.packing.samples import Frames, Sample, SlotCase
from seqviz.systems.cosmos.schema import SpecialTokens

BOS = Kind(Modality.TEXT, "BOS", role="bos")
CAPTION = Kind(Modality.TEXT, "caption", "token")
EOS = Kind(Modality.TEXT, "EOS", role="eos")
OPENING = Kind(Modality.TEXT, "start of generation", role="opening")
CLOSING = Kind(Modality.TEXT, "end of generation", role="closing")
ACTION = Kind(Modality.ACTION, "action", "step")
NULL_SLOT = Kind(Modality.ACTION, "null action", "slot", role="null")
SOUND = Kind(Modality.SOUND, "sound", "frame")

_CLEAN = math.nan


@lru_cache(maxsize=1024)
def _vision_kind(is_video: bool, context: int | None) -> Kind:
    noun = "video" if is_video else "image"
    label = noun if context is None else f"context {context} {noun}"
    return Kind(Modality.VISION, label, "frame" if is_video else "", grid=True)


def text_split(caption: Ids, has_media: bool, special: SpecialTokens, clocks: Clocks) -> tuple[Split, int]:
    """The split and its length."""
    opening = special.start_of_generation if has_media else None
    before, placement, after = _around_caption(
        len(caption), special.bos_token_id, special.eos_token_id, opening, clocks
    )
    words = Segment(CAPTION, len(caption), placement, loss=Loss.CROSS_ENTROPY, ids=caption)
    return Split(Mode.CAUSAL, (*before, words, *after), "text"), len(before) + len(caption) + len(after)


@lru_cache(maxsize=4096)
def _around_caption(
    length: int, bos: int | None, eos: int, opening: int | None, clocks: Clocks
) -> tuple[tuple[Segment, ...], Placement, tuple[Segment, ...]]:
    """The special tokens before and after a caption of this length, and where the caption itself is placed."""

    def token(kind: Kind, index: int, token_id: int | None, loss: Loss = Loss.NONE) -> tuple[Segment, ...]:
        return (
            ()
            if token_id is None
            else (Segment(kind, 1, clocks.text(clocks.start, index), loss=loss, ids=(token_id,)),)
        )

    before = token(BOS, 0, bos, Loss.CROSS_ENTROPY)
    end = len(before) + length
    return before, clocks.text(clocks.start, len(before)), token(EOS, end, eos) + token(OPENING, end + 1, opening)


def media_segments(
    sample: Sample, shapes: Sequence[Shape], case: SlotCase | None, start: float, clocks: Clocks
) -> tuple[list[Segment], float]:
    """Vision, actions and sound from the clock `start`, and the clock after them."""
    segments: list[Segment] = []
    clock = start
    if vision := sample.vision:
        if sample.share_temporal_positions and len(set(sample.latents)) > 1:
            raise SeqvizError(
                "share_temporal_positions needs vision items of one latent shape. Make them equal, or turn it off."
            )
        for number, shape in enumerate(shapes):
            frames, height, width = shape
            placement = clocks.vision(
                start if sample.share_temporal_positions else clock, vision, int(case is SlotCase.STEP)
            )
            is_target = number == len(shapes) - 1
            kind = _vision_kind(frames > 1, None if is_target else number)
            clean = vision.clean if is_target else range(frames)
            area = height * width
            for first, stop, timestep in _noise_runs(frames, clean, sample.timesteps, case is not None):
                loss = Loss.NONE if timestep is _CLEAN else Loss.MSE
                segments.append(
                    Segment(
                        kind,
                        (stop - first) * area,
                        placement,
                        number,
                        first * area,
                        height,
                        width,
                        loss,
                        timestep,
                    )
                )
            clock = clocks.after(placement, shape)
    if (action := sample.action) and case:
        slots = _slots(action, case, len(segments), start, clocks)
        segments = [segment for supertoken in zip(slots, segments, strict=True) for segment in supertoken]
    elif action:
        segments += _stream(ACTION, action, clocks.action(start, action, action.offset), sample.timesteps)
    if sample.sound:
        segments += _stream(SOUND, sample.sound, clocks.sound(start, sample.sound), sample.timesteps)
    return segments, clock


def _slots(action: Frames, case: SlotCase, frames: int, start: float, clocks: Clocks) -> Iterator[Segment]:
    """Each frame's action slots."""
    tcf = clocks.tcf
    grid = clocks.action(start, action, int(case is not SlotCase.CONTINUATION))
    if case.has_null_slots:
        yield Segment(NULL_SLOT, tcf, grid._replace(offset=0, step=0, corner=0))
    if case is SlotCase.NO_ACTIONS_YET:
        # These slots are numbered from frame 0, while their grid starts at frame 1.
        later = grid._replace(offset=grid.offset - tcf)
        yield from (Segment(NULL_SLOT, tcf, later, first=frame * tcf) for frame in range(1, frames))
    else:
        yield from (Segment(ACTION, tcf, grid, first=first) for first in range(0, action.length, tcf))


def _stream(kind: Kind, stream: Frames, placement: Placement, timesteps: tuple[float, ...]) -> list[Segment]:
    segments = []
    for first, stop, timestep in _noise_runs(stream.length, stream.clean, timesteps[:1], False):
        if timestep is not _CLEAN and len(set(timesteps)) > 1:
            raise SeqvizError(
                f"timesteps are per video frame, so the noisy {kind.label} {kind.unit}s have none. "
                f"Give one timestep, or make all {kind.label} {kind.unit}s clean."
            )
        loss = Loss.NONE if timestep is _CLEAN else Loss.MSE
        segments.append(Segment(kind, stop - first, placement, first=first, loss=loss, timestep=timestep))
    return segments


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
