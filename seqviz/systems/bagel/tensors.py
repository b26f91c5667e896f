"""Expand an interleaved layout into the per-token tensors that BAGEL's model takes."""

import numpy as np
import torch
from torch import Tensor

from seqviz.core.layout import Layout, Loss, Modality
from seqviz.core.layout.tensors import Expander
from seqviz.core.run_lengths import Ints, offsets
from seqviz.systems.bagel.documents import table_side
from seqviz.systems.bagel.flat_ids import flat_ids
from seqviz.systems.bagel.schema import Options


def index_tensors(layout: Layout, options: Options, device: torch.device) -> dict[str, Tensor]:
    """Build the tensors on `device`. `InterleavedSequence` says what each one holds."""
    expander, segments = Expander(layout, device), layout.segments
    # Each modality's segments, as indexes into the table of segments.
    text = np.flatnonzero(segments.modality == Modality.TEXT)
    vit = np.flatnonzero(segments.modality == Modality.VIT)
    vae = np.flatnonzero(segments.modality == Modality.VISION)

    text_ids = expander.ids(text)
    text_lens = segments.length[text]
    has_loss = segments.loss[text] == Loss.CROSS_ENTROPY
    # A token with a loss is always followed by text (its item's next id, or EOS), so its label is the next text id.
    label_indexes = expander.ramps(offsets(text_lens)[:-1][has_loss] + 1, text_lens[has_loss])
    return {
        "text_ids": text_ids,
        "text_indexes": expander.indexes(text),
        "position_ids": expander.positions()[0],
        "label_ids": text_ids[label_indexes],
        "ce_loss_indexes": expander.indexes(text[has_loss]),
        "ce_loss_weights": expander.floats(segments.weight, text[has_loss]),
        "vit_token_indexes": expander.indexes(vit),
        "vit_position_ids": _patch_ids(expander, vit, table_side(Modality.VIT, options), options.interpolate_pos),
        "vae_token_indexes": expander.indexes(vae),
        "latent_position_ids": _patch_ids(expander, vae, table_side(Modality.VISION, options), options.interpolate_pos),
        "mse_loss_indexes": expander.indexes(np.flatnonzero(segments.loss == Loss.MSE)),
    }


def _patch_ids(expander: Expander, frames: Ints, side: int, interpolate: bool) -> Tensor:
    """Compute the flat 2D id of every patch in the segments `frames`, each of which is one whole frame."""
    segments = expander.layout.segments
    lengths = segments.length[frames]
    index_in_frame = expander.ramps(np.zeros_like(lengths), lengths)  # [patches]
    height, width = expander.repeat(np.stack([segments.height[frames], segments.width[frames]]), lengths)
    return flat_ids(index_in_frame // width, index_in_frame % width, height, width, side, interpolate)
