"""A sample as the packer takes it: shapes only, whether they came from a config or from tensors."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from seqviz.core.errors import SeqvizError
from seqviz.core.layout.parts import Ids
from seqviz.systems.cosmos.attention.neighbourhoods import GridShape


class StreamFrames(NamedTuple):
    """Frames of video or sound, or steps of action."""

    length: int
    fps: float | None = None
    clean: Sequence[int] = ()  # the conditioning frames, which get no noise and no loss
    offset: int = 0  # for actions: how many steps after the video's start they begin


class Sample(NamedTuple):
    """One training sample. Its last vision item is the *target*, and any before that are clean *context* items."""

    caption: Ids = ()
    latents: tuple[GridShape, ...] = ()  # context items, then the target; each holds the frames of all its cameras
    vision: StreamFrames | None = None  # the frames of one of the target's cameras
    share_temporal_positions: bool = False
    action: StreamFrames | None = None
    sound: StreamFrames | None = None
    timesteps: tuple[float, ...] = (0.5,)  # one, or one per latent frame of the target
    repeat: int = 1
    # These three are empty, or have an entry for each vision item.
    views: tuple[int, ...] = ()  # the number of cameras
    times: tuple[tuple[float, ...], ...] = ()  # the explicit time of every frame
    groups: tuple[int | None, ...] = ()  # items of one group share their times
    # These two are empty, or have an entry for each context item.
    names: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()
    lidar_latents: tuple[GridShape, ...] = ()
    lidar: StreamFrames | None = None

    @property
    def has_cameras(self) -> bool:
        return bool(self.views) and max(self.views) > 1

    @property
    def is_extended(self) -> bool:
        """Whether it uses anything that Cosmos's first release lacks."""
        return bool(self.times or self.groups or self.weights or self.lidar or (self.views and self.has_cameras))


class SlotCase(Enum):
    """What fills a sample's action slots. A supertoken is one latent frame, with its action slots in front of it."""

    TRAINING = "training"
    CONTINUATION = "KV-cache continuation"
    STEP = "autoregressive step"
    NO_ACTIONS_YET = "no actions yet"
    NO_SLOTS = "no action key"

    @property
    def has_null_slots(self) -> bool:
        return self in (SlotCase.TRAINING, SlotCase.NO_ACTIONS_YET)


def token_shape(latent: GridShape, patch: int) -> GridShape:
    """Return a latent's grid in tokens, rounding up: (5, 30, 51) with patch size 2 gives (5, 15, 26)."""
    frames, height, width = latent
    return frames, -(-height // patch), -(-width // patch)


def supertoken_case(sample: Sample, tcf: int) -> SlotCase:
    """Tell the case from the number of action steps. A supertoken has `tcf` (temporal compression factor) slots."""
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
    if frames == 1:
        valid_steps = f"{tcf} (an autoregressive step)"
    else:
        valid_steps = f"{(frames - 1) * tcf} (training), {frames * tcf} (a KV-cache continuation)"
    raise SeqvizError(
        f"{steps} action steps do not fill the supertokens of {frames} latent frames at {tcf} slots each. "
        f"Use {valid_steps} or 0 (all null)."
    )
