"""BAGEL's dumps."""

from dataclasses import replace

import numpy as np

from seqviz.core.layout import Kind, Modality
from seqviz.core.layout.table import NO_ID
from seqviz.core.layout.view import Media
from seqviz.core.run_lengths import Ints, find_run, offsets
from seqviz.formats.dumps.columns import IMAGE, DumpColumns
from seqviz.formats.dumps.keys import Clues, Convention, DumpInputs, Roles
from seqviz.formats.dumps.media import read_shapes
from seqviz.formats.dumps.packed import PACK_ANCHORS, PACK_ROLES, indexes_of, is_pack, read_pack, scattered
from seqviz.systems.bagel.presets import PATCH_ID, TRAITS

_ROLES: Roles = {
    **{
        role: (f"packed_{role}",)
        for role in ("vit_token_indexes", "vit_position_ids", "vae_token_indexes", "latent_position_ids", "timesteps")
    },
    **dict.fromkeys(("vit_token_seqlens", "patchified_vae_latent_shapes", "mse_loss_indexes"), ()),
}
_NESTED = "nested_attention_masks"
VIT = Kind(Modality.VIT, "ViT image", grid=True)


def _images(inputs: DumpInputs, length: int) -> tuple[Media, ...]:
    media = []
    for kind, role, patch_ids, shapes_role in (
        (VIT, "vit_token_indexes", "vit_position_ids", "vit_token_seqlens"),
        (IMAGE._replace(label="VAE image"), "vae_token_indexes", "latent_position_ids", "patchified_vae_latent_shapes"),
    ):
        medium = Media(kind, indexes_of(inputs, role, length))
        given = read_shapes(inputs, shapes_role, 1 if kind is VIT else 2)
        sizes = medium.run_lens if given is None else given.prod(axis=1)
        width = _widths(inputs.flat(patch_ids), sizes) if given is None or kind is VIT else given[:, 1]
        shapes = np.stack([np.ones_like(sizes), sizes // np.maximum(width, 1), width], axis=1)
        if len(shapes) or len(medium.indexes):
            media.append(replace(medium, shapes=shapes, key="" if given is None else inputs[shapes_role].key))
    return tuple(media)


def _widths(patch_ids: Ints | None, sizes: Ints) -> Ints:
    """A line of patches ends where the flat 2D id leaps. An image with no such leap is drawn as one line."""
    width, edges = sizes.copy(), offsets(sizes)
    if patch_ids is not None and len(patch_ids) == edges[-1] > 0:
        step, at = np.diff(patch_ids, append=patch_ids[-1]), np.arange(len(patch_ids))
        item = find_run(edges[:-1], at)
        leaps = step > step[edges[item]] + 1
        np.minimum.at(width, item[leaps], (at - edges[item])[leaps] + 1)
    return np.where(sizes % np.maximum(width, 1) == 0, width, sizes)


def _read(inputs: DumpInputs) -> DumpColumns:
    columns = read_pack(inputs, _images)
    ids = np.full(columns.length, NO_ID)
    scattered(inputs, "vit_position_ids", "vit_token_indexes", ids)
    scattered(inputs, "latent_position_ids", "vae_token_indexes", ids)
    return replace(columns, values={PATCH_ID: ids})


def _recognises(clues: Clues) -> bool:
    own = clues.filling(_ROLES).keys() - {"mse_loss_indexes", "timesteps"}
    return is_pack(clues) and (clues.says("bagel") or bool(own) or bool({"packed_text_ids", _NESTED} & clues.names))


BAGEL = Convention(
    name="bagel",
    title="BAGEL",
    rank=20,
    recognises=_recognises,
    roles={**PACK_ROLES, **_ROLES, "attention_mask": (_NESTED, "block_mask")},
    anchors=PACK_ANCHORS,
    traits=TRAITS,
    read=_read,
)
