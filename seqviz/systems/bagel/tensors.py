"""The index tensors of an interleaved layout."""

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
    expander, table = Expander(layout, device), layout.segments
    text, vit, vae = (np.flatnonzero(table.modality == each) for each in (Modality.TEXT, Modality.VIT, Modality.VISION))
    trained = table.loss[text] == Loss.CROSS_ENTROPY
    text_ids = expander.ids(text)
    # A trained token is always followed by text: its item's next id, or EOS.
    following = expander.ramps(offsets(table.length[text])[:-1][trained] + 1, table.length[text][trained])
    return {
        "text_ids": text_ids,
        "text_indexes": expander.indexes(text),
        "position_ids": expander.positions()[0],
        "label_ids": text_ids[following],
        "ce_loss_indexes": expander.indexes(text[trained]),
        "ce_loss_weights": expander.floats(table.weight, text[trained]),
        "vit_token_indexes": expander.indexes(vit),
        "vit_position_ids": _patch_ids(expander, vit, table_side(Modality.VIT, options), options.interpolate_pos),
        "vae_token_indexes": expander.indexes(vae),
        "latent_position_ids": _patch_ids(expander, vae, table_side(Modality.VISION, options), options.interpolate_pos),
        "mse_loss_indexes": expander.indexes(np.flatnonzero(table.loss == Loss.MSE)),
    }


def _patch_ids(expander: Expander, frames: Ints, side: int, interpolate: bool) -> Tensor:
    """Each of the segments in `frames` is one whole frame."""
    table = expander.layout.segments
    lengths = table.length[frames]
    place = expander.ramps(np.zeros_like(lengths), lengths)
    height, width = expander.repeat(np.stack([table.height[frames], table.width[frames]]), lengths)
    return flat_ids(place // width, place % width, height, width, side, interpolate)
