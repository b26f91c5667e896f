"""The app's Interleaved page, which draws the flat 2D ids of each image in one sample."""

import numpy as np
import streamlit as st

from seqviz.core.layout import Layout, Modality, Mode
from seqviz.core.layout.items import Item, grids_of
from seqviz.core.layout.naming import pluralize
from seqviz.systems.bagel.configured import InterleavedBatch
from seqviz.systems.bagel.documents import patch_size, table_side
from seqviz.systems.bagel.figure import flat_ids_figure
from seqviz.systems.bagel.flat_ids import IdGrid
from seqviz.ui import widgets
from seqviz.ui.state.workspace import workspace
from seqviz.ui.views.layout import token_summary
from seqviz.ui.widgets import choices

_IMAGES_SHOWN = 4


def interleaved_page(batch: InterleavedBatch) -> None:
    if set(batch.layout.modality_counts) == {Modality.TEXT}:
        widgets.nothing_here("This batch has only text, and so no 2D ids.", "bagel-tiny")
    else:
        _images_panel(batch)


@widgets.panel
def _images_panel(batch: InterleavedBatch) -> None:
    layout, options, segments = batch.layout, batch.options, batch.layout.segments
    first_sample_with_image = segments.sample[np.argmax(segments.modality != Modality.TEXT)]
    workspace().choices.setdefault("image-sample", str(first_sample_with_image))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        widgets.show_figures(token_summary(layout))
        sample = choices.number("Sample", "image-sample", 0, layout.sample_count - 1, 0, width=150)
        images = workspace().memo(("images", sample), lambda: grids_of(layout, sample))
        shown = choices.window(f"Draw from image, of {len(images):,}", "first-image", len(images), _IMAGES_SHOWN)
    widgets.show_findings(batch.findings, "positions")
    if not images:
        st.caption(f"Sample {sample:,} has only text. Pick another.")
    for number in shown:
        image = images[number]
        patch = patch_size(image.kind.modality, options)
        size = f"{image.height * patch:,}×{image.width * patch:,} pixels"
        widgets.heading(
            image.kind.label.replace("noisy", "Noisy"),
            f"image {number:,} · {size} · {_describe_location(layout, image)}",
        )
        grid = IdGrid(image.height, image.width, table_side(image.kind.modality, options), options.interpolate_pos)
        widgets.chart(flat_ids_figure(grid), f"flat-ids-{number}", toolbar=False)


def _describe_location(layout: Layout, image: Item) -> str:
    """Say where an image lies, such as "full split · from token 12 · position 7"."""
    split = layout.segments.split[image.segments[0]]
    first, last = layout.positions(layout.tokens(image.starts[[0, -1]]))[0]
    mode = Mode(layout.splits.mode[split]).label
    where = f"position {first:,}"
    if image.frames > 1:
        where = f"{pluralize(image.frames, 'frame')} with the same ids, at positions {first:,} to {last:,}"
    return f"{mode} split · from token {image.starts[0]:,} · {where}"
