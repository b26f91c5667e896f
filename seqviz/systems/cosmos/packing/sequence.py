"""A pack as the tensors that the model is given."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqviz.core.devices import resolve_device
from seqviz.core.layout import Modality
from seqviz.core.run_lengths import expand_runs, ints
from seqviz.systems.cosmos.packing.packer import Pack
from seqviz.systems.cosmos.packing.per_token import StreamTokens, expanded, written
from seqviz.systems.cosmos.packing.samples import SlotCase, token_shape


@dataclass
class ModalityData:
    sequence_indexes: Tensor  # [tokens]
    mse_loss_indexes: Tensor  # [noisy tokens]
    timesteps: Tensor  # [noisy tokens]
    token_shapes: list[tuple[int, ...]]
    condition_mask: list[Tensor]  # per item: [T, 1, 1] for vision and LiDAR, else [T, 1]
    noisy_frame_indexes: list[Tensor]
    tokens: list[Tensor] = field(default_factory=list)
    domain_id: list[Tensor] = field(default_factory=list)
    raw_action_dim: list[Any] | None = None
    action_valid_mask: Any = None


@dataclass
class PackedSequence:
    sequence_length: int
    sample_lens: list[int]
    split_lens: list[int]
    attn_modes: list[str]
    is_image_batch: bool
    text_ids: Tensor
    text_indexes: Tensor
    position_ids: Tensor  # [N] or [3, N]
    label_ids: Tensor | None
    ce_loss_indexes: Tensor | None
    ce_loss_weights: Tensor | None
    null_action_supertokens: bool
    num_action_tokens_per_supertoken: int
    vision: ModalityData | None
    action: ModalityData | None
    sound: ModalityData | None
    lidar: ModalityData | None = None
    num_vision_items_per_sample: list[int] | None = None
    num_views_per_vision_item: list[int] | None = None
    num_lidar_items_per_sample: list[int] | None = None
    control_weights: list[list[float]] | None = None
    vision_item_split_lens: list[list[int]] = field(default_factory=list)
    uses_single_timestep: bool = False

    def to(self, device: str | torch.device) -> "PackedSequence":
        """A copy with every tensor on `device`."""
        return _moved(self, resolve_device(device))

    def to_cuda(self) -> None:
        """Move every tensor to the current CUDA device, in place."""
        vars(self).update(vars(self.to("cuda")))


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, PackedSequence | ModalityData):
        return replace(value, **{each.name: _moved(getattr(value, each.name), device) for each in fields(value)})
    if isinstance(value, list):
        return [_moved(each, device) for each in value]
    return value.to(device) if isinstance(value, Tensor) else value


def packed_sequence(
    pack: Pack,
    device: torch.device,
    is_image_batch: bool,
    latents: dict[Modality, list[Tensor]] | None = None,
) -> PackedSequence:
    """`latents` holds each item's tensor. Without them, per-item tensors are float32 on `device`."""
    tokens = written(pack) if latents and device.type == "cpu" else expanded(pack, device)
    vision, action, sound, lidar = (
        _modality_data(pack, modality, tokens.streams.get(modality), device, (latents or {}).get(modality))
        if modality in tokens.streams or (latents or {}).get(modality)
        else None
        for modality in (Modality.VISION, Modality.ACTION, Modality.SOUND, Modality.LIDAR)
    )
    labels, scored, weights = tokens.loss_mask if tokens.loss_mask[0].numel() else (None, None, None)
    return PackedSequence(
        **tokens.splits,
        is_image_batch=is_image_batch,
        text_ids=tokens.text_ids,
        text_indexes=tokens.text_indexes,
        position_ids=tokens.positions if pack.options.mrope else tokens.positions[0],
        label_ids=labels,
        ce_loss_indexes=scored,
        ce_loss_weights=weights,
        null_action_supertokens=pack.media.null_actions,
        num_action_tokens_per_supertoken=pack.media.action_slots,
        vision=vision,
        action=action,
        sound=sound,
        lidar=lidar,
        vision_item_split_lens=_item_lens(pack) if pack.media.weights else [],
    )


def _item_lens(pack: Pack) -> list[list[int]]:
    patch = pack.options.latent_patch_size
    clips = (sample.latents for sample in pack.samples if sample.latents for _ in range(sample.repeat))
    return [[math.prod(token_shape(latent, patch)) for latent in latents] for latents in clips]


def _items(pack: Pack, modality: Modality) -> Iterator[tuple[tuple[int, ...], SlotCase | None]]:
    """For a stream other than vision: each item's token shape, and its case if it is the slots of supertokens."""
    for sample, case in zip(pack.samples, pack.cases, strict=True):
        if modality is Modality.SOUND and sample.sound:
            yield from [((sample.sound.length, 1, 1), None)] * sample.repeat
        elif modality is Modality.LIDAR and sample.lidar:
            patch = pack.options.latent_patch_size
            yield from [(token_shape(latent, patch), None) for latent in sample.lidar_latents] * sample.repeat
        elif modality is Modality.ACTION and sample.action:
            steps = sample.latents[0][0] * pack.media.action_slots if case else sample.action.length
            yield from [((steps,), case)] * sample.repeat


def _modality_data(
    pack: Pack, modality: Modality, stream: StreamTokens | None, device: torch.device, tokens: list[Tensor] | None
) -> ModalityData:
    """`stream` is None where every item is empty."""
    if stream is None:
        none = torch.zeros(0, dtype=torch.int64, device=device)
        stream = StreamTokens(none, none.clone(), none.float(), np.zeros(0, dtype=bool))
    items: list[tuple[tuple[int, ...], SlotCase | None]]
    items = [(shape, None) for shape in pack.media.shapes] if modality is Modality.VISION else [*_items(pack, modality)]
    frames, noisy = [shape[0] for shape, _ in items], stream.noisy
    item, frame = expand_runs(ints(frames))
    trailing = (1, 1) if modality in (Modality.VISION, Modality.LIDAR) else (1,)
    homes = [(each.device, each.dtype) for each in tokens] if tokens else [(device, torch.float32)] * len(items)
    noisy_frames = _per_item(frame[noisy], np.bincount(item[noisy], minlength=len(items)).tolist(), homes)
    return ModalityData(
        *stream[:3],
        token_shapes=[shape for shape, _ in items],
        condition_mask=_per_item(~noisy.reshape(-1, *trailing), frames, homes),
        noisy_frame_indexes=[each for each, (_, case) in zip(noisy_frames, items, strict=True) if case is None],
        tokens=tokens or [],
    )


def _per_item(values: NDArray[Any], counts: list[int], homes: list[tuple[torch.device, torch.dtype]]) -> list[Tensor]:
    """Cut into one piece per item, on its latent's device. Flags also take the latent's dtype."""
    # One transfer for each device and dtype, instead of one for each item.
    pieces = {
        home: torch.from_numpy(values).to(home[0], home[1] if values.dtype == bool else None).split_with_sizes(counts)
        for home in set(homes)
    }
    return list(pieces[homes[0]]) if len(pieces) == 1 else [pieces[home][number] for number, home in enumerate(homes)]
