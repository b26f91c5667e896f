"""The records that `pack_input_sequence` takes, and how they are read into samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Modality
from seqviz.systems.cosmos.packing.samples import Frames, Sample
from seqviz.systems.cosmos.schema import MOST_VIEWS, Options

Timesteps = tuple[float, ...]
_VISION = Modality.VISION
_LATENTS = {
    each: f"x0_tokens_{each.name.lower()}" for each in (_VISION, Modality.LIDAR, Modality.ACTION, Modality.SOUND)
}
_COUNTS = {_VISION: "num_vision_items_per_sample", Modality.LIDAR: "num_lidar_items_per_sample"}


@dataclass
class SequencePlan:
    """Which streams a sample has, and which of their frames are clean."""

    has_text: bool
    has_vision: bool = False
    condition_frame_indexes_vision: list[int] = field(default_factory=list)
    share_vision_temporal_positions: bool = False
    has_action: bool = False
    condition_frame_indexes_action: list[int] = field(default_factory=list)
    action_start_frame_offset: int = 1
    has_sound: bool = False
    condition_frame_indexes_sound: list[int] = field(default_factory=list)
    vision_temporal_position_groups: list[int | None] | None = None
    has_lidar: bool = False
    condition_frame_indexes_lidar: list[int] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class GenerationDataClean:
    """A batch's latents. Lists skip the samples that lack their stream."""

    batch_size: int
    is_image_batch: bool
    x0_tokens_vision: Sequence[Tensor] | None = None  # each [1, C, T, H, W]
    num_vision_items_per_sample: Sequence[int] | None = None
    x0_tokens_action: Sequence[Tensor | None] | None = None  # each [steps, D]
    x0_tokens_sound: Sequence[Tensor] | None = None  # each [C, frames]
    fps_vision: Sequence[float | None] | Tensor | None = None
    fps_action: Sequence[float | None] | Tensor | None = None
    fps_sound: Sequence[float | None] | Tensor | None = None
    action_domain_id: Sequence[Tensor] | None = None
    raw_action_dim: Sequence[Any] | None = None
    num_views_per_vision_item: Sequence[int] | None = None  # a latent holds the frames of all its cameras
    temporal_positions_vision: Sequence[Any] | None = None  # each [T]
    x0_tokens_lidar: Sequence[Tensor] | None = None  # each [1, C, T, H, W]
    fps_lidar: Sequence[float | None] | Tensor | None = None
    num_lidar_items_per_sample: Sequence[int] | None = None
    control_weights: Sequence[Sequence[float]] | None = None  # a list for each sample with vision
    action_valid_mask: Any = None


_LISTS = list(GenerationDataClean.__dataclass_fields__)[2:-1]
_EXTRAS = ("num_views_per_vision_item", "temporal_positions_vision", "control_weights")


def _require_known(record: Any, kind: Any) -> None:
    """Later releases of Cosmos add fields that change the pack. Pixels and waveforms never do."""
    if type(record) is kind and len(vars(record)) == len(kind.__dataclass_fields__):
        return
    slots = (name for base in type(record).__mro__ for name in getattr(base, "__slots__", ()))
    for name in (*getattr(record, "__dict__", ()), *getattr(record, "_fields", ()), *slots):
        if name in kind.__dataclass_fields__ or name.startswith(("_", "raw_state_")):
            continue
        value = getattr(record, name, None)
        if not (value is None or value is False or callable(value) or (isinstance(value, list | tuple) and not value)):
            raise SeqvizError(
                f"{kind.__name__} has `{name}`, which seqviz does not handle, so the pack might differ from "
                "Cosmos's. Set it to None if it does not bear on packing."
            )


class Reader:
    """Walks the flat lists of a `GenerationDataClean`, sample by sample."""

    def __init__(self, data: Any, options: Options) -> None:
        _require_known(data, GenerationDataClean)
        self.options = options
        self.clips = 0  # samples with vision so far
        self.taken: dict[Modality, list[Any]] = {modality: [] for modality in _LATENTS}
        self.entries: dict[str, list[Any]] = {name: [] for name in _LISTS}
        for name in _LISTS:
            if (values := getattr(data, name, None)) is None:
                continue
            # One transfer for a tensor of rates, instead of one for each sample.
            is_numbers = isinstance(values, Tensor) and name.startswith(("fps", "num"))
            self.entries[name] = values.flatten().tolist() if is_numbers else list(values)
        self._has_extras = any(self.entries[name] for name in _EXTRAS)

    def samples(
        self, plans: Sequence[SequencePlan], captions: Iterable[Any], timesteps: Sequence[Timesteps]
    ) -> list[Sample]:
        samples: list[Sample] = []
        try:
            for number, (plan, caption, own) in enumerate(zip(plans, captions, timesteps, strict=False)):
                samples.append(self._sample(number, plan, caption, own))
        except SeqvizError as error:
            raise SeqvizError(f"samples[{len(samples)}]: {error}") from None
        self._require_all_read()
        return samples

    def _require_all_read(self) -> None:
        items = len(self.taken[Modality.VISION])
        for name, used in (
            ("x0_tokens_lidar", len(self.taken[Modality.LIDAR])),
            ("num_views_per_vision_item", items),
            ("temporal_positions_vision", items),
            ("control_weights", self.clips),
        ):
            if len(self.entries[name]) > used:
                raise SeqvizError(
                    f"{name} has {len(self.entries[name])} entries, but the plans use {used}. Make the two agree."
                )

    def _sample(self, number: int, plan: SequencePlan, caption: Any, timesteps: Timesteps) -> Sample:
        _require_known(plan, SequencePlan)
        supertokens = self.options.video_temporal_causal and plan.has_vision
        if not plan.has_text and not self.options.skip_text_tokens:
            raise SeqvizError("has_text is false. Set it (the caption may be empty), or pass skip_text_tokens=True.")
        latents: Any = ()
        vision = action = sound = None
        extras: dict[str, Any] = {}
        if plan.has_vision:
            fps = self._rate("fps_vision", len(self.taken[_VISION]) if supertokens else number)
            latents = self._items(_VISION, number)
            frames, clean = latents[-1][0], _clean(plan.condition_frame_indexes_vision)
            vision = Frames(frames, fps, clean)
            if self._has_extras or getattr(plan, "vision_temporal_position_groups", None) is not None:
                extras = self._cameras_and_controls(plan, latents)
                if (views := extras.get("views", (1,))[-1]) > 1:
                    vision = Frames(frames // views, fps, _of_one_camera(clean, frames, views))
            self.clips += 1
            if len(timesteps) > 1:
                if len(timesteps) < frames:
                    raise SeqvizError(
                        f"there are {len(timesteps)} timesteps for {frames} latent frames. Give one each."
                    )
                timesteps = timesteps[:frames]
        if getattr(plan, "has_lidar", False):
            extras["lidar_latents"] = sweeps = self._items(Modality.LIDAR, number)
            clean = _clean(getattr(plan, "condition_frame_indexes_lidar", ()))
            extras["lidar"] = Frames(sweeps[-1][0], self._rate("fps_lidar", number), clean)
        if plan.has_action:
            fps = self._rate("fps_action", len(self.taken[Modality.ACTION]))
            clean = _clean(plan.condition_frame_indexes_action)
            action = Frames(self._action_steps(supertokens), fps, clean, plan.action_start_frame_offset)
        if plan.has_sound:
            fps = self._rate("fps_sound", len(self.taken[Modality.SOUND]))
            frames = self._take(Modality.SOUND, 2, "[C, frames]")[1]
            sound = Frames(frames, fps, _clean(plan.condition_frame_indexes_sound))
        shared = plan.share_vision_temporal_positions
        sample = Sample(_listed(caption), latents, vision, shared, action, sound, timesteps)
        return sample._replace(**extras) if extras else sample

    def _items(self, modality: Modality, number: int) -> tuple[Any, ...]:
        """The latent shapes of a sample's vision or LiDAR items."""
        if not (counts := self.entries[name := _COUNTS[modality]]):
            return (self._item(modality),)
        if number >= len(counts) or counts[number] < 1:
            raise SeqvizError(f"{name} gives it no {modality.label} item. Give one count per sample.")
        return tuple([self._item(modality) for _ in range(int(counts[number]))])

    def _item(self, modality: Modality) -> tuple[int, int, int]:
        copies, _, frames, height, width = shape = self._take(modality, 5, "[1, C, T, H, W]")
        if copies != 1 or not (frames and height and width):
            raise SeqvizError(
                f"a {modality.label} latent has shape {list(shape)}. Give [1, C, T, H, W], one item each."
            )
        return frames, height, width

    def _cameras_and_controls(self, plan: SequencePlan, latents: Sequence[Any]) -> dict[str, Any]:
        """By their names in `Sample`, for the vision items that were just taken."""
        found: dict[str, Any] = {}
        if self.entries["num_views_per_vision_item"]:
            found["views"] = tuple(map(int, self._per_item("num_views_per_vision_item", len(latents))))
            for views, (frames, _, _) in zip(found["views"], latents, strict=True):
                if not 1 <= views <= MOST_VIEWS or frames % views:
                    raise SeqvizError(
                        f"{views} views do not divide a latent of {frames} frames. Put the cameras end to end in it."
                    )
        if self.entries["temporal_positions_vision"]:
            lists = self._per_item("temporal_positions_vision", len(latents))
            found["times"] = tuple(_numbers(each, "temporal_positions_vision") for each in lists)
            if [len(each) for each in found["times"]] != [latent[0] for latent in latents]:
                raise SeqvizError("temporal_positions_vision does not fit its latents. Give a time for every frame.")
        if (groups := getattr(plan, "vision_temporal_position_groups", None)) is not None:
            found["groups"] = tuple(_listed(groups))
        if self.clips < len(weights := self.entries["control_weights"]):
            found["weights"] = _numbers(weights[self.clips], "control_weights")
        return found

    def _per_item(self, name: str, count: int) -> list[Any]:
        stop = len(self.taken[Modality.VISION])
        if len(self.entries[name]) < stop:
            raise SeqvizError(f"{name} has only {len(self.entries[name])} entries. Give one for each vision item.")
        return self.entries[name][stop - count : stop]

    def _action_steps(self, supertokens: bool) -> int:
        taken, given = self.taken[Modality.ACTION], self.entries["x0_tokens_action"]
        steps = given[len(taken)] if len(taken) < len(given) else None
        if supertokens and steps is None:
            taken.append(None)
            return 0
        if supertokens and isinstance(steps, Tensor) and steps.dim() == 3 and len(steps) == 1:
            given[len(taken)] = steps[0]
        return self._take(Modality.ACTION, 2, "[steps, D]")[0]

    def _take(self, modality: Modality, rank: int, form: str) -> Sequence[int]:
        """The next latent's shape."""
        name, taken = _LATENTS[modality], self.taken[modality]
        given, number = self.entries[name], len(taken)
        if not (number < len(given) and isinstance(tensor := given[number], Tensor)):
            raise SeqvizError(f"{name}[{number}] is missing. Give a tensor {form}.")
        if len(shape := tensor.shape) != rank:
            raise SeqvizError(f"{name}[{number}] has shape {list(shape)}. Give a tensor {form}.")
        taken.append(tensor)
        return shape

    def _rate(self, name: str, index: int) -> float | None:
        rates = self.entries[name]
        if index >= len(rates) or rates[index] is None:
            return None
        fps = float(rates[index])
        if self.options.enable_fps_modulation and not 0 < fps < math.inf:
            raise SeqvizError(f"{name}[{index}] is {fps}. Give a positive rate, or None.")
        return fps


def _of_one_camera(clean: tuple[int, ...], frames: int, views: int) -> tuple[int, ...]:
    """A plan may also list its condition frames for every camera in turn, which means the same."""
    own = sorted({frame for frame in clean if 0 <= frame < frames // views})
    repeated = {before + frame for before in range(0, frames, frames // views) for frame in own}
    return tuple(own) if repeated == set(clean) else clean


def _numbers(values: Any, name: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _listed(values)))
    except (TypeError, ValueError):
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise SeqvizError(f"an entry of {name} is no flat list of finite numbers. Give one.")
    return numbers


def _clean(indexes: Any) -> tuple[int, ...]:
    return tuple(indexes if type(indexes) is list else _listed(indexes))


def _listed(values: Any) -> list[int]:
    return values if type(values) is list else values.tolist() if hasattr(values, "tolist") else list(values)
