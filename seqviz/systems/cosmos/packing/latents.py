"""Packing real tensors: `pack_input_sequence`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from seqviz.core.devices import resolve_device
from seqviz.core.errors import SeqvizError
from seqviz.core.garbage import without_collections
from seqviz.core.layout import Modality
from seqviz.core.validation.messages import validated
from seqviz.systems.cosmos.packing.notes import dropped_conditions, over_budget
from seqviz.systems.cosmos.packing.packer import Pack, pack_samples
from seqviz.systems.cosmos.packing.records import Reader, SequencePlan, Timesteps
from seqviz.systems.cosmos.packing.samples import SlotCase
from seqviz.systems.cosmos.packing.sensor_notes import sensor_warnings
from seqviz.systems.cosmos.packing.sequence import PackedSequence, packed_sequence
from seqviz.systems.cosmos.schema import Options, SpecialTokens


class _Default(str):
    """A default that can be told from the same value given on purpose."""


_ONE_ROW = _Default("3d_rope")
_PASSED_THROUGH = (
    "num_vision_items_per_sample",
    "num_views_per_vision_item",
    "num_lidar_items_per_sample",
    "control_weights",
)
# UniAE's options serve only to work out times from pixels.
_OPTIONS = [name for name in Options.model_fields if not name.startswith("uniae_")]
_SPECIAL = list(SpecialTokens.model_fields)


@without_collections()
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
    position_embedding_type: str = _ONE_ROW,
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
    cosmos_release: str = "original",
    vision_temporal_position_mode: str = "latent_index",
    lidar_temporal_compression_factor: int | None = None,
    device: str | torch.device = "cpu",
) -> PackedSequence:
    """Pack captions and latents into one sequence.

    `gen_data_clean` is any object with the attributes of `GenerationDataClean`. Timesteps are [B], [B, 1]
    or [B, T]. Indexes and positions are made on `device`; per-item tensors stay with their latents.
    """
    arguments = locals()
    given = {name: arguments[name] for name in _OPTIONS}
    options = validated(Options, {name: value for name, value in given.items() if value is not _ONE_ROW})
    special = validated(SpecialTokens, {key: special_tokens[key] for key in _SPECIAL if key in special_tokens})
    reader = Reader(gen_data_clean, options)
    timesteps = _timestep_rows(input_timesteps, len(sequence_plans))
    if not skip_text_tokens and len(input_text_indexes) < len(sequence_plans):
        raise SeqvizError(
            f"There are {len(input_text_indexes)} captions for {len(sequence_plans)} plans. Give one list of ids each."
        )
    samples = reader.samples(sequence_plans, repeat(()) if skip_text_tokens else input_text_indexes, timesteps)
    pack = pack_samples(samples, options, special)
    for finding in (*dropped_conditions(pack), *over_budget(pack), *sensor_warnings(pack)):
        warnings.warn(f"{finding.message} {finding.fix}", stacklevel=3)  # past the decorator, to the caller

    latents = reader.taken | (
        {Modality.ACTION: _action_rows(pack, reader.taken)} if reader.taken[Modality.ACTION] else {}
    )
    sequence = packed_sequence(pack, resolve_device(device), bool(gen_data_clean.is_image_batch), latents)
    if action := sequence.action:
        domains, dims = reader.entries["action_domain_id"], reader.entries["raw_action_dim"]
        action.domain_id = [
            domains[n] if n < len(domains) else torch.zeros(1, dtype=torch.int64, device=device)
            for n in range(len(action.tokens))
        ]
        action.raw_action_dim = dims or None
        action.action_valid_mask = getattr(gen_data_clean, "action_valid_mask", None)
    for name in _PASSED_THROUGH:
        setattr(sequence, name, reader.entries[name] or None)
    sequence.uses_single_timestep = len(timesteps) * len(timesteps[0]) == 1 if timesteps else False
    return sequence


def _timestep_rows(timesteps: Tensor, count: int) -> list[Timesteps]:
    given = torch.as_tensor(timesteps)
    shape = given.shape
    values = given.flatten().tolist()
    if len(shape) not in (1, 2) or shape[0] < count or 0 in shape[1:] or not math.isfinite(sum(values)):
        raise SeqvizError(
            f"input_timesteps has shape {list(shape)}. Give finite values as [{count}], [{count}, 1] or [{count}, T]."
        )
    return list(zip(*[iter(values)] * math.prod(shape[1:]), strict=True))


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
