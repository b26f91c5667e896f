"""A Cosmos inference request, as one sample."""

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

ASSUMED_CAPTION = 64
_EDIT_SIDE = 512
_SAMPLE_RATE, _HOP = 48_000, 1920
_CONTROLS = ("edge", "blur", "depth", "seg", "wsm")
_WSM_FRAMES, _WSM_FPS = 101, 10
_ABOUT_SAMPLING = {"guidance", "negative_prompt", "num_steps", "seed", "shift", "vision_path"}


@dataclass(frozen=True)
class _Mode:
    clean: tuple[int, ...] | str = ()  # latent frames
    image: bool = False
    edit: bool = False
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
    """One without its mode counts too, so that it is told what it lacks."""
    if not isinstance(data, Mapping):
        return False
    known = data.keys() & {*InferenceRequest.model_fields, *_ABOUT_SAMPLING} - {"name"}
    return "model_mode" in known or ("prompt" in known and len(known) > 1)


class Control(StrictModel):
    model_config = ConfigDict(extra="ignore")

    weight: Annotated[Real, Field(ge=0)] = 1


class InferenceRequest(StrictModel):
    """The keys that shape the pack. A request has many others, which are left alone."""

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
        """In Cosmos's order, whatever the file's."""
        return {name: control for name in _CONTROLS if (control := getattr(self, name)) is not None}

    def given_frames(self, tcf: int, later: bool) -> list[int]:
        """The clean latent frames of a transfer's first chunk, or of its later ones."""
        given = self.num_conditional_frames if later else self.num_first_chunk_conditional_frames
        return list(range(min((min(given, self._frames().value) - 1) // tcf + 1, limits.FRAME_SEGMENTS)))

    @property
    def label(self) -> str:
        return self.name or self.model_mode

    @property
    def mode(self) -> _Mode:
        return _MODES[self.model_mode]

    @property
    def uses_default_tier(self) -> bool:
        return not (self.mode.actions or self.mode.edit or self._given("resolution"))

    def notes(self) -> Iterator[str]:
        for key in list(self.model_extra or ())[:100]:
            for meant in difflib.get_close_matches(key.lower()[:100], type(self).model_fields, 1, 0.85):
                yield f"`{key}` is not read. Did you mean `{meant}`?"
        for key in ("num_frames", "resolution") if self.mode.actions else ():
            if self._given(key):
                yield f"`{key}` is not read in {self.model_mode}: `action_chunk_size` and `image_size` give the size."
        for key in ("num_frames", "condition_frame_indexes_vision") if self.controls else ():
            if self._given(key):
                yield f"`{key}` does not shape a transfer's pack, which is one chunk of `num_video_frames_per_chunk`."

    def values(self, tcf: int = 4) -> Iterator[Value]:
        """Paths start inside the sample. The caption comes last, since it may run to pages."""
        frames = self._frames()
        yield frames
        yield from self._sides()
        yield Value(("vision", "fps"), self._fps, *self._origin("fps"))
        if self.controls:
            yield from self._transfer(frames, tcf)
        elif self._given("condition_frame_indexes_vision"):
            key = "condition_frame_indexes_vision"
            yield Value(("vision", "condition_frames"), self.condition_frame_indexes_vision, *self._origin(key))
        elif self.mode.clean:
            yield self._by_mode(("vision", "condition_frames"), self.mode.clean)
        if self.mode.edit and not self.controls:
            yield self._by_mode(("vision", "context", 0, "pixels", 0), 1)
            for side in self._sides():
                path = ("vision", "context", 0, "pixels", side.path[-1])
                yield Value(path, side.value, Provenance.ASSUMPTION, "the source image is not opened")
        if self.mode.actions:
            yield Value(("action", "steps"), self.action_chunk_size, *self._origin("action_chunk_size"))
            yield Value(("action", "fps"), self.fps, *self._origin("fps"))
        if self.mode.actions_given:
            yield self._by_mode(("action", "condition_steps"), "all")
        if self.enable_sound or self.mode.sound_given:
            yield from self._sound(frames.value)
        if self.prompt_path and not self.prompt:
            yield Value(("text",), ASSUMED_CAPTION, Provenance.ASSUMPTION, "`prompt_path` is not opened")
        else:
            yield Value(("text",), caption(self.prompt), *self._origin("prompt"))

    @property
    def _fps(self) -> float:
        return _WSM_FPS if list(self.controls) == ["wsm"] and not self._given("fps") else self.fps

    def _transfer(self, frames: Value, tcf: int) -> Iterator[Value]:
        if clean := self.given_frames(tcf, later=False):
            yield Value(("vision", "condition_frames"), clean, *self._origin("num_first_chunk_conditional_frames"))
        for number, name in enumerate(self.controls):
            yield Value(("vision", "context", number, "name"), name, *self._origin(name))
            for side in (frames, *self._sides()):
                path = ("vision", "context", number, "pixels", side.path[-1])
                yield Value(path, side.value, side.basis, "a control has the target's size")
        key = "share_vision_temporal_positions"
        yield Value(("vision", "share_temporal_positions"), self.share_vision_temporal_positions, *self._origin(key))
        # One weight changes nothing, and would keep the request out of a pack with others.
        if len(self.controls) > 1:
            weights = tuple(each.weight for each in self.controls.values())
            yield Value(("vision", "control_weights"), weights, Provenance.FILE, "each control's `weight`, or 1")

    def _frames(self) -> Value:
        path = ("vision", "pixels", 0)
        if self.mode.actions:
            basis, key = self._origin("action_chunk_size")
            return Value(path, self.action_chunk_size + 1, basis, f"{key}, and one more")
        asked = 1 if self.mode.image and not self._given("num_frames") else self.num_frames
        basis, key = self._origin("num_frames")
        if self.controls:
            asked, (basis, key) = self.num_video_frames_per_chunk, self._origin("num_video_frames_per_chunk")
            if basis is Provenance.DEFAULT and (self.mode.image or list(self.controls) == ["wsm"]):
                asked = 1 if self.mode.image else _WSM_FRAMES
        frames = asked + (1 - asked) % 4
        return Value(path, frames, basis, key if frames == asked else f"{key}, rounded up to 4k + 1")

    def _sides(self) -> Iterator[Value]:
        aspect = self.aspect_ratio if self._given("aspect_ratio") else self.mode.aspect
        tier = self.image_size if self.mode.actions else self.resolution
        sides, spelt = bucket(tier, aspect), f"{aspect[0]},{aspect[1]}"
        given = [f"`{key}`" for key in ("resolution", "aspect_ratio") if self._given(key)]
        if self.mode.actions:
            basis, detail = Provenance.ASSUMPTION, f"the source clip is not opened: tier {tier} at {spelt}"
        elif self.mode.edit and not given:
            sides, basis, detail = (_EDIT_SIDE, _EDIT_SIDE), Provenance.ASSUMPTION, "the source image is not opened"
        elif given:
            basis, detail = Provenance.FILE, f"{' and '.join(given)}: tier {tier} at {spelt}"
        else:
            basis, detail = Provenance.DEFAULT, f"tier {tier} at {spelt}"
        for axis, side in enumerate(sides, 1):
            yield Value(("vision", "pixels", axis), side, basis, detail)

    def _sound(self, frames: int) -> Iterator[Value]:
        basis, key = self._origin("enable_sound") if self.enable_sound else (Provenance.DEFAULT, self.model_mode)
        count = int(frames / self._fps * _SAMPLE_RATE) // _HOP
        yield Value(("sound", "frames"), count, basis, f"{key}, for as long as the video")
        yield Value(("sound", "fps"), CosmosModel().sound_fps, Provenance.PRESET, "the sound tokenizer's rate")
        if self.mode.sound_given:
            yield self._by_mode(("sound", "condition_frames"), "all")

    def _given(self, key: str) -> bool:
        return key in self.model_fields_set

    def _origin(self, key: str) -> tuple[Provenance, str]:
        return Provenance.FILE if self._given(key) else Provenance.DEFAULT, f"`{key}`"

    def _by_mode(self, path: tuple[str | int, ...], value: Any) -> Value:
        return Value(path, value, Provenance.DEFAULT, self.model_mode)
