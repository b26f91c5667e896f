"""Packing real tensors: `pack_input_sequence` and the records that it takes."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from seqviz.config.validation import validated
from seqviz.devices import resolve_device
from seqviz.errors import SeqvizError
from seqviz.layout import Modality
from seqviz.systems.cosmos.packing.notes import dropped_conditions, over_budget
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.samples import Frames, Sample, SlotCase
from seqviz.systems.cosmos.packing.sequence import PackedSequence, packed_sequence
from seqviz.systems.cosmos.schema import Options, SpecialTokens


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


def pack_input_sequence(
    sequence_plans: Sequence[SequencePlan],
    input_text_indexes: Sequence[Sequence[int]],
    gen_data_clean: Any,
    input_timesteps: Tensor,
    special_tokens: Mapping[str, int],
    max_num_tokens: int | None = None,
    latent_patch_size: int = 1,
    skip_text_tokens: bool = False,
    include_end_of_generation_token: bool = False,
    position_embedding_type: str = "3d_rope",
    unified_3d_mrope_reset_spatial_ids: bool = True,
    unified_3d_mrope_temporal_modality_margin: float = 0,
    enable_fps_modulation: bool = False,
    base_fps: float = 24.0,
    temporal_compression_factor: int = 4,
    video_temporal_causal: bool = False,
    action_dim: int = 32,
    initial_mrope_temporal_offset: float = 0,
    *,
    sound_base_temporal_compression_factor: int | None = None,
    device: str | torch.device = "cpu",
) -> PackedSequence:
    """Pack captions and latents into one sequence.

    `gen_data_clean` is any object with the attributes of `GenerationDataClean`. Timesteps are [B], [B, 1]
    or [B, T]. Indexes and positions are made on `device`; per-item tensors stay with their latents.
    """
    arguments = locals()
    options = validated(Options, {name: arguments[name] for name in Options.model_fields})
    special = validated(SpecialTokens, {k: v for k, v in special_tokens.items() if k in SpecialTokens.model_fields})
    reader = _Reader(gen_data_clean, options)
    timesteps = _timestep_rows(input_timesteps, len(sequence_plans))
    if not skip_text_tokens and len(input_text_indexes) < len(sequence_plans):
        raise SeqvizError(
            f"There are {len(input_text_indexes)} captions for {len(sequence_plans)} plans. Give one list of ids each."
        )
    samples = [
        reader.sample(number, plan, () if skip_text_tokens else input_text_indexes[number], timesteps[number])
        for number, plan in enumerate(sequence_plans)
    ]
    pack = pack_samples(samples, options, special)
    for finding in (*dropped_conditions(pack), *over_budget(pack)):
        warnings.warn(f"{finding.message} {finding.fix}", stacklevel=2)

    latents = reader.taken | {Modality.ACTION: _action_rows(pack, reader.taken)}
    sequence = packed_sequence(pack, resolve_device(device), bool(gen_data_clean.is_image_batch), latents)
    if action := sequence.action:
        domains, dims = reader.entries["action_domain_id"], reader.entries["raw_action_dim"]
        action.domain_id = [
            domains[n] if n < len(domains) else torch.zeros(1, dtype=torch.int64, device=device)
            for n in range(len(action.tokens))
        ]
        action.raw_action_dim = dims or None
    return sequence


def _timestep_rows(timesteps: Tensor, count: int) -> list[list[float]]:
    rows = torch.as_tensor(timesteps)
    if rows.dim() not in (1, 2) or len(rows) < count or 0 in rows.shape[1:] or not rows.isfinite().all():
        raise SeqvizError(
            f"input_timesteps has shape {list(rows.shape)}. Give finite values as [{count}], [{count}, 1] or "
            f"[{count}, T]."
        )
    return (rows[:, None] if rows.dim() == 1 else rows).tolist()


class _Reader:
    """Walks the flat lists of a `GenerationDataClean`, sample by sample."""

    def __init__(self, data: Any, options: Options) -> None:
        self.options = options
        self.taken: dict[Modality, list[Any]] = {Modality.VISION: [], Modality.ACTION: [], Modality.SOUND: []}
        self.entries: dict[str, list[Any]] = {}
        for name in list(GenerationDataClean.__dataclass_fields__)[2:]:
            values = getattr(data, name, None)
            # One transfer for a tensor of rates, instead of one for each sample.
            is_numbers = isinstance(values, Tensor) and name.startswith(("fps", "num"))
            self.entries[name] = [] if values is None else values.flatten().tolist() if is_numbers else list(values)

    def sample(self, number: int, plan: SequencePlan, caption: Any, timesteps: list[float]) -> Sample:
        try:
            return self._sample(number, plan, caption, timesteps)
        except SeqvizError as error:
            raise SeqvizError(f"samples[{number}]: {error}") from None

    def _sample(self, number: int, plan: SequencePlan, caption: Any, timesteps: list[float]) -> Sample:
        supertokens = self.options.video_temporal_causal and plan.has_vision
        if not plan.has_text and not self.options.skip_text_tokens:
            raise SeqvizError("has_text is false. Set it (the caption may be empty), or pass skip_text_tokens=True.")
        latents: Any = ()
        vision = action = sound = None
        if plan.has_vision:
            fps = self._rate("fps_vision", len(self.taken[Modality.VISION]) if supertokens else number)
            latents = tuple([self._vision_shape() for _ in range(self._item_count(number))])
            vision = Frames(latents[-1][0], fps, _listed(plan.condition_frame_indexes_vision))
            if 1 < len(timesteps) < vision.length:
                raise SeqvizError(
                    f"there are {len(timesteps)} timesteps for {vision.length} latent frames. Give one each."
                )
            timesteps = timesteps[: vision.length]
        if plan.has_action:
            fps = self._rate("fps_action", len(self.taken[Modality.ACTION]))
            clean = _listed(plan.condition_frame_indexes_action)
            action = Frames(self._action_steps(supertokens), fps, clean, plan.action_start_frame_offset)
        if plan.has_sound:
            fps = self._rate("fps_sound", len(self.taken[Modality.SOUND]))
            frames = self._take(Modality.SOUND, 2, "[C, frames]").shape[1]
            sound = Frames(frames, fps, _listed(plan.condition_frame_indexes_sound))
        shared = plan.share_vision_temporal_positions
        return Sample(_listed(caption), latents, vision, shared, action, sound, tuple(timesteps))

    def _item_count(self, number: int) -> int:
        counts = self.entries["num_vision_items_per_sample"]
        if counts and (number >= len(counts) or counts[number] < 1):
            raise SeqvizError("num_vision_items_per_sample gives it no vision item. Give one count per sample.")
        return int(counts[number]) if counts else 1

    def _vision_shape(self) -> tuple[int, ...]:
        shape = tuple(self._take(Modality.VISION, 5, "[1, C, T, H, W]").shape)
        if shape[0] != 1 or 0 in shape[2:]:
            raise SeqvizError(f"a vision latent has shape {list(shape)}. Give [1, C, T, H, W], one item each.")
        return shape[2:]

    def _action_steps(self, supertokens: bool) -> int:
        taken, given = self.taken[Modality.ACTION], self.entries["x0_tokens_action"]
        steps = given[len(taken)] if len(taken) < len(given) else None
        if supertokens and steps is None:
            taken.append(None)
            return 0
        if supertokens and isinstance(steps, Tensor) and steps.dim() == 3 and len(steps) == 1:
            given[len(taken)] = steps[0]
        return len(self._take(Modality.ACTION, 2, "[steps, D]"))

    def _take(self, modality: Modality, rank: int, form: str) -> Tensor:
        name, taken = f"x0_tokens_{modality.label}", self.taken[modality]
        given = self.entries[name]
        tensor = given[len(taken)] if len(taken) < len(given) else None
        if not isinstance(tensor, Tensor) or tensor.dim() != rank:
            found = f"has shape {list(tensor.shape)}" if isinstance(tensor, Tensor) else "is missing"
            raise SeqvizError(f"{name}[{len(taken)}] {found}. Give a tensor {form}.")
        taken.append(tensor)
        return tensor

    def _rate(self, name: str, index: int) -> float | None:
        rates = self.entries[name]
        if index >= len(rates) or rates[index] is None:
            return None
        fps = float(rates[index])
        if self.options.enable_fps_modulation and not 0 < fps < math.inf:
            raise SeqvizError(f"{name}[{index}] is {fps}. Give a positive rate, or None.")
        return fps


def _listed(values: Any) -> list[int]:
    return values if type(values) is list else values.tolist() if hasattr(values, "tolist") else list(values)


def _action_rows(pack: Pack, taken: dict[Modality, list[Any]]) -> list[Tensor]:
    """The caller's action tensors, with zero rows for null slots."""
    rows: list[Tensor] = []
    width, clips = pack.options.action_dim, 0
    for number, (sample, case) in enumerate(zip(pack.samples, pack.cases, strict=True)):
        clips += len(sample.latents)
        if not sample.action:
            continue
        steps = taken[Modality.ACTION][len(rows)]
        if case is SlotCase.NO_ACTIONS_YET:
            steps = taken[Modality.VISION][clips - 1].new_zeros(sample.latents[0][0] * pack.media.action_slots, width)
        elif case is SlotCase.TRAINING:
            if steps.shape[1] != width:
                raise SeqvizError(
                    f"samples[{number}]: its actions are {steps.shape[1]} wide, but null slots {width}. "
                    f"Pass action_dim={steps.shape[1]}."
                )
            steps = torch.cat([steps.new_zeros(pack.media.action_slots, width), steps])
        rows.append(steps)
    return rows
