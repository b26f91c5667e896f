"""Recognise and read a batch that BAGEL's data loader packed."""

from dataclasses import replace

import numpy as np

from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, find_run, offsets
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.keys import Convention, ConventionClues, DumpInputs, Roles
from seqviz.formats.dumps.media import read_shapes
from seqviz.formats.dumps.packed import PACK_ANCHORS, PACK_ROLES, indexes_of, is_pack, read_pack, scatter_by_indexes
from seqviz.systems.bagel.presets import PATCH_ID, PATCH_ID_TENSORS, TRAITS

# The tensors that BAGEL adds to an ordinary pack, each with the other names that it goes by.
_ROLES: Roles = {
    "vit_token_indexes": ("packed_vit_token_indexes",),
    "vit_position_ids": ("packed_vit_position_ids",),
    "vae_token_indexes": ("packed_vae_token_indexes",),
    "latent_position_ids": ("packed_latent_position_ids",),
    "timesteps": ("packed_timesteps",),
    "vit_token_seqlens": (),
    "patchified_vae_latent_shapes": (),
    "mse_loss_indexes": (),
}
_NESTED_MASKS = "nested_attention_masks"
VIT = Kind(Modality.VIT, "ViT image", grid=True)
_VAE = IMAGE._replace(label="VAE image")


def _read_images(inputs: DumpInputs, length: int) -> tuple[Media, ...]:
    """Read the ViT's and the VAE's tokens, and the grid of patches of each image."""
    media = []
    for kind, indexes_role, ids_role, shapes_role in (
        (VIT, "vit_token_indexes", "vit_position_ids", "vit_token_seqlens"),
        (_VAE, "vae_token_indexes", "latent_position_ids", "patchified_vae_latent_shapes"),
    ):
        medium = Media(kind, indexes_of(inputs, indexes_role, length))
        # BAGEL states a VAE image's height and width, but only a ViT image's number of patches.
        stated = read_shapes(inputs, shapes_role, 1 if kind is VIT else 2)
        sizes = medium.run_lens if stated is None else stated.prod(axis=1)
        widths = _infer_widths(inputs.flat(ids_role), sizes) if stated is None or kind is VIT else stated[:, 1]
        heights = sizes // np.maximum(widths, 1)
        shapes = np.stack([np.ones_like(sizes), heights, widths], axis=1)  # [images, 3]: frames, height, width
        if len(shapes) or len(medium.indexes):
            media.append(replace(medium, shapes=shapes, key="" if stated is None else inputs[shapes_role].key))
    return tuple(media)


def _infer_widths(patch_ids: Ints | None, sizes: Ints) -> Ints:
    """Infer each image's width from its flat 2D ids, which jump at the end of a row: `[0, 1, 2, 70, 71, 72]` gives 3.

    `sizes` is the number of patches in each image. An image whose ids show no width is taken to be a single row.
    """
    widths, edges = sizes.copy(), offsets(sizes)
    if patch_ids is not None and len(patch_ids) == edges[-1] > 0:
        patch = np.arange(len(patch_ids))
        image = find_run(edges[:-1], patch)
        first_patch = edges[image]
        step = np.diff(patch_ids, append=patch_ids[-1])
        # Interpolated ids can step by more than 1 within a row, so a jump is measured against the image's first step.
        ends_row = step > step[first_patch] + 1
        np.minimum.at(widths, image[ends_row], (patch - first_patch)[ends_row] + 1)
    return np.where(sizes % np.maximum(widths, 1) == 0, widths, sizes)


def _read(inputs: DumpInputs) -> DumpColumns:
    columns = read_pack(inputs, _read_images)
    ids = np.full(columns.length, NO_ID)
    for ids_role, indexes_role in PATCH_ID_TENSORS:
        scatter_by_indexes(inputs, ids_role, indexes_role, ids)
    return replace(columns, values={PATCH_ID: ids})


def _recognises(clues: ConventionClues) -> bool:
    # Other systems' packs have `mse_loss_indexes` and `timesteps` too, so those prove nothing.
    has_bagel_role = bool(clues.filling(_ROLES).keys() - {"mse_loss_indexes", "timesteps"})
    has_bagel_name = bool({"packed_text_ids", _NESTED_MASKS} & clues.names)
    return is_pack(clues) and (clues.says("bagel") or has_bagel_role or has_bagel_name)


BAGEL = Convention(
    name="bagel",
    title="BAGEL",
    rank=20,
    recognises=_recognises,
    roles={**PACK_ROLES, **_ROLES, "attention_mask": (_NESTED_MASKS, "block_mask")},
    anchors=PACK_ANCHORS,
    traits=TRAITS,
    read=_read,
)
