"""`pack_interleaved`, which packs real token ids and image tensors as BAGEL does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqviz.core.arguments import Integers, common_device, integer_tensor
from seqviz.core.batch import Batch, PackContext, split_fields
from seqviz.core.errors import SeqvizError, error_location
from seqviz.core.validation.messages import validated
from seqviz.systems.bagel.configured import interleaved_batch
from seqviz.systems.bagel.documents import BagelItem, BagelSample
from seqviz.systems.bagel.schema import Markers, Options


@dataclass(frozen=True, eq=False)
class Text:
    """A piece of text in an interleaved sample.

    Args:
        ids: Its token ids, as a list or a 1-D tensor. Leave out BOS and EOS, which the packer adds.
        loss: Whether the model is trained to predict it.

    Example:
        >>> from seqviz.bagel import Text, pack_interleaved
        >>> pack_interleaved([[Text([7, 8], loss=True)]]).label_ids.tolist()
        [7, 8, 151645]
    """

    ids: Integers
    loss: bool = False


@dataclass(frozen=True, eq=False)
class VitImage:
    """An image for the model to understand, which it reads through its ViT.

    Args:
        pixels: A tensor of shape [channels, height, width]. Both sides must be multiples of `vit_patch_size`.

    Example:
        >>> import torch
        >>> from seqviz.bagel import VitImage, pack_interleaved
        >>> pack_interleaved([[VitImage(torch.zeros(3, 28, 42))]]).vit_token_seqlens
        [6]
    """

    pixels: Tensor


@dataclass(frozen=True, eq=False)
class VaeImage:
    """An image for the model to generate or to condition on, which it reads through its VAE.

    Args:
        pixels: A tensor of shape [channels, height, width]. Both sides must be multiples of `vae_image_downsample`.
        loss: Whether the model is trained to generate it. If so the image is noisy, and later tokens cannot see it.

    Example:
        >>> import torch
        >>> from seqviz.bagel import VaeImage, pack_interleaved
        >>> pack_interleaved([[VaeImage(torch.zeros(3, 32, 32), loss=True)]]).mse_loss_indexes.tolist()
        [1, 2, 3, 4]
    """

    pixels: Tensor
    loss: bool = False


@dataclass(frozen=True, eq=False)
class VaeVideo:
    """A video for the model to generate or to condition on, which it reads frame by frame through its VAE.

    Args:
        pixels: A tensor of shape [frames, channels, height, width].
        frame_indexes: Each frame's number in the source video, in ascending order. Positions advance by their gaps.
        loss: Whether the model is trained to generate it.

    Example:
        Each of these two frames is one patch between two markers.

        >>> import torch
        >>> from seqviz.bagel import VaeVideo, pack_interleaved
        >>> video = VaeVideo(torch.zeros(2, 3, 16, 16), frame_indexes=[0, 8])
        >>> pack_interleaved([[video]]).position_ids.tolist()
        [0, 0, 0, 8, 8, 8]
    """

    pixels: Tensor
    frame_indexes: Integers
    loss: bool = False


AnyItem = Text | VitImage | VaeImage | VaeVideo


@dataclass(frozen=True, eq=False)
class InterleavedSequence:
    """The result of `pack_interleaved`: the inputs of BAGEL's model for one packed sequence.

    Indexes count tokens from the start of the whole sequence. Ids and indexes are 1-D int64 tensors. BOS, EOS and the
    markers around an image count as text.

    Attributes:
        sequence_length: The number of tokens.
        sample_lens: The number of tokens in each sample.
        split_lens: The number of tokens in each split. Every item is one split.
        attn_modes: Each split's attention: "causal", "full" or "noise".
        text_ids: The ids of the text tokens.
        text_indexes: Where the text tokens are.
        position_ids: Every token's position. Positions restart in each sample.
        label_ids: The id that each token with a cross-entropy loss must predict.
        ce_loss_indexes: Where the tokens with a cross-entropy loss are.
        ce_loss_weights: The weight of each of those losses, as float32.
        vit_token_indexes: Where the ViT patches are.
        vit_position_ids: The flat 2D id of each ViT patch.
        vae_token_indexes: Where the VAE patches are.
        latent_position_ids: The flat 2D id of each VAE patch.
        mse_loss_indexes: Where the VAE patches with a loss are.
        vit_tokens: The ViT patches' pixels, [patches, patch_size * patch_size * channels], with channels last.
            None if there is no ViT image.
        vit_token_seqlens: The number of patches in each ViT image.
        padded_images: The VAE frames, [frames, channels, largest height, largest width], padded with zeros below and
            to the right. None if there is no VAE frame.
        vae_latent_shapes: The rows and columns of patches in each VAE frame.
        batch: The same sequence as a seqviz batch, for masks, checks and figures.

    Example:
        >>> from seqviz.bagel import Text, pack_interleaved
        >>> packed = pack_interleaved([[Text([7, 8])], [Text([9])]])
        >>> packed.sample_lens, packed.position_ids.tolist()
        ([4, 3], [0, 1, 2, 3, 0, 1, 2])
    """

    sequence_length: int
    sample_lens: list[int]
    split_lens: list[int]
    attn_modes: list[str]
    text_ids: Tensor
    text_indexes: Tensor
    position_ids: Tensor
    label_ids: Tensor
    ce_loss_indexes: Tensor
    ce_loss_weights: Tensor
    vit_token_indexes: Tensor
    vit_position_ids: Tensor
    vae_token_indexes: Tensor
    latent_position_ids: Tensor
    mse_loss_indexes: Tensor
    vit_tokens: Tensor | None
    vit_token_seqlens: list[int]
    padded_images: Tensor | None
    vae_latent_shapes: list[tuple[int, int]]
    batch: Batch = field(repr=False)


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
    """Pack samples of interleaved text, images and video into one sequence, as BAGEL does.

    Args:
        samples: The samples. Each is a list of `Text`, `VitImage`, `VaeImage` and `VaeVideo` items.
        special_tokens: Ids to use in place of BAGEL's. The keys are `bos_token_id`, `eos_token_id`, and
            `start_of_generation` and `end_of_generation`, which are the markers around an image.
        vit_patch_size: The side of a ViT patch in pixels.
        max_num_patch_per_side: The side of the ViT's table of 2D position embeddings.
        vae_image_downsample: The side, in pixels, of the square that one VAE token covers.
        max_latent_size: The side of the VAE's table of 2D position embeddings.
        interpolate_pos: Whether to stretch each image over the whole table, instead of placing it in the corner.
        device: Where to put the results. By default, they go where the input tensors are.

    Returns:
        The model's inputs, and the same sequence as a seqviz batch.

    Raises:
        SeqvizError: If a sample is empty, an item has the wrong type or shape, an image is not a whole number of
            patches, or the images of one encoder differ in channels or dtype.

    Example:
        >>> import torch
        >>> from seqviz.bagel import Text, VitImage, pack_interleaved
        >>> packed = pack_interleaved([[VitImage(torch.zeros(3, 14, 28)), Text([7, 8], loss=True)]])
        >>> packed.split_lens, packed.attn_modes
        ([4, 4], ['full', 'causal'])
        >>> packed.position_ids.tolist()
        [0, 0, 0, 0, 1, 2, 3, 4]
    """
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
    bagel_samples = _convert_samples(samples)
    items = [item for sample in samples for item in sample]
    device = common_device((item.ids if isinstance(item, Text) else item.pixels for item in items), device)
    batch = interleaved_batch(bagel_samples, options, markers, PackContext(str(device)))

    vit_images: list[Tensor] = []
    vae_frames: list[Tensor] = []
    for item in items:
        if isinstance(item, VitImage):
            vit_images.append(item.pixels)
        elif isinstance(item, VaeImage):
            vae_frames.append(item.pixels)
        elif isinstance(item, VaeVideo):
            vae_frames.extend(item.pixels)
    _require_same_channels_and_dtype(vit_images, "ViT")
    _require_same_channels_and_dtype(vae_frames, "VAE")

    vit_patches = [_patchify(image.to(device), options.vit_patch_size) for image in vit_images]
    downsample = options.vae_image_downsample
    layout_fields: dict[str, Any] = split_fields(batch.layout) | batch.index_tensors()
    return InterleavedSequence(
        **layout_fields,
        vit_tokens=torch.cat(vit_patches) if vit_patches else None,
        vit_token_seqlens=[len(patches) for patches in vit_patches],
        padded_images=_pad_and_stack([frame.to(device) for frame in vae_frames]) if vae_frames else None,
        vae_latent_shapes=[(frame.shape[1] // downsample, frame.shape[2] // downsample) for frame in vae_frames],
        batch=batch,
    )


def _convert_samples(samples: Sequence[Sequence[AnyItem]]) -> list[BagelSample]:
    """Validate the caller's samples, and keep only what decides their layout."""
    if not isinstance(samples, Sequence) or not samples:
        raise SeqvizError("There are no samples. Give a list of samples, each a list of items.")
    converted = []
    for sample_index, sample in enumerate(samples):
        location = f"samples[{sample_index}]"
        if not isinstance(sample, Sequence) or not sample:
            raise SeqvizError(f"{location} is not a list of items. Give a list of at least one.")
        items = [_convert_item(item, f"{location}[{item_index}]") for item_index, item in enumerate(sample)]
        converted.append(BagelSample(items))
    return converted


def _convert_item(item: Any, location: str) -> BagelItem:
    if isinstance(item, Text):
        return BagelItem(
            "text", bool(item.loss), integer_tensor(item.ids, f"{location}.ids").cpu().numpy().astype(np.int64)
        )
    if not isinstance(item, VitImage | VaeImage | VaeVideo):
        raise SeqvizError(f"{location} is a {type(item).__name__}. Give a Text, VitImage, VaeImage or VaeVideo.")
    axes = ["channels", "height", "width"]
    if isinstance(item, VaeVideo):
        axes.insert(0, "frames")
    if not isinstance(item.pixels, Tensor) or item.pixels.ndim != len(axes):
        raise SeqvizError(
            f"{location}.pixels is not a tensor of rank {len(axes)}. Give [{', '.join(axes)}].", code="bad_rank"
        )
    pixels = item.pixels.shape[-2], item.pixels.shape[-1]
    if isinstance(item, VitImage):
        return BagelItem("vit_image", pixels=pixels)
    if isinstance(item, VaeImage):
        return BagelItem("vae_image", bool(item.loss), pixels=pixels)
    indexes = integer_tensor(item.frame_indexes, f"{location}.frame_indexes").tolist()
    if len(indexes) != len(item.pixels):
        raise SeqvizError(
            f"{location} has {len(item.pixels)} frames but {len(indexes)} frame_indexes. Give one for each frame.",
            code="bad_shapes",
        )
    return BagelItem("vae_video", bool(item.loss), pixels=pixels, frame_indexes=indexes)


def _require_same_channels_and_dtype(images: list[Tensor], encoder: str) -> None:
    """Check that the images of one encoder can share a tensor."""
    if len(channels := {len(image) for image in images}) > 1:
        raise SeqvizError(
            f"The {encoder} images have {sorted(channels)} channels. Give all the same.", code="bad_shapes"
        )
    if len(dtypes := {str(image.dtype) for image in images}) > 1:
        listed = " and ".join(sorted(dtypes))
        raise SeqvizError(f"The {encoder} images are {listed}. Convert them to one dtype.", code="bad_dtypes")


def _patchify(image: Tensor, size: int) -> Tensor:
    """Cut a [channels, height, width] image into flat patches of `size` pixels a side, in row-major order."""
    patches = image.unfold(1, size, size).unfold(2, size, size)  # [channels, rows, columns, size, size]
    patches = patches.permute(1, 2, 3, 4, 0)  # [rows, columns, size, size, channels]
    return patches.flatten(2).flatten(0, 1)  # [rows * columns, size * size * channels]


def _pad_and_stack(frames: list[Tensor]) -> Tensor:
    height, width = (max(frame.shape[axis] for frame in frames) for axis in (1, 2))
    padded = frames[0].new_zeros((len(frames), len(frames[0]), height, width))
    for number, frame in enumerate(frames):
        padded[number, :, : frame.shape[1], : frame.shape[2]] = frame
    return padded
