"""Turn a Cosmos inference request into the config values of one sample."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from seqviz.core import limits
from seqviz.core.validation.fields import Count, Flag, Rate, Real, Size, StrictModel, Word, did_you_mean, display_value
from seqviz.systems.cosmos.importers.sizes import (
    DEFAULT_TIER,
    FOUR_THREE,
    SQUARE,
    WIDE,
    Aspect,
    AspectRatio,
    Tier,
    bucket,
)
from seqviz.systems.cosmos.importers.values import Provenance, Value, caption
from seqviz.systems.cosmos.schema import CosmosModel, Indexes

ASSUMED_CAPTION = 64  # tokens, where the caption is not known
_EDIT_SIDE = 512  # the assumed height and width of an image to edit, in pixels
_AUDIO_SAMPLE_RATE = 48_000
_AUDIO_SAMPLES_PER_FRAME = 1920
# The control videos of a transfer request, in the order in which Cosmos packs them.
_CONTROLS = ("edge", "blur", "depth", "seg", "wsm")
# A transfer whose only control is `wsm` has different defaults.
_WSM_FRAMES = 101
_WSM_FPS = 10
# Keys that help to recognise a request, but do not affect its pack.
_SAMPLING_KEYS = {"guidance", "negative_prompt", "num_steps", "seed", "shift", "vision_path"}


@dataclass(frozen=True)
class _Mode:
    """What a `model_mode` generates, and what it is given as conditioning."""

    clean: tuple[int, ...] | str = ()  # the latent frames that are given, or "all"
    image: bool = False  # whether it generates a single frame
    edit: bool = False  # whether a source image precedes the target
    sound_given: bool = False
    actions: bool = False
    actions_given: bool = False
    aspect: Aspect = WIDE


_POLICY = _Mode((0,), actions=True, aspect=FOUR_THREE)
_MODES = {
    "text2image": _Mode(image=True, aspect=SQUARE),
    "image2image": _Mode(image=True, edit=True, aspect=SQUARE),
    "text2video": _Mode(),
    "image2video": _Mode((0,)),
    "video2video": _Mode((0, 1)),
    "audio_image2video": _Mode((0,), sound_given=True),
    "forward_dynamics": _Mode((0,), actions=True, actions_given=True),
    "inverse_dynamics": _Mode("all", actions=True),
    "policy": _POLICY,
    "wam": _POLICY,
}


def _known_mode(mode: str) -> str:
    if mode not in _MODES:
        raise ValueError(
            f"{display_value(mode)} is not a mode. Did you mean `{did_you_mean(mode, _MODES)}`? "
            f"Use one of {', '.join(_MODES)}."
        )
    return mode


def is_request(data: Any) -> bool:
    """Whether parsed data looks like a request. It may lack `model_mode`, so that an error can name that key."""
    if not isinstance(data, Mapping):
        return False
    request_keys = {*InferenceRequest.model_fields, *_SAMPLING_KEYS} - {"name"}
    known = data.keys() & request_keys
    return "model_mode" in known or ("prompt" in known and len(known) > 1)


class Control(StrictModel):
    model_config = ConfigDict(extra="ignore")

    weight: Annotated[Real, Field(ge=0)] = 1


class InferenceRequest(StrictModel):
    """The keys of a request that affect its pack, with Cosmos's defaults. Other keys are allowed and ignored."""

    model_config = ConfigDict(extra="allow")

    model_mode: Annotated[str, Word, AfterValidator(_known_mode)]
    name: str = ""
    prompt: str = ""
    prompt_path: str = ""
    resolution: Tier = DEFAULT_TIER
    image_size: Tier = 256
    aspect_ratio: AspectRatio = WIDE
    fps: Rate = 24
    num_frames: Size = 189
    action_chunk_size: Size = 16
    enable_sound: Flag = False
    condition_frame_indexes_vision: Indexes = ()
    edge: Control | None = None
    blur: Control | None = None
    depth: Control | None = None
    seg: Control | None = None
    wsm: Control | None = None
    share_vision_temporal_positions: Flag = True
    num_video_frames_per_chunk: Size = 93
    num_first_chunk_conditional_frames: Count = 0
    num_conditional_frames: Count = 1

    @cached_property
    def controls(self) -> dict[str, Control]:
        """The request's controls by name, in Cosmos's order. A request that has any is a transfer."""
        return {name: control for name in _CONTROLS if (control := getattr(self, name)) is not None}

    def clean_frames(self, tcf: int, later_chunk: bool) -> list[int]:
        """List the clean latent frames of a transfer's first chunk, or of its later chunks.

        `tcf` is the temporal compression factor: at 4, five conditioning frames give `[0, 1]`.
        """
        pixel_frames = self.num_conditional_frames if later_chunk else self.num_first_chunk_conditional_frames
        pixel_frames = min(pixel_frames, self._frames().value)
        latent_frames = (pixel_frames - 1) // tcf + 1
        return list(range(min(latent_frames, limits.FRAME_SEGMENTS)))

    @property
    def label(self) -> str:
        return self.name or self.model_mode

    @property
    def mode(self) -> _Mode:
        return _MODES[self.model_mode]

    @property
    def uses_default_tier(self) -> bool:
        return not (self.mode.actions or self.mode.edit or self._is_set("resolution"))

    def notes(self) -> Iterator[str]:
        """Point out keys that look misspelt, and keys that have no effect in this mode."""
        for key in list(self.model_extra or ())[:100]:
            for meant in difflib.get_close_matches(key.lower()[:100], type(self).model_fields, n=1, cutoff=0.85):
                yield f"`{key}` is not read. Did you mean `{meant}`?"
        if self.mode.actions:
            for key in filter(self._is_set, ("num_frames", "resolution")):
                yield f"`{key}` is not read in {self.model_mode}: `action_chunk_size` and `image_size` give the size."
        if self.controls:
            for key in filter(self._is_set, ("num_frames", "condition_frame_indexes_vision")):
                yield f"`{key}` does not shape a transfer's pack, which is one chunk of `num_video_frames_per_chunk`."

    def values(self, tcf: int = 4) -> Iterator[Value]:
        """Yield the config values of this request's sample. Their paths are relative to the sample.

        `tcf` is the temporal compression factor. The caption comes last in the config, since it may be pages long.
        """
        frames = self._frames()
        yield frames
        yield from self._height_and_width()
        yield Value(("vision", "fps"), self._fps, *self._source_of("fps"))
        if self.controls:
            yield from self._transfer(frames, tcf)
        elif self._is_set("condition_frame_indexes_vision"):
            key = "condition_frame_indexes_vision"
            yield Value(("vision", "condition_frames"), self.condition_frame_indexes_vision, *self._source_of(key))
        elif self.mode.clean:
            yield self._mode_default(("vision", "condition_frames"), self.mode.clean)
        if self.mode.edit and not self.controls:
            yield self._mode_default(("vision", "context", 0, "pixels", 0), 1)
            for side in self._height_and_width():
                path = ("vision", "context", 0, "pixels", side.path[-1])
                yield Value(path, side.value, Provenance.ASSUMPTION, "the source image is not opened")
        if self.mode.actions:
            yield Value(("action", "steps"), self.action_chunk_size, *self._source_of("action_chunk_size"))
            yield Value(("action", "fps"), self.fps, *self._source_of("fps"))
        if self.mode.actions_given:
            yield self._mode_default(("action", "condition_steps"), "all")
        if self.enable_sound or self.mode.sound_given:
            yield from self._sound(frames.value)
        if self.prompt_path and not self.prompt:
            yield Value(("text",), ASSUMED_CAPTION, Provenance.ASSUMPTION, "`prompt_path` is not opened")
        else:
            yield Value(("text",), caption(self.prompt), *self._source_of("prompt"))

    @property
    def _fps(self) -> float:
        if list(self.controls) == ["wsm"] and not self._is_set("fps"):
            return _WSM_FPS
        return self.fps

    def _transfer(self, frames: Value, tcf: int) -> Iterator[Value]:
        """Yield the values of a transfer, whose controls become context items before the target."""
        if clean := self.clean_frames(tcf, later_chunk=False):
            yield Value(("vision", "condition_frames"), clean, *self._source_of("num_first_chunk_conditional_frames"))
        for number, name in enumerate(self.controls):
            yield Value(("vision", "context", number, "name"), name, *self._source_of(name))
            for side in (frames, *self._height_and_width()):
                path = ("vision", "context", number, "pixels", side.path[-1])
                yield Value(path, side.value, side.provenance, "a control has the target's size")
        key = "share_vision_temporal_positions"
        yield Value(("vision", "share_temporal_positions"), self.share_vision_temporal_positions, *self._source_of(key))
        # One weight changes nothing, and would keep the request out of a pack with others.
        if len(self.controls) > 1:
            weights = tuple(control.weight for control in self.controls.values())
            yield Value(("vision", "control_weights"), weights, Provenance.FILE, "each control's `weight`, or 1")

    def _frames(self) -> Value:
        """The target's length in pixel frames."""
        path = ("vision", "pixels", 0)
        if self.mode.actions:
            provenance, key = self._source_of("action_chunk_size")
            return Value(path, self.action_chunk_size + 1, provenance, f"{key}, and one more")

        length_key = "num_video_frames_per_chunk" if self.controls else "num_frames"
        requested = getattr(self, length_key)
        if not self._is_set(length_key):
            if self.mode.image:
                requested = 1
            elif list(self.controls) == ["wsm"]:
                requested = _WSM_FRAMES
        frames = requested + (1 - requested) % 4
        provenance, key = self._source_of(length_key)
        return Value(path, frames, provenance, key if frames == requested else f"{key}, rounded up to 4k + 1")

    def _height_and_width(self) -> Iterator[Value]:
        """Yield the target's height, then its width, in pixels."""
        aspect = self.aspect_ratio if self._is_set("aspect_ratio") else self.mode.aspect
        tier = self.image_size if self.mode.actions else self.resolution
        sides = bucket(tier, aspect)
        ratio = f"{aspect[0]},{aspect[1]}"
        given = [f"`{key}`" for key in ("resolution", "aspect_ratio") if self._is_set(key)]
        if self.mode.actions:
            provenance, detail = Provenance.ASSUMPTION, f"the source clip is not opened: tier {tier} at {ratio}"
        elif self.mode.edit and not given:
            sides = (_EDIT_SIDE, _EDIT_SIDE)
            provenance, detail = Provenance.ASSUMPTION, "the source image is not opened"
        elif given:
            provenance, detail = Provenance.FILE, f"{' and '.join(given)}: tier {tier} at {ratio}"
        else:
            provenance, detail = Provenance.DEFAULT, f"tier {tier} at {ratio}"
        for axis, side in enumerate(sides, 1):
            yield Value(("vision", "pixels", axis), side, provenance, detail)

    def _sound(self, frames: int) -> Iterator[Value]:
        provenance, key = (
            self._source_of("enable_sound") if self.enable_sound else (Provenance.DEFAULT, self.model_mode)
        )
        count = int(frames / self._fps * _AUDIO_SAMPLE_RATE) // _AUDIO_SAMPLES_PER_FRAME
        yield Value(("sound", "frames"), count, provenance, f"{key}, for as long as the video")
        yield Value(("sound", "fps"), CosmosModel().sound_fps, Provenance.PRESET, "the sound tokenizer's rate")
        if self.mode.sound_given:
            yield self._mode_default(("sound", "condition_frames"), "all")

    def _is_set(self, key: str) -> bool:
        return key in self.model_fields_set

    def _source_of(self, key: str) -> tuple[Provenance, str]:
        """Return the provenance and the detail of a `Value` that comes from this key."""
        return Provenance.FILE if self._is_set(key) else Provenance.DEFAULT, f"`{key}`"

    def _mode_default(self, path: tuple[str | int, ...], value: Any) -> Value:
        return Value(path, value, Provenance.DEFAULT, self.model_mode)
