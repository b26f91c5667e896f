"""A sample as the packer takes it: shapes only, whether they came from a config or from tensors."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.attention.neighbourhoods import Shape


class Frames(NamedTuple):
    """Frames of video or sound, or steps of action."""

    length: int
    fps: float | None = None
    clean: Sequence[int] = ()
    offset: int = 0


class Sample(NamedTuple):
    caption: Ids = ()
    latents: tuple[Shape, ...] = ()  # context items, then the target; each holds the frames of all its cameras
    vision: Frames | None = None  # the frames of one of the target's cameras
    share_temporal_positions: bool = False
    action: Frames | None = None
    sound: Frames | None = None
    timesteps: tuple[float, ...] = (0.5,)  # one, or one per latent frame of the target
    repeat: int = 1
    # These four are empty, or have an entry for each vision item.
    views: tuple[int, ...] = ()
    times: tuple[tuple[float, ...], ...] = ()  # for every frame of the item
    groups: tuple[int | None, ...] = ()
    names: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()  # for each context item
    lidar_latents: tuple[Shape, ...] = ()
    lidar: Frames | None = None

    @property
    def has_cameras(self) -> bool:
        return bool(self.views) and max(self.views) > 1

    @property
    def is_extended(self) -> bool:
        """Whether it uses anything that Cosmos's first release lacks."""
        return bool(self.times or self.groups or self.weights or self.lidar or (self.views and self.has_cameras))


class SlotCase(Enum):
    """What a sample's supertokens hold."""

    TRAINING = "training"
    CONTINUATION = "KV-cache continuation"
    STEP = "autoregressive step"
    NO_ACTIONS_YET = "no actions yet"
    NO_SLOTS = "no action key"

    @property
    def has_null_slots(self) -> bool:
        return self in (SlotCase.TRAINING, SlotCase.NO_ACTIONS_YET)


def token_shape(latent: Shape, patch: int) -> Shape:
    frames, height, width = latent
    return frames, -(-height // patch), -(-width // patch)


def supertoken_case(sample: Sample, tcf: int) -> SlotCase:
    if len(sample.latents) > 1:
        raise SeqvizError(
            "supertokens take one vision item. Remove the context items, or turn video_temporal_causal off."
        )
    if sample.action is None:
        return SlotCase.NO_SLOTS
    frames, steps = sample.latents[0][0], sample.action.length
    if steps == 0:
        return SlotCase.NO_ACTIONS_YET
    if steps == frames * tcf:
        return SlotCase.STEP if frames == 1 else SlotCase.CONTINUATION
    if steps == (frames - 1) * tcf:
        return SlotCase.TRAINING
    fits = (
        f"{tcf} (an autoregressive step)"
        if frames == 1
        else f"{(frames - 1) * tcf} (training), {frames * tcf} (a KV-cache continuation)"
    )
    raise SeqvizError(
        f"{steps} action steps do not fill the supertokens of {frames} latent frames at {tcf} slots each. "
        f"Use {fits} or 0 (all null)."
    )
