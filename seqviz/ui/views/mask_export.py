"""Downloads that hand the mask to torch."""

import streamlit as st

from seqviz.core import limits
from seqviz.core.batch import Batch
from seqviz.core.masks import Mask
from seqviz.formats.safe_writing import safetensors_bytes
from seqviz.ui import widgets


def export_menu(batch: Batch, mask: Mask) -> None:
    def tensors() -> bytes:
        return safetensors_bytes(mask.block_mask_tensors())

    stem, longest = widgets.file_stem(batch.name), limits.BLOCK_MASK_TILES * 128
    with st.popover("Hand this mask to torch", icon=":material/output:"):
        st.code("block_mask = seqviz.pack(config).mask(layer).to_block_mask()", language="python")
        widgets.download("BlockMask tensors", tensors, f"{stem}-block-mask.safetensors", disabled=mask.length > longest)
        if mask.length > longest:
            st.caption(f"A BlockMask grows with the square of its tiles, so it is offered up to {longest:,} tokens.")
        widgets.download("mask_mod as Python", mask.mask_mod_source, "mask_mod.py")
