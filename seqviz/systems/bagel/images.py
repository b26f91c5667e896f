"""Packing real ids and images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.arguments import Integers, common_device, integers
from seqviz.core.batch import Batch, PackContext, split_fields
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.messages import validated
from seqviz.systems.bagel.configured import interleaved_batch
from seqviz.systems.bagel.documents import Item, Sample
from seqviz.systems.bagel.schema import Markers, Options


@dataclass(frozen=True, eq=False)
class Text:
    """Token ids, without BOS and EOS."""

    ids: Integers
    loss: bool = False


@dataclass(frozen=True, eq=False)
class VitImage:
    """An image for the model to understand: [channels, height, width]."""

    pixels: Tensor


@dataclass(frozen=True, eq=False)
class VaeImage:
    """An image to generate (with `loss`) or to condition on: [channels, height, width]."""

    pixels: Tensor
    loss: bool = False


@dataclass(frozen=True, eq=False)
class VaeVideo:
    """[frames, channels, height, width], and each frame's number in its source."""

    pixels: Tensor
    frame_indexes: Integers
    loss: bool = False


AnyItem = Text | VitImage | VaeImage | VaeVideo


@dataclass(frozen=True, eq=False)
class InterleavedSequence:
    """Indexes count over the whole pack, and are int64. Image markers count as text."""

    sequence_length: int
    sample_lens: list[int]
    split_lens: list[int]
    attn_modes: list[str]
    text_ids: Tensor
    text_indexes: Tensor
    position_ids: Tensor
    label_ids: Tensor
    ce_loss_indexes: Tensor
    ce_loss_weights: Tensor  # float32
    vit_token_indexes: Tensor
    vit_position_ids: Tensor
    vae_token_indexes: Tensor
    latent_position_ids: Tensor
    mse_loss_indexes: Tensor
    vit_tokens: Tensor | None  # [ViT patches, patch · patch · channels], channels last
    vit_token_seqlens: list[int]  # patches in each ViT image
    padded_images: Tensor | None  # [VAE frames, channels, tallest, widest], zero below and to the right
    vae_latent_shapes: list[tuple[int, int]]  # each VAE frame's rows and columns of patches
    batch: Batch = field(repr=False)  # for masks, checks and figures


def pack_interleaved(
    samples: Sequence[Sequence[AnyItem]],
    special_tokens: Mapping[str, int] | None = None,
    *,
    vit_patch_size: int = 14,
    max_num_patch_per_side: int = 70,
    vae_image_downsample: int = 16,
    max_latent_size: int = 32,
    interpolate_pos: bool = False,
    device: str | torch.device | None = None,
) -> InterleavedSequence:
    """Pack samples, each a list of items, into one sequence on `device`; by default, where the inputs are."""
    settings = {
        "vit_patch_size": vit_patch_size,
        "max_num_patch_per_side": max_num_patch_per_side,
        "vae_image_downsample": vae_image_downsample,
        "max_latent_size": max_latent_size,
        "interpolate_pos": interpolate_pos,
    }
    options: Options = validated(Options, settings)
    with error_location("special_tokens"):
        markers = validated(Markers, special_tokens or {})
    described = _described(samples)
    items = [item for sample in samples for item in sample]
    device = common_device((item.ids if isinstance(item, Text) else item.pixels for item in items), device)
    batch = interleaved_batch(described, options, markers, PackContext(str(device)))

    vit = _alike([item.pixels for item in items if isinstance(item, VitImage)], "ViT", device)
    clips = [item.pixels for item in items if isinstance(item, VaeImage | VaeVideo)]
    vae = _alike([frame for clip in clips for frame in (clip if clip.ndim == 4 else [clip])], "VAE", device)
    patches, downsample = [_patches(image, options.vit_patch_size) for image in vit], options.vae_image_downsample
    indexes: dict[str, Any] = split_fields(batch.layout) | batch.index_tensors()
    return InterleavedSequence(
        **indexes,
        vit_tokens=torch.cat(patches) if vit else None,
        vit_token_seqlens=[len(each) for each in patches],
        padded_images=_padded(vae) if vae else None,
        vae_latent_shapes=[(frame.shape[1] // downsample, frame.shape[2] // downsample) for frame in vae],
        batch=batch,
    )


def _described(samples: Sequence[Sequence[AnyItem]]) -> list[Sample]:
    if not isinstance(samples, Sequence) or not samples:
        raise SeqvizError("There are no samples. Give a list of samples, each a list of items.")
    described = []
    for s, sample in enumerate(samples):
        if not isinstance(sample, Sequence) or not sample:
            raise SeqvizError(f"samples[{s}] is not a list of items. Give a list of at least one.")
        described.append(Sample([_item(item, f"samples[{s}][{i}]") for i, item in enumerate(sample)]))
    return described


def _item(item: Any, place: str) -> Item:
    if isinstance(item, Text):
        return Item("text", bool(item.loss), integers(item.ids, f"{place}.ids").cpu().numpy().astype(np.int64))
    if not isinstance(item, VitImage | VaeImage | VaeVideo):
        raise SeqvizError(f"{place} is a {type(item).__name__}. Give a Text, VitImage, VaeImage or VaeVideo.")
    axes = ["frames"] * isinstance(item, VaeVideo) + ["channels", "height", "width"]
    if not isinstance(item.pixels, Tensor) or item.pixels.ndim != len(axes):
        raise SeqvizError(
            f"{place}.pixels is no tensor of rank {len(axes)}. Give [{', '.join(axes)}].", code="bad_rank"
        )
    pixels = item.pixels.shape[-2], item.pixels.shape[-1]
    if isinstance(item, VitImage):
        return Item("vit_image", pixels=pixels)
    if isinstance(item, VaeImage):
        return Item("vae_image", bool(item.loss), pixels=pixels)
    indexes = integers(item.frame_indexes, f"{place}.frame_indexes").tolist()
    if len(indexes) != len(item.pixels):
        raise SeqvizError(
            f"{place} has {len(item.pixels)} frames but {len(indexes)} frame_indexes. Give one for each frame.",
            code="bad_shapes",
        )
    return Item("vae_video", bool(item.loss), pixels=pixels, frame_indexes=indexes)


def _alike(images: list[Tensor], name: str, device: torch.device) -> list[Tensor]:
    """Images that are to share a tensor, on its device."""
    if len(channels := {len(image) for image in images}) > 1:
        raise SeqvizError(f"The {name} images have {sorted(channels)} channels. Give all the same.", code="bad_shapes")
    if len(dtypes := {str(image.dtype) for image in images}) > 1:
        found = " and ".join(sorted(dtypes))
        raise SeqvizError(f"The {name} images are {found}. Convert them to one dtype.", code="bad_dtypes")
    return [image.to(device) for image in images]


def _patches(image: Tensor, size: int) -> Tensor:
    # [channels, rows, columns, size, size] to [rows · columns, size · size · channels]
    return image.unfold(1, size, size).unfold(2, size, size).permute(1, 2, 3, 4, 0).flatten(2).flatten(0, 1)


def _padded(frames: list[Tensor]) -> Tensor:
    height, width = (max(frame.shape[axis] for frame in frames) for axis in (1, 2))
    padded = frames[0].new_zeros((len(frames), len(frames[0]), height, width))
    for number, frame in enumerate(frames):
        padded[number, :, : frame.shape[1], : frame.shape[2]] = frame
    return padded
