"""Read the arguments of `pack_input_sequence` into samples, checking their shapes on the way."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from seqviz.core.errors import SeqvizError
from seqviz.core.layout import Modality
from seqviz.systems.cosmos.packing.records import GenerationDataClean, SequencePlan
from seqviz.systems.cosmos.packing.samples import Sample, StreamFrames
from seqviz.systems.cosmos.schema import MOST_VIEWS, Options

Timesteps = tuple[float, ...]
_VISION = Modality.VISION
_LATENT_FIELDS = {
    Modality.VISION: "x0_tokens_vision",
    Modality.LIDAR: "x0_tokens_lidar",
    Modality.ACTION: "x0_tokens_action",
    Modality.SOUND: "x0_tokens_sound",
}
_COUNT_FIELDS = {_VISION: "num_vision_items_per_sample", Modality.LIDAR: "num_lidar_items_per_sample"}
_LIST_FIELDS = [
    name
    for name in GenerationDataClean.__dataclass_fields__
    if name not in ("batch_size", "is_image_batch", "action_valid_mask")
]
_EXTRA_FIELDS = ("num_views_per_vision_item", "temporal_positions_vision", "control_weights")


def _require_known_fields(record: Any, record_type: Any) -> None:
    """Refuse a record that sets a field which `record_type` lacks.

    Later releases of Cosmos add fields that change the pack. The `raw_state_*` pixels and waveforms never do.
    """
    known_fields = record_type.__dataclass_fields__
    if type(record) is record_type and len(vars(record)) == len(known_fields):
        return
    # The record may be an ordinary object, a named tuple or an object with slots.
    slots = (name for base in type(record).__mro__ for name in getattr(base, "__slots__", ()))
    for name in (*getattr(record, "__dict__", ()), *getattr(record, "_fields", ()), *slots):
        if name in known_fields or name.startswith(("_", "raw_state_")):
            continue
        value = getattr(record, name, None)
        is_empty = value is None or value is False or (isinstance(value, list | tuple) and not value)
        if not is_empty and not callable(value):
            raise SeqvizError(
                f"{record_type.__name__} has `{name}`, which seqviz does not handle, so the pack might differ from "
                "Cosmos's. Set it to None if it does not bear on packing."
            )


class Reader:
    """Walks the flat lists of a `GenerationDataClean`, sample by sample.

    `entries` holds each of those lists by its name, and `taken` the latents that have been handed to samples so far.
    """

    def __init__(self, data: Any, options: Options) -> None:
        _require_known_fields(data, GenerationDataClean)
        self.options = options
        self.clips = 0  # samples with vision so far
        self.taken: dict[Modality, list[Any]] = {modality: [] for modality in _LATENT_FIELDS}
        self.entries: dict[str, list[Any]] = {name: [] for name in _LIST_FIELDS}
        for name in _LIST_FIELDS:
            values = getattr(data, name, None)
            if values is None:
                continue
            # One transfer for a tensor of rates, instead of one for each sample.
            is_numbers = isinstance(values, Tensor) and name.startswith(("fps", "num"))
            self.entries[name] = values.flatten().tolist() if is_numbers else list(values)
        self._has_extras = any(self.entries[name] for name in _EXTRA_FIELDS)

    def samples(
        self, plans: Sequence[SequencePlan], captions: Iterable[Any], timesteps: Sequence[Timesteps]
    ) -> list[Sample]:
        samples: list[Sample] = []
        try:
            for number, (plan, caption, sample_timesteps) in enumerate(zip(plans, captions, timesteps, strict=False)):
                samples.append(self._read_sample(number, plan, caption, sample_timesteps))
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

    def _read_sample(self, number: int, plan: SequencePlan, caption: Any, timesteps: Timesteps) -> Sample:
        _require_known_fields(plan, SequencePlan)
        supertokens = self.options.video_temporal_causal and plan.has_vision
        if not plan.has_text and not self.options.skip_text_tokens:
            raise SeqvizError("has_text is false. Set it (the caption may be empty), or pass skip_text_tokens=True.")
        latents: Any = ()
        vision = action = sound = None
        extras: dict[str, Any] = {}  # the fields of Sample that few samples use
        if plan.has_vision:
            fps = self._fps("fps_vision", len(self.taken[_VISION]) if supertokens else number)
            latents = self._take_items(_VISION, number)
            frames, clean = latents[-1][0], _as_tuple(plan.condition_frame_indexes_vision)
            vision = StreamFrames(frames, fps, clean)
            if self._has_extras or getattr(plan, "vision_temporal_position_groups", None) is not None:
                extras = self._cameras_and_controls(plan, latents)
                views = extras["views"][-1] if "views" in extras else 1
                if views > 1:
                    vision = StreamFrames(frames // views, fps, _of_one_camera(clean, frames, views))
            self.clips += 1
            if len(timesteps) > 1:
                if len(timesteps) < frames:
                    raise SeqvizError(
                        f"there are {len(timesteps)} timesteps for {frames} latent frames. Give one each."
                    )
                timesteps = timesteps[:frames]
        if getattr(plan, "has_lidar", False):  # the plans of Cosmos's first release lack this field
            sweeps = self._take_items(Modality.LIDAR, number)
            extras["lidar_latents"] = sweeps
            clean = _as_tuple(getattr(plan, "condition_frame_indexes_lidar", ()))
            extras["lidar"] = StreamFrames(sweeps[-1][0], self._fps("fps_lidar", number), clean)
        if plan.has_action:
            fps = self._fps("fps_action", len(self.taken[Modality.ACTION]))
            clean = _as_tuple(plan.condition_frame_indexes_action)
            action = StreamFrames(self._action_steps(supertokens), fps, clean, plan.action_start_frame_offset)
        if plan.has_sound:
            fps = self._fps("fps_sound", len(self.taken[Modality.SOUND]))
            frames = self._take(Modality.SOUND, 2, "[C, frames]")[1]
            sound = StreamFrames(frames, fps, _as_tuple(plan.condition_frame_indexes_sound))
        shared = plan.share_vision_temporal_positions
        sample = Sample(_as_list(caption), latents, vision, shared, action, sound, timesteps)
        return sample._replace(**extras) if extras else sample

    def _take_items(self, modality: Modality, number: int) -> tuple[Any, ...]:
        """Take a sample's vision or LiDAR latents, and return the (T, H, W) of each."""
        name = _COUNT_FIELDS[modality]
        counts = self.entries[name]
        if not counts:
            return (self._take_item(modality),)
        if number >= len(counts) or counts[number] < 1:
            raise SeqvizError(f"{name} gives it no {modality.label} item. Give one count per sample.")
        return tuple([self._take_item(modality) for _ in range(int(counts[number]))])

    def _take_item(self, modality: Modality) -> tuple[int, int, int]:
        shape = self._take(modality, 5, "[1, C, T, H, W]")
        batch_size, _, frames, height, width = shape
        if batch_size != 1 or not (frames and height and width):
            raise SeqvizError(
                f"a {modality.label} latent has shape {list(shape)}. Give [1, C, T, H, W], one item each."
            )
        return frames, height, width

    def _cameras_and_controls(self, plan: SequencePlan, latents: Sequence[Any]) -> dict[str, Any]:
        """Return the views, times, groups and weights of the vision items just taken, by their names in `Sample`."""
        extras: dict[str, Any] = {}
        frames_per_item = [latent[0] for latent in latents]
        if self.entries["num_views_per_vision_item"]:
            extras["views"] = tuple(map(int, self._per_item("num_views_per_vision_item", len(latents))))
            for views, frames in zip(extras["views"], frames_per_item, strict=True):
                if not 1 <= views <= MOST_VIEWS or frames % views:
                    raise SeqvizError(
                        f"{views} views do not divide a latent of {frames} frames. Put the cameras end to end in it."
                    )
        if self.entries["temporal_positions_vision"]:
            given_times = self._per_item("temporal_positions_vision", len(latents))
            extras["times"] = tuple(_finite_numbers(times, "temporal_positions_vision") for times in given_times)
            if [len(times) for times in extras["times"]] != frames_per_item:
                raise SeqvizError("temporal_positions_vision does not fit its latents. Give a time for every frame.")
        groups = getattr(plan, "vision_temporal_position_groups", None)
        if groups is not None:
            extras["groups"] = tuple(_as_list(groups))
        weights = self.entries["control_weights"]
        if self.clips < len(weights):
            extras["weights"] = _finite_numbers(weights[self.clips], "control_weights")
        return extras

    def _per_item(self, name: str, count: int) -> list[Any]:
        """Return the entries of the list `name` for the last `count` vision items taken."""
        stop = len(self.taken[Modality.VISION])
        if len(self.entries[name]) < stop:
            raise SeqvizError(f"{name} has only {len(self.entries[name])} entries. Give one for each vision item.")
        return self.entries[name][stop - count : stop]

    def _action_steps(self, supertokens: bool) -> int:
        """Take the next actions, and return their number of steps. Supertokens also accept None and [1, steps, D]."""
        taken, given = self.taken[Modality.ACTION], self.entries["x0_tokens_action"]
        steps = given[len(taken)] if len(taken) < len(given) else None
        if supertokens and steps is None:
            taken.append(None)
            return 0
        if supertokens and isinstance(steps, Tensor) and steps.dim() == 3 and len(steps) == 1:
            given[len(taken)] = steps[0]
        return self._take(Modality.ACTION, 2, "[steps, D]")[0]

    def _take(self, modality: Modality, rank: int, expected_shape: str) -> Sequence[int]:
        """Take the next latent, which must have `rank` dimensions, and return its shape."""
        name, taken = _LATENT_FIELDS[modality], self.taken[modality]
        given, number = self.entries[name], len(taken)
        tensor = given[number] if number < len(given) else None
        if not isinstance(tensor, Tensor):
            raise SeqvizError(f"{name}[{number}] is missing. Give a tensor {expected_shape}.")
        shape = tensor.shape
        if len(shape) != rank:
            raise SeqvizError(f"{name}[{number}] has shape {list(shape)}. Give a tensor {expected_shape}.")
        taken.append(tensor)
        return shape

    def _fps(self, name: str, index: int) -> float | None:
        rates = self.entries[name]
        if index >= len(rates) or rates[index] is None:
            return None
        fps = float(rates[index])
        if self.options.enable_fps_modulation and not 0 < fps < math.inf:
            raise SeqvizError(f"{name}[{index}] is {fps}. Give a positive rate, or None.")
        return fps


def _of_one_camera(clean: tuple[int, ...], frames: int, views: int) -> tuple[int, ...]:
    """Reduce clean frames that are listed for every camera to those of the first, which means the same.

    With 2 cameras of 5 frames, `(0, 5)` gives `(0,)`. Any other list is returned as it is.
    """
    frames_per_camera = frames // views
    first_camera = sorted({frame for frame in clean if 0 <= frame < frames_per_camera})
    repeated = {start + frame for start in range(0, frames, frames_per_camera) for frame in first_camera}
    return tuple(first_camera) if repeated == set(clean) else clean


def _finite_numbers(values: Any, name: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _as_list(values)))
    except (TypeError, ValueError):
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise SeqvizError(f"an entry of {name} is no flat list of finite numbers. Give one.")
    return numbers


def _as_tuple(indexes: Any) -> tuple[int, ...]:
    return tuple(indexes if type(indexes) is list else _as_list(indexes))


def _as_list(values: Any) -> list[int]:
    if type(values) is list:
        return values
    return values.tolist() if hasattr(values, "tolist") else list(values)
