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
from seqviz.systems.cosmos.packing.per_token import StreamTokens, expand_on_device, write_on_cpu
from seqviz.systems.cosmos.packing.samples import SlotCase, token_shape


@dataclass
class ModalityData:
    """The part of a `PackedSequence` that belongs to vision, LiDAR, actions or sound.

    Attributes:
        sequence_indexes: Where the modality's tokens lie in the pack.
        mse_loss_indexes: Where its noisy tokens lie, which are those with loss.
        timesteps: The timestep of each noisy token.
        token_shapes: Each item's shape in tokens: (T, H, W) for vision and LiDAR, (T, 1, 1) for sound and (T,) for
            actions.
        condition_mask: For each item, 1 at its clean frames and 0 at its noisy ones.
        noisy_frame_indexes: For each item, the numbers of its noisy frames. Actions in supertokens have no entry.
        tokens: Each item's latent. Actions have rows of zeros for their null slots.
        domain_id: For actions, each item's domain id.
        raw_action_dim: For actions, the value that was passed in.
        action_valid_mask: For actions, the value that was passed in.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> plan = cosmos.SequencePlan(has_text=True, has_vision=True, condition_frame_indexes_vision=[0])
        >>> data = cosmos.GenerationDataClean(1, False, x0_tokens_vision=[torch.zeros(1, 48, 2, 1, 2)])
        >>> vision = cosmos.pack_input_sequence([plan], [[7]], data, torch.tensor([0.5]), {}).vision
        >>> vision.sequence_indexes, vision.mse_loss_indexes
        (tensor([3, 4, 5, 6]), tensor([5, 6]))
    """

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
    """A packed batch, as `pack_input_sequence` returns it and Cosmos's model takes it.

    Attributes:
        sequence_length: The number of tokens, N.
        sample_lens: The length of each sample.
        split_lens: The length of each split.
        attn_modes: The mode of each split: "causal" or "full".
        is_image_batch: Whether the batch holds images and not videos.
        text_ids: The ids of all text tokens, special ones included.
        text_indexes: Where those tokens lie in the pack.
        position_ids: The positions, as [N], or as [3, N] for time, height and width.
        label_ids: The next token after each text token with loss, or None if no text has loss.
        ce_loss_indexes: Where the text tokens with loss lie, or None.
        ce_loss_weights: The weight of each of their losses, or None.
        null_action_supertokens: Whether each clip's first supertoken has null action slots.
        num_action_tokens_per_supertoken: The action slots in a supertoken, or 0.
        vision: The vision tokens, or None if there are none.
        action: The action tokens, or None.
        sound: The sound tokens, or None.
        lidar: The LiDAR tokens, or None.
        num_vision_items_per_sample: The value that was passed in.
        num_views_per_vision_item: The value that was passed in.
        num_lidar_items_per_sample: The value that was passed in.
        control_weights: The value that was passed in.
        vision_item_split_lens: With control weights, the tokens in each vision item, for each sample with vision.
        uses_single_timestep: Whether the whole batch was given exactly one timestep.

    Example:
        >>> import torch
        >>> from seqviz import cosmos
        >>> plans, data = [cosmos.SequencePlan(has_text=True)], cosmos.GenerationDataClean(1, False)
        >>> packed = cosmos.pack_input_sequence(plans, [[7, 8]], data, torch.zeros(1), {"eos_token_id": 1})
        >>> packed.text_ids, packed.label_ids
        (tensor([7, 8, 1]), tensor([8, 1]))
    """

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
        """Copy the batch to a device.

        Args:
            device: Where to put every tensor, the latents included.

        Returns:
            A new batch. Tensors that were already on `device` are shared with this one.

        Raises:
            SeqvizError: If the device is unknown or not available.

        Example:
            >>> import torch
            >>> from seqviz import cosmos
            >>> plans, data = [cosmos.SequencePlan(has_text=True)], cosmos.GenerationDataClean(1, False)
            >>> packed = cosmos.pack_input_sequence(plans, [[7, 8]], data, torch.zeros(1), {})
            >>> packed.to("cpu").text_ids.device
            device(type='cpu')
        """
        return _moved(self, resolve_device(device))

    def to_cuda(self) -> None:
        """Move every tensor to the current CUDA device, in place.

        Raises:
            SeqvizError: If CUDA is not available.

        Example:
            >>> import torch
            >>> from seqviz import cosmos
            >>> plans, data = [cosmos.SequencePlan(has_text=True)], cosmos.GenerationDataClean(1, False)
            >>> packed = cosmos.pack_input_sequence(plans, [[7, 8]], data, torch.zeros(1), {})
            >>> if torch.cuda.is_available():
            ...     packed.to_cuda()
        """
        vars(self).update(vars(self.to("cuda")))


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, PackedSequence | ModalityData):
        names = [attribute.name for attribute in fields(value)]
        return replace(value, **{name: _moved(getattr(value, name), device) for name in names})
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return value.to(device) if isinstance(value, Tensor) else value


def packed_sequence(
    pack: Pack,
    device: torch.device,
    is_image_batch: bool,
    latents: dict[Modality, list[Tensor]] | None = None,
) -> PackedSequence:
    """Make the model's tensors for a pack.

    `latents` holds each item's tensor, by modality. Without it, as for a config, per-item tensors are made on `device`.
    """
    # Only a config can repeat a sample, so a pack of real latents can take the quicker way.
    tokens = write_on_cpu(pack) if latents and device.type == "cpu" else expand_on_device(pack, device)

    def data_of(modality: Modality) -> ModalityData | None:
        stream = tokens.streams.get(modality)
        item_latents = latents.get(modality) if latents else None
        if stream is None and not item_latents:
            return None
        return _modality_data(pack, modality, stream, device, item_latents)

    labels, loss_indexes, weights = tokens.loss_mask if tokens.loss_mask[0].numel() else (None, None, None)
    return PackedSequence(
        **tokens.splits,
        is_image_batch=is_image_batch,
        text_ids=tokens.text_ids,
        text_indexes=tokens.text_indexes,
        position_ids=tokens.positions if pack.options.mrope else tokens.positions[0],
        label_ids=labels,
        ce_loss_indexes=loss_indexes,
        ce_loss_weights=weights,
        null_action_supertokens=pack.media.null_actions,
        num_action_tokens_per_supertoken=pack.media.action_slots,
        vision=data_of(Modality.VISION),
        action=data_of(Modality.ACTION),
        sound=data_of(Modality.SOUND),
        lidar=data_of(Modality.LIDAR),
        vision_item_split_lens=_item_lens(pack) if pack.media.weights else [],
    )


def _item_lens(pack: Pack) -> list[list[int]]:
    """Count the tokens in each vision item, for each sample with vision."""
    patch = pack.options.latent_patch_size
    clips = (sample.latents for sample in pack.samples if sample.latents for _ in range(sample.repeat))
    return [[math.prod(token_shape(latent, patch)) for latent in latents] for latents in clips]


def _items(pack: Pack, modality: Modality) -> Iterator[tuple[tuple[int, ...], SlotCase | None]]:
    """Yield each LiDAR, action or sound item's token shape, and its case if it is the action slots of supertokens."""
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
    """Add the per-item tensors to a modality's per-token ones. `stream` is None if every item is empty."""
    if stream is None:
        empty = torch.zeros(0, dtype=torch.int64, device=device)
        stream = StreamTokens(empty, empty.clone(), empty.float(), np.zeros(0, dtype=bool))
    items: list[tuple[tuple[int, ...], SlotCase | None]]
    if modality is Modality.VISION:
        items = [(shape, None) for shape in pack.media.shapes]
    else:
        items = list(_items(pack, modality))
    formats = [(latent.device, latent.dtype) for latent in tokens] if tokens else [(device, torch.float32)] * len(items)

    frames_per_item = [shape[0] for shape, _ in items]
    item, frame = expand_runs(ints(frames_per_item))  # these two and `noisy` have one entry per frame
    noisy = stream.noisy
    noisy_per_item = np.bincount(item[noisy], minlength=len(items)).tolist()
    noisy_frames = _per_item(frame[noisy], noisy_per_item, formats)
    mask_shape = (-1, 1, 1) if modality in (Modality.VISION, Modality.LIDAR) else (-1, 1)
    return ModalityData(
        sequence_indexes=stream.sequence_indexes,
        mse_loss_indexes=stream.mse_loss_indexes,
        timesteps=stream.timesteps,
        token_shapes=[shape for shape, _ in items],
        condition_mask=_per_item(~noisy.reshape(mask_shape), frames_per_item, formats),
        noisy_frame_indexes=[indexes for indexes, (_, case) in zip(noisy_frames, items, strict=True) if case is None],
        tokens=tokens or [],
    )


def _per_item(values: NDArray[Any], counts: list[int], formats: list[tuple[torch.device, torch.dtype]]) -> list[Tensor]:
    """Cut `values` into one piece per item, on the device of the item's latent. Booleans also take its dtype."""
    # Transfer once for each device and dtype, instead of once for each item.
    pieces = {}
    for device, dtype in set(formats):
        converted = torch.from_numpy(values).to(device, dtype if values.dtype == bool else None)
        pieces[device, dtype] = converted.split_with_sizes(counts)
    if len(pieces) == 1:
        return list(pieces[formats[0]])
    return [pieces[item_format][number] for number, item_format in enumerate(formats)]
