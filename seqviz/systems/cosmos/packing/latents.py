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
from seqviz.systems.cosmos.packing.reader import Reader, Timesteps
from seqviz.systems.cosmos.packing.records import SequencePlan
from seqviz.systems.cosmos.packing.samples import SlotCase
from seqviz.systems.cosmos.packing.sensor_notes import sensor_warnings
from seqviz.systems.cosmos.packing.sequence import PackedSequence, packed_sequence
from seqviz.systems.cosmos.schema import Options, SpecialTokens


class _Default(str):
    """A default that can be told from the same string passed on purpose, so that the release may choose another."""


_DEFAULT_POSITION_TYPE = _Default("3d_rope")
_PASSED_THROUGH = (
    "num_vision_items_per_sample",
    "num_views_per_vision_item",
    "num_lidar_items_per_sample",
    "control_weights",
)
# UniAE's options serve only to work out times from pixels.
_OPTION_NAMES = [name for name in Options.model_fields if not name.startswith("uniae_")]
_SPECIAL_TOKEN_NAMES = list(SpecialTokens.model_fields)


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
    position_embedding_type: str = _DEFAULT_POSITION_TYPE,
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
    """Pack captions and latents into one sequence, as Cosmos's packer does.

    Each sample becomes a causal split of text, followed by a full split of vision, LiDAR, actions and sound.

    Args:
        sequence_plans: One `SequencePlan` per sample, or objects with the same attributes.
        input_text_indexes: The token ids of each sample's caption.
        gen_data_clean: The latents, as a `GenerationDataClean` or an object with the same attributes.
        input_timesteps: The diffusion timesteps, as [B] or [B, 1], or as [B, T] for one per latent frame.
        special_tokens: The ids of "eos_token_id", "start_of_generation", "end_of_generation" and, if captions
            start with one, "bos_token_id".
        max_num_tokens: A longer pack gets a warning. It is not cut.
        latent_patch_size: The side of the square of latent cells that makes one token.
        skip_text_tokens: Whether to leave out the text splits.
        include_end_of_generation_token: Whether to end each sample's media with that token.
        position_embedding_type: "unified_3d_mrope" gives three rows of positions. "3d_rope" and
            "flattened_sin_cos" give one.
        unified_3d_mrope_reset_spatial_ids: Whether heights and widths count from 0, and not from the current time.
        unified_3d_mrope_temporal_modality_margin: The gap in time between a sample's text and its media.
        enable_fps_modulation: Whether to scale times by each stream's rate, which makes positions float32.
        base_fps: The frame rate at which one latent frame advances time by 1.
        temporal_compression_factor: The pixel frames in one latent frame.
        video_temporal_causal: Whether to pack each latent frame with its action slots, as a supertoken.
        action_dim: The width of the zero rows that fill null action slots.
        initial_mrope_temporal_offset: The time at which each sample starts.
        sound_base_temporal_compression_factor: What `base_fps` is divided by for sound. None means 1.
        cosmos_release: The release of Cosmos whose rules to follow.
        vision_temporal_position_mode: "latent_index" numbers the frames. "uniae_source_right_edge" takes their
            times from `gen_data_clean.temporal_positions_vision`.
        lidar_temporal_compression_factor: The sweeps in one latent frame. None means `temporal_compression_factor`.
        device: Where indexes and positions are made. An item's tensors stay on the device of its latent.

    Returns:
        The packed batch.

    Raises:
        SeqvizError: If an option is invalid, or the plans, captions, latents and timesteps do not fit each other.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> packed = cosmos.pack_input_sequence(
        ...     [cosmos.SequencePlan(has_text=True, has_vision=True)],
        ...     [[101, 102, 103]],
        ...     cosmos.GenerationDataClean(1, False, x0_tokens_vision=[torch.zeros(1, 48, 2, 4, 4)]),
        ...     torch.tensor([0.5]),
        ...     {"eos_token_id": 1, "start_of_generation": 2, "end_of_generation": 3},
        ...     latent_patch_size=2,
        ... )
        >>> packed.split_lens, packed.attn_modes
        ([5, 8], ['causal', 'full'])
    """
    arguments = locals()  # every option is an argument of the same name
    given = {name: arguments[name] for name in _OPTION_NAMES}
    options = validated(Options, {name: value for name, value in given.items() if value is not _DEFAULT_POSITION_TYPE})
    special = validated(
        SpecialTokens, {key: special_tokens[key] for key in _SPECIAL_TOKEN_NAMES if key in special_tokens}
    )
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

    latents = dict(reader.taken)
    if latents[Modality.ACTION]:
        latents[Modality.ACTION] = _action_rows(pack, reader.taken)
    sequence = packed_sequence(pack, resolve_device(device), bool(gen_data_clean.is_image_batch), latents)
    if action := sequence.action:
        domains, dims = reader.entries["action_domain_id"], reader.entries["raw_action_dim"]
        action.domain_id = [
            domains[item] if item < len(domains) else torch.zeros(1, dtype=torch.int64, device=device)
            for item in range(len(action.tokens))
        ]
        action.raw_action_dim = dims or None
        action.action_valid_mask = getattr(gen_data_clean, "action_valid_mask", None)
    for name in _PASSED_THROUGH:
        setattr(sequence, name, reader.entries[name] or None)
    sequence.uses_single_timestep = len(timesteps) == 1 and len(timesteps[0]) == 1
    return sequence


def _timestep_rows(timesteps: Tensor, count: int) -> list[Timesteps]:
    """Check the timesteps of `count` samples, and return them as one tuple per sample."""
    given = torch.as_tensor(timesteps)
    shape = given.shape
    values = given.flatten().tolist()
    if len(shape) not in (1, 2) or shape[0] < count or 0 in shape[1:] or not math.isfinite(sum(values)):
        raise SeqvizError(
            f"input_timesteps has shape {list(shape)}. Give finite values as [{count}], [{count}, 1] or [{count}, T]."
        )
    # Zipping one iterator with itself cuts the values into rows, without a loop in Python.
    row_length = math.prod(shape[1:])
    return list(zip(*[iter(values)] * row_length, strict=True))


def _action_rows(pack: Pack, taken: dict[Modality, list[Any]]) -> list[Tensor]:
    """Return the caller's action tensors, with rows of zeros added for null slots."""
    rows: list[Tensor] = []
    width, vision_items = pack.options.action_dim, 0
    for number, (sample, case) in enumerate(zip(pack.samples, pack.cases, strict=True)):
        vision_items += len(sample.latents)
        if not sample.action:
            continue
        steps = taken[Modality.ACTION][len(rows)]
        if case is SlotCase.NO_ACTIONS_YET:
            steps = taken[Modality.VISION][vision_items - 1].new_zeros(
                sample.latents[0][0] * pack.media.action_slots, width
            )
        elif case is SlotCase.TRAINING:
            if steps.shape[1] != width:
                raise SeqvizError(
                    f"samples[{number}]: its actions are {steps.shape[1]} wide, but null slots {width}. "
                    f"Pass action_dim={steps.shape[1]}."
                )
            steps = torch.cat([steps.new_zeros(pack.media.action_slots, width), steps])
        rows.append(steps)
    return rows
